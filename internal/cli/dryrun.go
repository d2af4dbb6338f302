package cli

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
	"github.com/haproxynomad/haproxy-nomad/internal/daemon"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// maxComplaints keeps one fault that every service shares from filling the report.
const maxComplaints = 10

const serviceFix = "correct its job, or the setting named"

// complaints is a logrus hook that turns the provider's warnings and errors into findings.
type complaints struct {
	mu       sync.Mutex
	findings []daemon.Finding
}

func (*complaints) Levels() []logrus.Level {
	return []logrus.Level{logrus.ErrorLevel, logrus.WarnLevel}
}

func (c *complaints) Fire(entry *logrus.Entry) error {
	f := daemon.Found(daemon.Warned, "planned changes", entry.Message, "correct that setting")
	if service, ok := entry.Data["service"]; ok {
		f.Subject, f.Fix = fmt.Sprintf("service %v/%v", entry.Data["namespace"], service), serviceFix
	}
	if entry.Level == logrus.ErrorLevel {
		f.Outcome = daemon.Failed
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	code := problem.Code(fmt.Sprint(entry.Data["code"]))
	hasOwnFinding := code == problem.HAProxyUnreachable || code == problem.ConsulNotRead
	if !hasOwnFinding && !slices.Contains(c.findings, f) {
		c.findings = append(c.findings, f)
	}
	return nil
}

// addErrors adds a failing finding for each problem whose severity is error. It replaces any finding with the same subject and
// text.
func (c *complaints) addErrors(problems []models.Problem) {
	for _, p := range problems {
		f := daemon.Found(daemon.Failed, "the running daemon", p.Message, "see `haproxy-nomad status`")
		if p.Service != "" {
			f.Subject, f.Fix = fmt.Sprintf("service %s/%s", p.Namespace, p.Service), serviceFix
		}
		if p.Severity == models.SeverityError {
			c.findings = append(slices.DeleteFunc(c.findings, func(other daemon.Finding) bool { return other.Subject == f.Subject && other.Detail == f.Detail }), f)
		}
	}
}

// runningProblems returns the problems of the running daemon, if there is one. A dry run can't see failing requests and orders.
func runningProblems(ctx context.Context, setup daemon.Setup) (problems []models.Problem) {
	if client, err := newDaemonClient(setup, Query{}); err == nil {
		statuses, _ := client.statuses(ctx)
		for _, status := range statuses {
			problems = append(problems, status.Problems...)
		}
	}
	return problems
}

// dryRun plans what run would write, and reports what HAProxy or the daemon would refuse.
func dryRun(ctx context.Context, setup daemon.Setup, target nomad.Target) []daemon.Finding {
	var heard complaints
	log := logrus.New()
	log.SetOutput(io.Discard)
	log.AddHook(&heard)
	provider, err := setup.NewProvider(target, log)
	var preview nomad.Preview
	if err == nil {
		preview, err = provider.Preview(ctx)
	}
	if err != nil {
		return []daemon.Finding{daemon.Found(daemon.Failed, "planned changes", err.Error(), "correct it: until then no backend can be added")}
	}
	heard.addErrors(append(preview.Problems, runningProblems(ctx, setup)...))
	if len(heard.findings) == 0 {
		return []daemon.Finding{daemon.Found(daemon.Passed, "planned changes", "nothing is refused", "")}
	}
	// "FAIL" sorts first.
	slices.SortFunc(heard.findings, func(a, b daemon.Finding) int {
		return strings.Compare(string(a.Outcome)+a.Subject, string(b.Outcome)+b.Subject)
	})
	if more := len(heard.findings) - maxComplaints; more > 0 {
		return append(heard.findings[:maxComplaints], daemon.Found(daemon.Warned, "planned changes", fmt.Sprintf("and %d more", more), "`plan` logs them all"))
	}
	return heard.findings
}

// checkOwnResources tests the backend CA file, and the ports of the REST API, the metrics and the entrypoints. It skips the ports while a
// daemon is running, since they are then in use.
func checkOwnResources(setup daemon.Setup) (findings []daemon.Finding) {
	if setup.BackendCAFile != "" && setup.DataplaneURL == "" {
		if _, err := os.Stat(setup.BackendCAFile); err != nil {
			findings = append(findings, daemon.Found(daemon.Failed, "--backend-ca-file", err.Error(), "name the CA's certificate"))
		}
	}
	if running, err := net.Dial("unix", setup.StatusSocket()); err == nil {
		running.Close()
		return findings
	}
	try := func(subject, fix string, listener net.Listener, err error) {
		if err != nil {
			findings = append(findings, daemon.Found(daemon.Failed, subject, err.Error(), fix))
		} else {
			listener.Close()
		}
	}
	listener, err := setup.ListenREST()
	try("REST API", "correct --host, --port or --tls-certificate", listener, err)
	if setup.MetricsBind != "" {
		listener, err = net.Listen("tcp", setup.MetricsBind)
		try("metrics", "correct --metrics-bind", listener, err)
	}
	var binds []string
	for _, e := range setup.Ingress().Entrypoints() {
		binds = append(binds, e.Bind...)
	}
	for _, bind := range binds {
		// Without --start-haproxy, the operator's HAProxy may hold these ports already. dryRun tests them instead.
		if bind = strings.TrimPrefix(bind, "*"); bind != "" && setup.StartHAProxy {
			if !strings.Contains(bind, ":") {
				bind = ":" + bind
			}
			listener, err := net.Listen("tcp", bind)
			try("frontend", "choose another port, or a user who may open it", listener, err)
		}
	}
	return findings
}
