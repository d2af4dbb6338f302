package exchange

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// playHeader tells the app which exchange a request belongs to.
const playHeader = "X-Play"

// App plays the server's side. It speaks HTTP/1.1 and HTTP/2 on both of its addresses.
type App struct {
	// Address is without TLS.
	Address, TLSAddress string

	lastID atomic.Int64
	plays  sync.Map
}

// StartApp runs an app until the test ends.
func StartApp(t testbed.T, config *tls.Config) *App {
	app := &App{}
	plain, secure := httptest.NewUnstartedServer(app), httptest.NewUnstartedServer(app)
	plain.Config.Protocols = new(http.Protocols)
	plain.Config.Protocols.SetHTTP1(true)
	plain.Config.Protocols.SetUnencryptedHTTP2(true)
	secure.TLS, secure.EnableHTTP2 = config.Clone(), true
	secure.TLS.NextProtos = []string{"h2", "http/1.1"}
	for _, server := range []*httptest.Server{plain, secure} {
		server.Config.ErrorLog = log.New(io.Discard, "", 0)
		t.Cleanup(func() { server.Config.Close() })
	}
	plain.Start()
	secure.StartTLS()
	app.Address, app.TLSAddress = plain.Listener.Addr().String(), secure.Listener.Addr().String()
	return app
}

func (a *App) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	found, isPlay := a.plays.Load(r.Header.Get(playHeader))
	if !isPlay {
		return
	}
	p := found.(*play)
	p.started.Add(1)
	defer p.finished.Add(1)
	seen := Seen{Start: r.Method + " " + r.Host + " " + r.RequestURI, Header: r.Header.Clone()}
	seen.Header.Del(playHeader)
	if p.Duplex {
		seen.Body, seen.Trailer = receive(io.TeeReader(r.Body, p.beginReply(w)), &p.uploaded, 0), r.Trailer
	} else if p.Upgrade == "" {
		seen.Body, seen.Trailer = receive(r.Body, &p.uploaded, 0), r.Trailer
	}
	p.note(func(record *Record) { record.App = seen })
	p.requestRead.Store(true)
	switch {
	case p.Upgrade != "":
		p.echo(w)
	case p.Duplex, p.Abort == ClientInUpload:
	case p.Abort == AppBeforeReply:
		panic(http.ErrAbortHandler)
	case p.Abort == ClientBeforeReply:
		p.awaitLeaving(r)
	default:
		p.answer(w, r)
	}
}

// beginReply gives a writer that sends each piece at once, while the request is still being read.
func (p *play) beginReply(w http.ResponseWriter) io.Writer {
	// Only HTTP/1.1 needs this, and has it.
	_ = http.NewResponseController(w).EnableFullDuplex()
	maps.Copy(w.Header(), p.Reply.Header)
	return flushingWriter{w}
}

type flushingWriter struct{ http.ResponseWriter }

func (w flushingWriter) Write(piece []byte) (int, error) {
	n, err := w.ResponseWriter.Write(piece)
	return n, errors.Join(err, http.NewResponseController(w.ResponseWriter).Flush())
}

func (p *play) awaitLeaving(r *http.Request) {
	p.await("the news that the client has left", func() bool { return r.Context().Err() != nil })
}

func (p *play) answer(w http.ResponseWriter, r *http.Request) {
	maps.Copy(w.Header(), p.Reply.Header)
	if p.Range != "" {
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(text(0, p.Reply.Size())))
		return
	}
	if p.Reply.Sized {
		w.Header().Set("Content-Length", strconv.Itoa(p.Reply.Size()))
	}
	for name := range p.Reply.Trailer {
		w.Header().Add("Trailer", name)
	}
	w.WriteHeader(p.Status)
	flush := func() { _ = http.NewResponseController(w).Flush() }
	err := p.send(w, flush, p.Reply, &p.downloaded, p.Abort == AppInReply || p.Abort == ClientInReply)
	if p.Abort == ClientInReply {
		p.awaitLeaving(r)
	}
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	maps.Copy(w.Header(), p.Reply.Trailer)
}

func (p *play) echo(w http.ResponseWriter) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: "+p.Upgrade+"\r\nSec-WebSocket-Accept: "+socketAccept+"\r\n\r\n")
	_, _ = io.Copy(conn, buffered)
}
