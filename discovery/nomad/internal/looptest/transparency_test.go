package looptest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func (s *stack) startApp(handler http.HandlerFunc) (address string) {
	return s.startServer(handler).Listener.Addr().String()
}

func TestABodyOfUnknownLengthIsCountedAndCutOnlyPastItsLimit(t *testing.T) {
	s := newRoutingStack(t)
	s.configurePolicies("large: {max_body: 50MB}", "small: {max_body: 2000000, compress: true}", "tiny: {max_body: 10}")
	var mostRead, whole atomic.Int64
	app := s.startApp(func(w http.ResponseWriter, r *http.Request) {
		n, err := io.Copy(io.Discard, r.Body)
		mostRead.Store(max(mostRead.Load(), n))
		if err == nil && n > 0 {
			whole.Add(1)
		}
		fmt.Fprint(w, n)
	})
	s.register("default", rig.Tagged("web", "domain=web.test", "policies=large,small"), app)
	s.register("default", rig.Tagged("chat", "domain=chat.test", "policies=tiny"), s.Origin().Address)
	s.start()
	s.Await(visit{URL: "http://web.test/", Status: 200}, visit{URL: "http://chat.test/", Status: 200})
	upload := func(size int) rig.Answer {
		return s.Try(visit{URL: "http://web.test/", Method: "POST", Upload: io.NopCloser(bytes.NewReader(make([]byte, size)))})
	}
	testbed.Must(t, rig.Same(upload(2000000).Body, "2000000"))
	for _, size := range []int{2000001, 9000000} {
		// A client that is still sending may see only that the connection has ended.
		if got := upload(size); got.Status != http.StatusRequestEntityTooLarge && got.Err == nil {
			t.Errorf("%d bytes got %v", size, got)
		}
	}
	chunked := "POST / HTTP/1.1\r\nHost: chat.test\r\nTransfer-Encoding: chunked\r\n\r\nb\r\n12345678901\r\n0\r\n\r\n"
	testbed.Must(t, rig.Same(rig.RawRequest(t, "tcp", s.Ingress, chunked), http.StatusRequestEntityTooLarge))
	if mostRead.Load() > 2000000 || whole.Load() != 1 {
		t.Errorf("the app has read up to %d bytes, and taken %d bodies for whole", mostRead.Load(), whole.Load())
	}

	socket, _, err := websocket.Dial(t.Context(), "ws://"+s.Ingress+"/echo", &websocket.DialOptions{Host: "chat.test"}) //nolint:bodyclose // Dial closes it.
	testbed.Must(t, err)
	defer socket.CloseNow() //nolint:errcheck // The test is over.
	testbed.Must(t, socket.Write(t.Context(), websocket.MessageText, []byte("more than ten bytes")))
	_, echoed, err := socket.Read(t.Context())
	testbed.Must(t, errors.Join(err, rig.Same(string(echoed), "more than ten bytes")))
}

func TestOnlyASafeRequestIsRepeatedWhenTheAppClosesItsConnection(t *testing.T) {
	s := newRoutingStack(t)
	var calls atomic.Int64
	s.register("default", rig.Routed("web", "web.test"), s.startApp(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/once" && calls.Add(1) == 1 {
			panic(http.ErrAbortHandler)
		}
	}))
	s.start()
	s.Await(visit{URL: "http://web.test/", Status: 200})
	for method, status := range map[string]int{"GET": 200, "HEAD": 200, "POST": 502, "PUT": 502, "DELETE": 502, "PATCH": 502} {
		calls.Store(0)
		s.Check(visit{URL: "http://web.test/once", Method: method, Status: status})
		if status != http.StatusOK && calls.Load() != 1 {
			t.Errorf("a %s reached the app %d times", method, calls.Load())
		}
	}
}

func TestAnAppGetsItsOwnETagsBackThroughCompression(t *testing.T) {
	s := newRoutingStack(t)
	s.configurePolicies("gzip: {compress: true}")
	s.register("default", rig.Tagged("web", "domain=web.test", "policies=gzip"), s.startApp(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Etag", r.Header.Get("Own"))
		w.Header().Set("Got-If-Match", r.Header.Get("If-Match"))
		http.ServeContent(w, r, "a.txt", time.Time{}, strings.NewReader(strings.Repeat("text ", 1000)))
	}))
	s.start()
	with := func(own string, status int, more ...string) visit {
		return visit{URL: "http://web.test/", Sends: append(more, "Accept-Encoding: gzip", "Own: "+own), Status: status}
	}
	s.Await(with(`"v1"`, 200))
	given := s.Try(with(`"v1"`, 200)).Header.Get("Etag")
	revalidating, weak := with(`"v1"`, 304, "If-None-Match: "+given), with(`W/"v1"`, 412, `If-Match: W/"v1"`)
	revalidating.Wants, weak.Wants = rig.Headers("Etag: "+given), rig.Headers(`Got-If-Match: W/"v1"`)
	s.Check(with(`"v1"`, 200, "If-Match: "+given), with(`"v1"`, 200, `If-Match: "v0", `+given), with(`"v2"`, 412, "If-Match: "+given), revalidating, weak)
}
