package test

import (
	"bufio"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// quietTime is longer than the built-in config's timeout for a client.
const quietTime = 64 * time.Second

func TestQuietRepliesAndStreamsLastWhileIdleClientsAreClosed(t *testing.T) {
	s := newEdgeStack(t)
	app := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/stream" {
			_ = http.NewResponseController(w).Flush()
		}
		if r.URL.Path != "/" {
			time.Sleep(quietTime)
		}
		_, _ = io.WriteString(w, "done")
	}))
	app.Config.Protocols = new(http.Protocols)
	app.Config.Protocols.SetHTTP1(true)
	app.Config.Protocols.SetUnencryptedHTTP2(true)
	app.Start()
	defer app.Close()
	s.serve("web", app.Listener.Addr().String())
	s.serve("grpc", app.Listener.Addr().String(), "proto=h2")
	s.run("")
	s.awaitStatus("https://web.example.com/", http.StatusOK)
	s.awaitStatus("https://grpc.example.com/", http.StatusOK)

	var all sync.WaitGroup
	lasts := func(overHTTP2 bool, url string, body io.Reader) {
		all.Go(func() {
			reply, err := s.client(overHTTP2).Post(url, "application/grpc", body)
			var text []byte
			if err == nil {
				text, err = io.ReadAll(io.LimitReader(reply.Body, 4))
				reply.Body.Close()
			}
			if string(text) != "done" {
				t.Errorf("%s, HTTP/2 %t: %q, %v", url, overHTTP2, text, err)
			}
		})
	}
	for _, overHTTP2 := range []bool{false, true} {
		lasts(overHTTP2, "https://web.example.com/slow", nil)
		lasts(overHTTP2, "https://web.example.com/stream", nil)
	}
	unfinished, sender := io.Pipe()
	defer sender.Close()
	lasts(true, "https://grpc.example.com/stream", unfinished)

	for _, sent := range []string{"", "GET / HTTP/1.1\r\nHost: web", "GET / HTTP/1.1\r\nHost: web.example.com\r\n\r\n"} {
		conn, err := net.Dial("tcp", s.ingress)
		testbed.Must(t, err)
		defer conn.Close()
		_, err = io.WriteString(conn, sent)
		testbed.Must(t, errors.Join(err, conn.SetDeadline(time.Now().Add(quietTime))))
		all.Go(func() {
			if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
				t.Errorf("a client that has sent %q is still connected", sent)
			}
		})
	}
	if !s.haproxyIsAtLeast("3.1") {
		testbed.Must(t, same(s.uploadWindow(), 1<<20))
	}
	all.Wait()
}

// uploadWindow is how much an HTTP/2 client may send on a stream before it must wait for an answer.
func (s *edgeStack) uploadWindow() uint32 {
	config := s.trust.Clone()
	config.ServerName, config.NextProtos = "web.example.com", []string{"h2"}
	conn, err := tls.Dial("tcp", s.secure, config)
	testbed.Must(s, err)
	defer conn.Close()
	framer := http2.NewFramer(conn, bufio.NewReader(conn))
	_, err = io.WriteString(conn, http2.ClientPreface)
	testbed.Must(s, errors.Join(err, framer.WriteSettings()))
	frame, err := framer.ReadFrame()
	testbed.Must(s, err)
	window, _ := frame.(*http2.SettingsFrame).Value(http2.SettingInitialWindowSize)
	return window
}
