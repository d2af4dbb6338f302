package client

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/url"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/agentconn"
)

// maxSilence is how long a stream may send nothing before it counts as broken. Nomad sends a heartbeat every 30 s.
const maxSilence = 75 * time.Second

// Event is a change to a registration or to an allocation.
type Event struct {
	// Type names the write that caused the event, not what happened to the object.
	Type    string
	Index   uint64
	Payload struct {
		Service    *Registration
		Allocation *Allocation
	}
}

// Stream is an open event stream. Nomad may drop events without saying so.
type Stream struct {
	lines   *bufio.Scanner
	body    io.Closer
	silence *time.Timer
	cancel  context.CancelFunc
	token   string
}

// Stream subscribes to the service and allocation events of a namespace, or of
// AllNamespaces. Nomad first replays the events that it still holds.
func (c *Client) Stream(ctx context.Context, namespace string) (*Stream, error) {
	token, err := c.token()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	silence := time.AfterFunc(c.config.Timeout, cancel)
	query := url.Values{"namespace": {namespace}, "topic": {"Service", "Allocation"}}
	reply, err := c.openAnywhere(ctx, (*agent).forStreams, "/v1/event/stream", query) //nolint:bodyclose // Stream.Close does.
	silence.Stop()
	if err != nil {
		cancel()
		return nil, err
	}
	lines := bufio.NewScanner(reply.Body)
	lines.Buffer(make([]byte, 64<<10), MaxLineSize)
	return &Stream{lines: lines, body: reply.Body, silence: silence, cancel: cancel, token: token}, nil
}

// Next waits for the next batch of events, which all come from one write in Nomad. After an error the stream can't be used
// again.
func (s *Stream) Next() ([]Event, error) {
	defer s.silence.Stop()
	for s.silence.Reset(maxSilence); s.lines.Scan(); s.silence.Reset(maxSilence) {
		if events, err := parseLine(s.lines.Bytes(), s.token); err != nil || len(events) > 0 {
			return events, err
		}
	}
	if err := s.lines.Err(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrStreamEnded, err)
	}
	return nil, ErrStreamEnded
}

// Close ends the stream. It may be called while Next waits.
func (s *Stream) Close() {
	s.cancel()
	s.body.Close()
}

func parseLine(line []byte, token string) ([]Event, error) {
	if len(line) == 0 {
		return nil, nil
	}
	if line[0] != '{' {
		// Once Nomad has sent the HTTP status, it reports an error as a line of plain text.
		return nil, fmt.Errorf("%w: %s", ErrStreamEnded, agentconn.Quotable(string(line), token))
	}
	var frame struct{ Events []Event }
	if err := json.Unmarshal(line, &frame); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrStreamEnded, err)
	}
	return frame.Events, nil
}
