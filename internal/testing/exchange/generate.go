// Package exchange generates HTTP exchanges, plays both of their sides, and records what each side saw.
// A test plays each one directly and through a proxy, and compares the records.
package exchange

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
)

// Exchange is what a client and an app are to do.
type Exchange struct {
	HTTP2          bool
	Method, Target string
	Status         int
	Request, Reply Message
	// Expects100 has the client wait for the app's leave to send its body.
	Expects100 bool
	// Range is a Range header, which the app honours.
	Range string
	// Upgrade names a protocol for which the connection becomes a tunnel. The request's body then goes there and back.
	Upgrade string
	// Duplex has the app reply at once, and send back each piece of the request before the client sends the next.
	Duplex bool
	Abort  Abort
}

// Message is a request or a reply.
type Message struct {
	Header, Trailer http.Header
	// Pieces are the sizes of the body's writes.
	Pieces []int
	// Sized sends a Content-Length.
	Sized bool
	// Pauses makes the sender wait after each piece until the other side has it. A proxy that holds a piece back stalls that.
	Pauses bool
}

// Size is that of the body.
func (m Message) Size() (size int) {
	for _, piece := range m.Pieces {
		size += piece
	}
	return size
}

// Abort is who gives up, and when.
type Abort string

// The ways to give up. Each comes after the first piece of a body, or before the reply.
const (
	NoAbort           Abort = ""
	ClientInUpload    Abort = "the client, in its upload"
	ClientBeforeReply Abort = "the client, before the reply"
	ClientInReply     Abort = "the client, in the reply"
	AppBeforeReply    Abort = "the app, before its reply"
	AppInReply        Abort = "the app, in its reply"
)

func (e Exchange) String() string {
	describe := func(m Message) string {
		return fmt.Sprintf("%d headers, pieces %v, sized %t, pauses %t, %d trailers, type %q", len(m.Header), m.Pieces, m.Sized, m.Pauses, len(m.Trailer), m.Header.Get("Content-Type"))
	}
	return fmt.Sprintf("%s %.60s (HTTP/2 %t, expects %t, range %q, upgrade %q, duplex %t, abort %q)\n  request: %s\n  reply %d: %s",
		e.Method, e.Target, e.HTTP2, e.Expects100, e.Range, e.Upgrade, e.Duplex, e.Abort, describe(e.Request), e.Status, describe(e.Reply))
}

type generator struct{ *rand.Rand }

func pick[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g generator) oneIn(n int) bool { return g.IntN(n) == 0 }

// Generate gives the same exchange for the same seed.
func Generate(seed uint64) Exchange {
	g := generator{rand.New(rand.NewPCG(seed, 0))}
	e := Exchange{
		HTTP2:  g.oneIn(2),
		Method: pick(g, "GET", "GET", "GET", "HEAD", "POST", "POST", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "PROPFIND", "REPORT"),
		Target: pick(g, "/", "/a/b.c", "/a%2Fb/%C3%A9", "//a", "/a;v=1/", "/a+b/@c,d", "/"+strings.Repeat("p", 3000)) +
			pick(g, "", "", "?", "?a=1&a=2;b", "?q=%zz+%20/../", "?"+strings.Repeat("q", 4000)),
		Status: pick(g, 200, 200, 200, 200, 200, 201, 204, 207, 302, 304, 401, 404, 418, 500, 503),
	}
	e.Request.Header, e.Reply.Header = g.header("Cookie"), g.header("Set-Cookie")
	e.Request.Header.Set("Accept-Encoding", pick(g, "gzip", "identity"))
	if g.oneIn(3) {
		e.Reply.Header.Set("Etag", pick(g, `"v1"`, `W/"v1"`))
	}
	if e.Method != http.MethodGet && e.Method != http.MethodHead && !g.oneIn(5) {
		g.fillBody(&e.Request)
		e.Expects100 = g.oneIn(4)
	}
	if e.Method != http.MethodHead && e.Status != http.StatusNoContent && e.Status != http.StatusNotModified {
		e.Reply.Header.Set("Content-Type", pick(g, "text/plain", "application/json", "text/event-stream", "application/octet-stream"))
		g.fillBody(&e.Reply)
	}
	g.addVariation(&e)
	return e
}

// addVariation makes some exchanges a range, an upgrade, an abort or a stream in both directions.
func (g generator) addVariation(e *Exchange) {
	switch isGet := e.Method == http.MethodGet; {
	case isGet && e.Status == http.StatusOK && g.oneIn(4):
		e.Range = pick(g, "bytes=0-0", "bytes=1-", "bytes=-7", "bytes=99999999-")
		e.Reply.Trailer, e.Reply.Pauses = nil, false
	case isGet && !e.HTTP2 && g.oneIn(3):
		e.Upgrade = pick(g, "websocket", "echo")
		g.fillBody(&e.Request)
	case g.oneIn(4):
		possible := []Abort{ClientBeforeReply, AppBeforeReply}
		if len(e.Request.Pieces) > 1 {
			possible = append(possible, ClientInUpload, ClientInUpload)
		}
		if len(e.Reply.Pieces) > 1 {
			possible = append(possible, ClientInReply, AppInReply)
		}
		e.Abort = pick(g, possible...)
	case e.HTTP2 && len(e.Request.Pieces) > 1 && e.Status == http.StatusOK && g.oneIn(2):
		e.Duplex, e.Expects100, e.Request.Sized, e.Request.Pauses = true, false, false, true
	}
}

// header has at most about 21 KB, so that with the target it stays within the manual's limit.
func (g generator) header(cookie string) http.Header {
	header := http.Header{}
	for i := range pick(g, 0, 1, 3, 3, 40, 150, 400) {
		name := fmt.Sprint(pick(g, "X-Field-", "X_under_", "X.dot."), i/pick(g, 1, 1, 3))
		header.Add(name, pick(g, "", "v", "a, b", `"q;=\"`, "a  b\tc", "caf\xc3\xa9", "%[src]"))
	}
	switch pick(g, "none", "none", "small", "large") {
	case "small":
		header.Add(cookie, "a=1")
	case "large":
		if len(header) > 40 {
			break
		}
		var parts []string
		for i := range 5 {
			parts = append(parts, fmt.Sprintf("sso_%d=%s", i, text(i*4000, 4000)))
		}
		if header[cookie] = parts; cookie == "Cookie" {
			header.Set(cookie, strings.Join(parts, "; "))
		}
	}
	return header
}

func (g generator) fillBody(m *Message) {
	for range pick(g, 1, 1, 2, 3, 8) {
		// Some sizes lie around those of HAProxy's buffers.
		m.Pieces = append(m.Pieces, pick(g, 1, 2, 40, 40, 1000, 16384, 32768, 49152, 65536, 300_000)+g.IntN(3))
	}
	m.Sized, m.Pauses = g.oneIn(2), g.oneIn(2)
	if !m.Sized && g.oneIn(3) {
		m.Trailer = http.Header{"X-Checksum": {"abc"}, "Grpc-Status": {"0"}}
	}
}

// text gives the letters that a body has at an offset.
func text(offset, size int) []byte {
	letters := make([]byte, size)
	for i := range letters {
		at := uint64(offset + i) //nolint:gosec // Offsets are positive.
		letters[i] = 'a' + byte(at*at/7%26)
	}
	return letters
}
