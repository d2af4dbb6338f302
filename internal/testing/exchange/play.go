package exchange

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// Seen is what one side got from the other.
type Seen struct {
	// Start is the method, host and target of a request, or the status of a reply.
	Start           string
	Header, Trailer http.Header
	// Body describes the body, and how it ended.
	Body string
}

// Record is what both sides saw of one exchange.
type Record struct {
	App, Client Seen
	// Calls counts the requests that reached the app.
	Calls int
	// Stalls lists what a side waited for in vain.
	Stalls []string
}

// play is one exchange under way. Both sides run in this process, so each can see how far the other has read.
type play struct {
	Exchange
	// uploaded and downloaded count the bytes of each body that have been read.
	uploaded, downloaded atomic.Int64
	// started and finished count the app's calls.
	started, finished atomic.Int64
	// requestRead is set by the app, and clientDone by the client.
	requestRead, clientDone atomic.Bool

	mu     sync.Mutex
	record Record
}

func (p *play) note(change func(*Record)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(&p.record)
}

// await waits for a condition, and records a stall if that never holds.
func (p *play) await(what string, holds func() bool) bool {
	for deadline := time.Now().Add(testbed.Patience); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			p.note(func(r *Record) { r.Stalls = append(r.Stalls, what) })
			return false
		}
	}
	return true
}

var errGaveUp = errors.New("the sender gave up")

// send writes a message's body. read counts what the other side has. With givesUp, it ends once the first piece has arrived.
func (p *play) send(w io.Writer, flush func(), m Message, read *atomic.Int64, givesUp bool) error {
	sent := 0
	for _, size := range m.Pieces {
		if _, err := w.Write(text(sent, size)); err != nil {
			return err
		}
		flush()
		sent += size
		hasArrived := func() bool { return read.Load() >= int64(sent) || p.clientDone.Load() }
		// Go's HTTP/2 client sends the last piece of a sized body only once it has seen the body's end.
		pauses := m.Pauses && (!m.Sized || sent < m.Size())
		if (pauses || givesUp) && !p.await(fmt.Sprint("the arrival of ", sent, " bytes"), hasArrived) || givesUp {
			return errGaveUp
		}
	}
	return nil
}

// receive reads a body, or with a limit above 0 only that much of it, and describes it.
func receive(body io.Reader, read *atomic.Int64, limit int) string {
	var got bytes.Buffer
	for buffer := make([]byte, 64<<10); limit == 0 || got.Len() < limit; {
		n, err := body.Read(buffer)
		got.Write(buffer[:n])
		read.Add(int64(n))
		switch {
		case errors.Is(err, io.EOF):
			return fmt.Sprintf("%d bytes, checksum %08x", got.Len(), crc32.ChecksumIEEE(got.Bytes()))
		case err != nil:
			return "cut short"
		}
	}
	return "left unread"
}
