// Package runtime speaks HAProxy's Runtime API, through the master socket or a stats socket.
package runtime

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

const (
	commandTimeout = 10 * time.Second
	// maxReplySize is twenty times the state of 100,000 slots.
	maxReplySize = 256 << 20
	// maxLineSize stays below the 16 KB at which HAProxy refuses a line or drops a payload.
	maxLineSize = 8000
)

// Socket is HAProxy's master socket, or else a stats socket of level admin.
// Each exchange opens a new connection, since a connection that was kept open would stay with an old worker after a reload.
type Socket struct {
	Path string
	// direct is set once the socket has turned out to be a stats socket, which leads straight to a worker.
	direct     atomic.Bool
	bufferSize atomic.Int64
}

func (s *Socket) exchange(ctx context.Context, line string, timeout time.Duration) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", s.Path)
	if err != nil {
		return "", fmt.Errorf("%w: %w", plan.ErrUnavailable, err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	reply, err := roundTrip(conn.(*net.UnixConn), line)
	if err != nil {
		return "", fmt.Errorf("%w: %w", plan.ErrUnavailable, errors.Join(context.Cause(ctx), err))
	}
	return string(reply), nil
}

// roundTrip sends a line and reads the whole reply.
//
// The master ends its reply only after we close our side of the connection. We close it once the reply has begun, and no
// sooner. If a 3.x master sees the close together with a line for a worker that is starting or gone, it never releases the
// connection, and it accepts only ten connections.
func roundTrip(conn *net.UnixConn, line string) ([]byte, error) {
	if _, err := io.WriteString(conn, line+"\n"); err != nil {
		return nil, err
	}
	reply := bufio.NewReader(io.LimitReader(conn, maxReplySize))
	if _, err := reply.Peek(1); err != nil {
		return nil, err
	}
	if err := conn.CloseWrite(); err != nil {
		return nil, err
	}
	return io.ReadAll(reply)
}

// run sends commands to one worker and returns a reply for each. The line names the worker, so that after a reload the
// commands can't reach a new worker whose state we have not read yet.
func (s *Socket) run(ctx context.Context, worker plan.Worker, commands ...string) ([]string, error) {
	line := strings.Join(commands, ";")
	switch {
	case s.direct.Load():
	case len(commands) == 1:
		line = "@!" + string(worker) + " " + line
	default:
		line = "@!" + string(worker) + ";" + line
	}
	text, err := s.exchange(ctx, line, commandTimeout)
	if err != nil {
		return nil, err
	}
	replies, rest := splitReplies(text)
	if len(replies) != len(commands) || rest != "" || strings.Contains(text, "Proxy is disabled") {
		return nil, fmt.Errorf("%w: worker %s answered %.100q", plan.ErrUnavailable, worker, text)
	}
	return replies, nil
}

// splitReplies cuts at the empty line that ends each reply.
func splitReplies(text string) (replies []string, rest string) {
	for text != "" {
		if text[0] == '\n' {
			replies, text = append(replies, ""), text[1:]
			continue
		}
		reply, after, complete := strings.Cut(text, "\n\n")
		if !complete {
			break
		}
		replies, text = append(replies, reply), after
	}
	return replies, text
}

// RunOne sends one command to a worker and returns its reply.
func (s *Socket) RunOne(ctx context.Context, worker plan.Worker, command string) (string, error) {
	replies, err := s.run(ctx, worker, command)
	if err != nil {
		return "", err
	}
	return replies[0], nil
}

// Info returns the numbers of "show info".
func (s *Socket) Info(ctx context.Context, worker plan.Worker) (map[string]int, error) {
	reply, err := s.RunOne(ctx, worker, "show info")
	numbers := map[string]int{}
	for line := range strings.Lines(reply) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), ": ")
		if n, err := strconv.Atoi(value); err == nil {
			numbers[key] = n
		}
	}
	if err == nil && numbers["Pid"] == 0 {
		err = fmt.Errorf("%w: %s answered %.100q", plan.ErrUnavailable, s.Path, reply)
	}
	return numbers, err
}

// runGroups runs groups of commands, and returns a reply for each command. The commands of a group are sent in one line, so
// that a crash of the daemon can't leave a group half done.
func (s *Socket) runGroups(ctx context.Context, worker plan.Worker, groups [][]string) (replies []string, err error) {
	var line []string
	size := 0
	for i, group := range groups {
		for _, command := range group {
			line, size = append(line, command), size+len(command)+1
		}
		if len(line) == 0 || size < s.lineLimit() && i < len(groups)-1 {
			continue
		}
		more, err := s.run(ctx, worker, line...)
		if err != nil {
			return nil, err
		}
		replies, line, size = append(replies, more...), line[:0], 0
	}
	return replies, nil
}

// SetBufferSize records HAProxy's tune.bufsize, which bounds a command line and a payload. Zero means HAProxy's default.
func (s *Socket) SetBufferSize(size int) { s.bufferSize.Store(int64(size)) }

// lineLimit returns the size at which callers stop adding commands to a line and send it. It is well below the buffer's size,
// since the last command may go beyond the limit and must still fit.
func (s *Socket) lineLimit() int {
	if size := int(s.bufferSize.Load()); size > 0 {
		return min(size/3, maxLineSize)
	}
	return maxLineSize
}

// Environment returns the variables of a worker.
func (s *Socket) Environment(ctx context.Context, worker plan.Worker) (map[string]string, error) {
	line := "show env"
	if !s.direct.Load() {
		line = "@!" + string(worker) + " " + line
	}
	// A value may hold empty lines, so the reply can't be split as others are.
	reply, err := s.exchange(ctx, line, commandTimeout)
	environment := map[string]string{}
	for variable := range strings.SplitSeq(reply, "\n") {
		if name, value, found := strings.Cut(variable, "="); found && !strings.ContainsAny(name, " \t") {
			environment[name] = value
		}
	}
	return environment, err
}
