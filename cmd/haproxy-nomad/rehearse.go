package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// maxComplaints keeps one fault that every service shares from filling the report.
const maxComplaints = 10

// complaints turns what the provider logs into findings.
type complaints struct {
	mu       sync.Mutex
	findings []finding
}

func (*complaints) Levels() []logrus.Level {
	return []logrus.Level{logrus.ErrorLevel, logrus.WarnLevel}
}

func (c *complaints) Fire(entry *logrus.Entry) error {
	f := finding{warned, "planned changes", entry.Message, "correct that setting"}
	if service, ok := entry.Data["service"]; ok {
		f.subject, f.fix = fmt.Sprintf("service %v/%v", entry.Data["namespace"], service), "correct its job, or the setting named"
	}
	if entry.Level == logrus.ErrorLevel {
		f.outcome = failed
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// Whether HAProxy can be reached has a finding of its own.
	if !strings.HasPrefix(f.detail, plan.ErrUnavailable.Error()) && !slices.Contains(c.findings, f) {
		c.findings = append(c.findings, f)
	}
	return nil
}

// rehearse plans what run would write, and reports what HAProxy or the planner would refuse.
func rehearse(ctx context.Context, in invocation, target nomad.Target) []finding {
	var heard complaints
	log := logrus.New()
	log.SetOutput(io.Discard)
	log.AddHook(&heard)
	provider, err := in.newProvider(target, log, nil)
	if err == nil {
		_, err = provider.Preview(ctx)
	}
	if err != nil {
		return []finding{{failed, "planned changes", err.Error(), "correct it: until then no backend can be added"}}
	}
	if len(heard.findings) == 0 {
		return []finding{{passed, "planned changes", "nothing is refused", ""}}
	}
	// "FAIL" sorts first.
	slices.SortFunc(heard.findings, func(a, b finding) int {
		return strings.Compare(string(a.outcome)+a.subject, string(b.outcome)+b.subject)
	})
	if more := len(heard.findings) - maxComplaints; more > 0 {
		return append(heard.findings[:maxComplaints], finding{warned, "planned changes", fmt.Sprintf("and %d more", more), "`plan` logs them all"})
	}
	return heard.findings
}

// checkOwnResources tries the files and ports that run would need, but not the ports of a daemon that is running.
func checkOwnResources(in invocation) (findings []finding) {
	if in.BackendCAFile != "" && in.DataplaneURL == "" {
		if _, err := os.Stat(in.BackendCAFile); err != nil {
			findings = append(findings, finding{failed, "--backend-ca-file", err.Error(), "name the CA's certificate"})
		}
	}
	if daemon, err := net.Dial("unix", statusSocket(in.StateDir)); err == nil {
		daemon.Close()
		return findings
	}
	try := func(subject, fix string, listener net.Listener, err error) {
		if err != nil {
			findings = append(findings, finding{failed, subject, err.Error(), fix})
		} else {
			listener.Close()
		}
	}
	listener, err := listen(in)
	try("REST API", "correct --host, --port or --tls-certificate", listener, err)
	for _, bind := range []string{in.HTTPBind, in.HTTPSBind} {
		// The ports of an HAProxy that runs already are tested with the planned changes.
		if bind = strings.TrimPrefix(bind, "*"); bind != "" && in.StartHAProxy {
			if !strings.Contains(bind, ":") {
				bind = ":" + bind
			}
			listener, err := net.Listen("tcp", bind)
			try("frontend", "choose another port, or a user who may open it", listener, err)
		}
	}
	return findings
}
