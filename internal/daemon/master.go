package daemon

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// masterSocket is the path of HAProxy's master socket. The daemon uses it for the few commands that take over, drain and stop
// HAProxy. Changes to the config go through the Target.
//
// The master re-executes itself during each reload, and once more after it has started a worker. Meanwhile the socket refuses
// connections and the master drops signals, though the workers serve. So a failed command does not show that HAProxy is gone.
type masterSocket string

// reexecPatience is how long a failing command is retried, in case the master is re-executing itself.
const reexecPatience = time.Second

// repeatFor calls attempt until it succeeds or patience has passed, and returns the last error.
func repeatFor(patience time.Duration, attempt func() error) error {
	for began := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		if err := attempt(); err == nil || time.Since(began) > patience {
			return err
		}
	}
}

func (m masterSocket) ask(line string) (string, error) {
	const timeout = 2 * time.Second
	conn, err := net.DialTimeout("unix", string(m), timeout)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(timeout)); err != nil {
		return "", err
	}
	if _, err := io.WriteString(conn, line+"\n"); err != nil {
		return "", err
	}
	// The master ends its reply only after we have closed our side of the connection. But if we close it before the reply
	// begins, the master may keep the connection open for good. So we wait for the first byte.
	reply := bufio.NewReader(conn)
	if _, err := reply.Peek(1); err != nil {
		return "", err
	}
	if err := conn.(*net.UnixConn).CloseWrite(); err != nil {
		return "", err
	}
	text, err := io.ReadAll(reply)
	return string(text), err
}

// processes returns the process ids of the master and of all its workers, including old ones.
func (m masterSocket) processes() (master int, workers []int, err error) {
	reply, err := m.ask("show proc")
	for line := range strings.Lines(reply) {
		words := append(strings.Fields(line), "", "")
		if pid, err := strconv.Atoi(words[0]); err == nil && words[1] == "master" {
			master = pid
		} else if err == nil && words[1] == "worker" {
			workers = append(workers, pid)
		}
	}
	if err == nil && master == 0 {
		err = fmt.Errorf("%s is no master socket", m)
	}
	return master, workers, err
}

// setVariable sets a process-wide variable in every worker.
func (m masterSocket) setVariable(name string, value int) error {
	_, workers, err := m.processes()
	for _, worker := range workers {
		reply, askErr := m.ask(fmt.Sprintf("@!%d;experimental-mode on;set var %s int(%d)", worker, name, value))
		// An old worker may have ended meanwhile.
		if reply = strings.TrimSpace(reply); reply != "" && !strings.HasPrefix(reply, "Can't find the target") {
			askErr = fmt.Errorf("worker %d answers %.200q", worker, reply)
		}
		err = errors.Join(err, askErr)
	}
	return err
}

// clientStream matches a line of "show sess" for a client of any frontend, ours or the operator's. It captures the stream's age
// in two parts: the days, and the rest.
var clientStream = regexp.MustCompile(`proto=(?:tcpv[46]|quic\w*|\?) src=\S+ fe=\S+ .* age=(?:(\d+)d)?(\S+)`)

// streamAges returns how long each request or connection has been under way, to the second.
func (m masterSocket) streamAges() (ages []time.Duration, err error) {
	_, workers, err := m.processes()
	if err != nil {
		return nil, err
	}
	for _, worker := range workers {
		reply, err := m.ask(fmt.Sprintf("@!%d show sess", worker))
		if err != nil {
			return nil, err
		}
		for _, parts := range clientStream.FindAllStringSubmatch(reply, -1) {
			// A part that is missing counts as 0.
			days, _ := strconv.Atoi(parts[1])
			rest, _ := time.ParseDuration(parts[2])
			ages = append(ages, time.Duration(days)*24*time.Hour+rest)
		}
	}
	return ages, nil
}

// mayHaveStreamOlderThan reports whether some request or connection has been under way for at least that long, to the second.
// It also reports true if HAProxy gives no answer.
func (m masterSocket) mayHaveStreamOlderThan(limit time.Duration) bool {
	ages, err := m.streamAges()
	return err != nil || slices.ContainsFunc(ages, func(age time.Duration) bool { return age >= limit.Truncate(time.Second) })
}

// mayHaveStreamYoungerThan is the opposite test to mayHaveStreamOlderThan. It too reports true if HAProxy gives no answer.
func (m masterSocket) mayHaveStreamYoungerThan(limit time.Duration) bool {
	ages, err := m.streamAges()
	return err != nil || slices.ContainsFunc(ages, func(age time.Duration) bool { return age < limit })
}
