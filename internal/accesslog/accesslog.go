// Package accesslog turns HAProxy's log lines into JSON that names the Nomad allocation behind each request.
package accesslog

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"encoding/json"
	"io"
	"net/netip"
	"strconv"
	"strings"
	"time"
)

// Format is HAProxy's log-format for the lines that Follow reads. Fields that a client controls are in hexadecimal or come
// last, so that a space in them can't shift the other fields.
const Format = "request %Ts %ms %Th %Ti %TR %Tw %Ta %ci %f %b %s %si %sp %ST %B %ts " +
	"%[var(txn.nomad_id),hex] %[var(txn.nomad_host),bytes(0,255),hex] %HM %HPO%HQ"

// Log writes the access log as JSON. It is safe for concurrent use.
type Log struct {
	owners
	out io.Writer
}

// New returns a log that writes to out.
func New(out io.Writer) *Log {
	return &Log{owners: owners{backends: map[string]*backend{}}, out: out}
}

type entry struct {
	Time        time.Time `json:"time"`
	ID          string    `json:"id,omitempty"`
	Client      string    `json:"client"`
	Frontend    string    `json:"frontend"`
	Host        string    `json:"host,omitempty"`
	Method      string    `json:"method,omitempty"`
	Path        string    `json:"path,omitempty"`
	Status      int       `json:"status,omitempty"`
	Bytes       int64     `json:"bytes"`
	DurationMs  int64     `json:"duration_ms"`
	Termination string    `json:"termination"`
	owner
	Backend string `json:"backend,omitempty"`
	Server  string `json:"server,omitempty"`
	Address string `json:"address,omitempty"`
}

// Follow reads HAProxy's output until it ends. It writes a line of JSON for each request, and passes all other lines to tell.
func (l *Log) Follow(haproxy io.Reader, tell func(line string)) {
	// Unlike a bufio.Writer, this buffer does not remember an error, so the log goes on after a disk was full.
	var pending bytes.Buffer
	lines, encoder := bufio.NewReader(haproxy), json.NewEncoder(&pending)
	encoder.SetEscapeHTML(false)
	for {
		line, err := lines.ReadString('\n')
		if err != nil {
			return
		}
		if e, isRequest := l.parse(strings.TrimSuffix(line, "\n")); isRequest {
			// An entry holds nothing that JSON can't.
			_ = encoder.Encode(e)
		} else {
			tell(strings.TrimSpace(line))
		}
		if lines.Buffered() == 0 || pending.Len() > maxPending {
			// A log that can't be written must not keep HAProxy's messages from being read.
			_, _ = pending.WriteTo(l.out)
			pending.Reset()
		}
	}
}

// maxPending bounds the bytes that are gathered for one write.
const maxPending = 4096

func (l *Log) parse(line string) (e entry, isRequest bool) {
	words := strings.SplitN(line, " ", 21)
	if len(words) < 21 || words[0] != "request" {
		return e, false
	}
	// HAProxy writes "-", or a negative number, for what a request lacks.
	number := func(at int) int64 {
		n, _ := strconv.ParseInt(words[at], 10, 64)
		return max(n, 0)
	}
	text := func(at int) string { return strings.Trim(words[at], "-") }
	decoded := func(at int) string {
		plain, _ := hex.DecodeString(words[at])
		return string(plain)
	}
	// The timestamp is the start of the connection, or the end of its previous request. Adding the time of the handshake (%Th)
	// and the idle time (%Ti) yields the start of this request.
	began := time.UnixMilli(1000*number(1) + number(2) + number(3) + number(4)).UTC()
	e = entry{
		Time: began, ID: decoded(17), Client: words[8], Frontend: words[9], Host: decoded(18),
		Status: int(number(14)), Bytes: number(15), DurationMs: number(7), Termination: words[16],
	}
	if e.Status > 0 && words[19] != "<BADREQ>" {
		e.Method, e.Path = words[19], words[20]
	}
	if words[10] != e.Frontend {
		e.Backend = words[10]
	}
	if ip, err := netip.ParseAddr(text(12)); err == nil && !strings.HasPrefix(words[11], "<") {
		e.Server, e.Address = words[11], netip.AddrPortFrom(ip.Unmap(), uint16(number(13))).String() //nolint:gosec // It is a port.
	}
	e.owner = l.at(e.Backend, e.Address, began.Add(time.Duration(number(5)+number(6))*time.Millisecond), began.Add(time.Duration(e.DurationMs)*time.Millisecond))
	return e, true
}
