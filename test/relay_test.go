package test

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// relay stands between the daemon and the real Nomad, for the faults that Nomad can't be made to show.
type relay struct {
	server *httptest.Server
	// status, if not 0, is the answer to everything.
	status atomic.Int32
	// cutStream ends each stream in the middle of its next event; muteStream swallows the events.
	cutStream, muteStream atomic.Bool
	// namedStreamsOnly refuses the stream for all namespaces, as newer Nomads do to a token for named ones.
	namedStreamsOnly atomic.Bool
	// jobsFail answers each read of a job with 500.
	jobsFail atomic.Bool
	rewrite  atomic.Pointer[func(body string) string]

	refused, streams, jobReads atomic.Int64
}

// startRelay points the config file at a new relay.
func (s *stack) startRelay() *relay {
	target, err := url.Parse(s.nomad.Address)
	testbed.Must(s, err)
	r := &relay{}
	proxy := &httputil.ReverseProxy{
		FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0), ModifyResponse: r.modify,
		Rewrite: func(request *httputil.ProxyRequest) {
			request.SetURL(target)
			request.Out.Header.Set("Accept-Encoding", "identity")
		},
	}
	r.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if status := int(r.status.Load()); status != 0 {
			r.refused.Add(1)
			http.Error(w, http.StatusText(status), status)
			return
		}
		if r.namedStreamsOnly.Load() && request.URL.Path == "/v1/event/stream" && request.URL.Query().Get("namespace") == "*" {
			http.Error(w, "Permission denied", http.StatusForbidden)
			return
		}
		if strings.HasPrefix(request.URL.Path, "/v1/allocation/") || strings.HasPrefix(request.URL.Path, "/v1/job/") {
			if r.jobReads.Add(1); r.jobsFail.Load() {
				http.Error(w, "no leader", http.StatusInternalServerError)
				return
			}
		}
		proxy.ServeHTTP(w, request)
	}))
	s.Cleanup(r.server.Close)
	s.configure("", "address: "+r.server.URL)
	return r
}

func (r *relay) modify(reply *http.Response) error {
	if reply.Request.URL.Path == "/v1/event/stream" {
		r.streams.Add(1)
		reply.Body = &faultyStream{reply.Body, r}
	} else if rewrite := r.rewrite.Load(); rewrite != nil {
		defer reply.Body.Close()
		body, err := io.ReadAll(reply.Body)
		reply.Body = io.NopCloser(strings.NewReader((*rewrite)(string(body))))
		reply.Header.Del("Content-Length")
		return err
	}
	return nil
}

type faultyStream struct {
	io.ReadCloser
	relay *relay
}

func (f *faultyStream) Read(buffer []byte) (int, error) {
	n, err := f.ReadCloser.Read(buffer)
	switch {
	case f.relay.muteStream.Load():
		return 0, err
	case n > len("{}\n") && f.relay.cutStream.CompareAndSwap(true, false):
		return n / 2, io.EOF
	}
	return n, err
}
