package runtime

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// ReloadLimit is how long a master may be silent in a reload. 10,000 backends load in under 3 s.
const ReloadLimit = time.Minute

// Processes is the answer to "show proc".
type Processes struct {
	Master  int
	Reloads int
	// Failed is true if the last reload failed.
	Failed bool
	Worker plan.Worker
}

// OldWorkers returns all workers except the one that serves.
func (s *Socket) OldWorkers(ctx context.Context) (old []plan.Worker, err error) {
	reply, err := s.exchange(ctx, "show proc", commandTimeout)
	serving := parseProcesses(reply).Worker
	for line := range strings.Lines(reply) {
		if words := strings.Fields(line); len(words) > 2 && words[1] == "worker" && plan.Worker(words[0]) != serving {
			old = append(old, plan.Worker(words[0]))
		}
	}
	return old, err
}

// Processes asks which worker serves.
func (s *Socket) Processes(ctx context.Context) (Processes, error) {
	reply, err := s.exchange(ctx, "show proc", commandTimeout)
	if err != nil {
		return Processes{}, err
	}
	if s.direct.Store(strings.HasPrefix(reply, "Unknown command")); s.direct.Load() {
		info, err := s.Info(ctx, "")
		return Processes{Worker: plan.Worker(strconv.Itoa(info["Pid"]))}, err
	}
	p := parseProcesses(reply)
	if p.Worker == "" {
		return p, fmt.Errorf("%w: %s lists no worker", plan.ErrUnavailable, s.Path)
	}
	return p, nil
}

// parseProcesses parses the reply to "show proc". It takes the worker that has seen the fewest reloads as the serving one. The
// headings are no guide: after a failed reload, HAProxy 3 lists the serving worker under "old workers".
func parseProcesses(reply string) (p Processes) {
	fewest := 0
	for line := range strings.Lines(reply) {
		words := strings.Fields(line)
		if len(words) < 3 {
			continue
		}
		pid, pidErr := strconv.Atoi(words[0])
		reloads, reloadsErr := strconv.Atoi(words[2])
		switch {
		case pidErr != nil || reloadsErr != nil:
		case words[1] == "master":
			p.Master, p.Reloads = pid, reloads
			p.Failed = strings.Contains(line, "[failed:") && !strings.Contains(line, "[failed: 0]")
		case words[1] == "worker" && (p.Worker == "" || reloads < fewest):
			p.Worker, fewest = plan.Worker(strconv.Itoa(pid)), reloads
		}
	}
	return p
}

// Reload tells the master to reload. If the master reports a failure, refusal holds its log. HAProxy 2.6 closes the connection
// without a reply, so the caller must confirm that the reload worked.
func (s *Socket) Reload(ctx context.Context) (refusal string, err error) {
	if s.direct.Load() {
		return "", fmt.Errorf("%s is not a master socket, so a reload command is needed", s.Path)
	}
	if reply, _ := s.exchange(ctx, "reload", ReloadLimit); strings.HasPrefix(reply, "Success=0") {
		return reply, nil
	}
	return "", nil
}
