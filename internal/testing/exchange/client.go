package exchange

import (
	"compress/gzip"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// The example of RFC 6455. HAProxy checks that a WebSocket's handshake has such a pair.
const socketKey, socketAccept = "dGhlIHNhbXBsZSBub25jZQ==", "s3pPLMBiTxaQ9kYGzzhZRbK+xOo="

// Client plays the client's side, and keeps its connections from one exchange to the next.
type Client struct {
	scheme       string
	http1, http2 *http.Transport
}

// NewClient connects from one loopback IP to an address, whatever the host. Without TLS it has only HTTP/1.1.
func NewClient(t testbed.T, from, address string, config *tls.Config) *Client {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}
	transport := func(http2 bool) *http.Transport {
		made := &http.Transport{
			TLSClientConfig: config.Clone(), DisableCompression: true, ExpectContinueTimeout: 2 * testbed.Patience, Protocols: new(http.Protocols),
			DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
				return dialer.DialContext(ctx, "tcp", address)
			},
		}
		made.Protocols.SetHTTP1(!http2)
		made.Protocols.SetHTTP2(http2)
		t.Cleanup(made.CloseIdleConnections)
		return made
	}
	if config == nil {
		return &Client{scheme: "http", http1: transport(false)}
	}
	return &Client{scheme: "https", http1: transport(false), http2: transport(true)}
}

// Play makes an exchange with an app, by a host's name.
func (c *Client) Play(app *App, host string, e Exchange) Record {
	p, id := &play{Exchange: e}, strconv.FormatInt(app.lastID.Add(1), 10)
	app.plays.Store(id, p)
	defer app.plays.Delete(id)
	ctx, leave := context.WithTimeout(context.Background(), 3*testbed.Patience)
	var helpers sync.WaitGroup
	request := p.request(ctx, c.scheme+"://"+host, &helpers)
	request.Header.Set(playHeader, id)
	if e.Abort == ClientBeforeReply {
		helpers.Go(func() {
			p.await("the request's arrival", func() bool { return p.requestRead.Load() || p.clientDone.Load() })
			leave()
		})
	}
	if e.Abort == AppBeforeReply && e.HTTP2 {
		// Go's client would go on to repeat a refused stream for a minute.
		helpers.Go(func() {
			p.await("the exchange's end", func() bool { return p.finished.Load() > 1 || p.clientDone.Load() })
			leave()
		})
	}
	transport := c.http1
	if e.HTTP2 {
		transport = c.http2
	}
	seen := Seen{Start: "no reply"}
	if reply, err := transport.RoundTrip(request); err == nil {
		seen = p.read(reply)
	}
	leave()
	p.clientDone.Store(true)
	helpers.Wait()
	p.await("the app's end", func() bool { return p.finished.Load() == p.started.Load() })

	var record Record
	p.note(func(r *Record) { record = *r })
	record.Client, record.Calls = seen, int(p.started.Load())
	return record
}

func (p *play) request(ctx context.Context, origin string, helpers *sync.WaitGroup) *http.Request {
	// The generator gives only valid methods and targets.
	request, _ := http.NewRequestWithContext(ctx, p.Method, origin+p.Target, nil)
	request.Header = p.Request.Header.Clone()
	if p.Range != "" {
		request.Header.Set("Range", p.Range)
	}
	if p.Upgrade != "" {
		request.Header.Set("Connection", "upgrade")
		request.Header.Set("Upgrade", p.Upgrade)
		request.Header.Set("Sec-WebSocket-Key", socketKey)
	}
	if p.Upgrade != "" || len(p.Request.Pieces) == 0 {
		return request
	}
	if p.Expects100 {
		request.Header.Set("Expect", "100-continue")
	}
	request.ContentLength, request.Trailer = -1, p.Request.Trailer.Clone()
	if p.Request.Sized {
		request.ContentLength = int64(p.Request.Size())
	}
	body, upload := io.Pipe()
	request.Body = body
	helpers.Go(func() {
		message, givesUp := p.Request, p.Abort == ClientInUpload
		if message.Sized && !p.HTTP2 {
			// Go's client keeps the small pieces of such a body in its buffer, so they need not arrive. A full buffer is sent.
			message.Pauses = false
			if givesUp {
				p.sendPastBuffer(upload)
				return
			}
		}
		arrived := &p.uploaded
		if p.Duplex {
			arrived = &p.downloaded
		}
		upload.CloseWithError(p.send(upload, func() {}, message, arrived, givesUp))
	})
	return request
}

// sendPastBuffer gives up an upload one byte before its end, once the app has been called.
func (p *play) sendPastBuffer(upload *io.PipeWriter) {
	_, _ = upload.Write(text(0, p.Request.Size()-1))
	p.await("the request's arrival", func() bool { return p.started.Load() > 0 || p.clientDone.Load() })
	upload.CloseWithError(errGaveUp)
}

func (p *play) read(reply *http.Response) Seen {
	defer reply.Body.Close()
	seen := Seen{Start: strconv.Itoa(reply.StatusCode), Header: reply.Header}
	var body io.Reader = reply.Body
	limit := 0
	switch tunnel, isTunnel := reply.Body.(io.Writer); {
	case reply.StatusCode == http.StatusSwitchingProtocols && isTunnel:
		go func() { _ = p.send(tunnel, func() {}, p.Request, &p.downloaded, false) }()
		body = io.LimitReader(body, int64(p.Request.Size()))
	case reply.Header.Get("Content-Encoding") == "gzip":
		unzipped, err := gzip.NewReader(body)
		if err != nil {
			seen.Body = "cut short"
			return seen
		}
		body = unzipped
	}
	if p.Abort == ClientInReply {
		limit = p.Reply.Pieces[0]
	}
	seen.Body, seen.Trailer = receive(body, &p.downloaded, limit), reply.Trailer
	return seen
}

// Differences lists how two records differ.
func Differences(direct, proxied Record) (found []string) {
	differ := func(what string, a, b string) {
		if a != b {
			found = append(found, fmt.Sprintf("%s: directly %.150q, through the proxy %.150q", what, a, b))
		}
	}
	differHeaders := func(what string, a, b http.Header) {
		names := slices.Concat(slices.Collect(maps.Keys(a)), slices.Collect(maps.Keys(b)))
		for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
			differ(what+" "+name, fmt.Sprintf("%q", a[name]), fmt.Sprintf("%q", b[name]))
		}
	}
	for side, seen := range map[string][2]Seen{"the app's": {direct.App, proxied.App}, "the client's": {direct.Client, proxied.Client}} {
		if seen[0].Start != seen[1].Start {
			differ(side+" first line", seen[0].Start, seen[1].Start)
			continue
		}
		differ(side+" body", seen[0].Body, seen[1].Body)
		differHeaders(side+" header", seen[0].Header, seen[1].Header)
		differHeaders(side+" trailer", seen[0].Trailer, seen[1].Trailer)
	}
	differ("the app's calls", strconv.Itoa(direct.Calls), strconv.Itoa(proxied.Calls))
	for _, stall := range slices.Concat(direct.Stalls, proxied.Stalls) {
		found = append(found, "a side waited in vain for "+stall)
	}
	return found
}
