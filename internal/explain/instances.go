package explain

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// instances adds a step for each instance of a backend, and records which of them may answer.
func (w *way) instances(backend string) {
	const most = 20
	for _, status := range w.Statuses {
		at := slices.IndexFunc(status.Services, func(s models.ServiceStatus) bool { return s.Backend == backend })
		if at < 0 {
			continue
		}
		service := status.Services[at]
		w.tell("service", "%s/%s", service.Namespace, service.Service)
		for _, s := range service.Servers[:min(len(service.Servers), most)] {
			w.tell("instance", "%s", strings.TrimSuffix(fmt.Sprintf("%s is %s, with weight %d, of job %s, allocation %.8s: %s", s.Address, s.Health, s.Weight, s.Job, s.Allocation, s.Detail), ": "))
		}
		if more := len(service.Servers) - most; more > 0 {
			w.tell("instance", "and %d more", more)
		}
		if status.Stale != "" && status.HAProxy.Reachable {
			w.tell("status", "this may be out of date: %s", status.Stale)
		}
		w.problems(service, status.Problems)
		switch serving := servingOf(service.Servers); {
		case len(serving) > 0:
			w.end(models.Reply{Instances: serving})
		case slices.ContainsFunc(service.Servers, func(s models.ServerStatus) bool { return s.Health == models.HealthUnknown }):
		case service.Waiting != nil:
			w.mayAnswer(0, "if an instance comes in time")
			w.refuse(http.StatusServiceUnavailable, "instance", "none takes traffic, so the request waits for one, and gets 503 if none comes")
		default:
			w.refuse(http.StatusServiceUnavailable, "instance", "none takes traffic, so the reply is 503")
		}
	}
}

// servingOf returns the addresses among which HAProxy chooses. Backup servers count only while no other server is serving.
func servingOf(servers []models.ServerStatus) (addresses []string) {
	for _, isBackup := range []bool{false, true} {
		for _, s := range servers {
			if s.Health == models.HealthUp && s.Weight > 0 && s.Backup == isBackup {
				addresses = append(addresses, s.Address)
			}
		}
		if len(addresses) > 0 {
			break
		}
	}
	return addresses
}

// problems adds a step for each problem of a backend. Only those that stop every request count as a failure.
func (w *way) problems(service models.ServiceStatus, all []models.Problem) {
	for _, p := range all {
		isOwn := p.Namespace == service.Namespace && p.Service == service.Service && (p.Backend == "" || p.Backend == service.Backend)
		if !isOwn || slices.ContainsFunc(w.steps, func(told models.ExplanationStep) bool { return told.Detail == p.Message }) {
			continue
		}
		switch problem.Code(p.Code) { //nolint:exhaustive // The others fail no request by themselves.
		case problem.BackendAbsent:
			w.refuse(http.StatusServiceUnavailable, "problem", "%s", p.Message)
		case problem.CannotConnect, problem.CannotConnectTLS, problem.CannotConnectH2:
			w.refuse(0, "problem", "%s", p.Message)
		case problem.WrongProtocol, problem.InvalidReplies:
			w.tell("problem", "%s", p.Message)
			w.answer(0)
		case problem.ServerErrors:
			w.tell("problem", "%s", p.Message)
			w.hasErrors = true
		default:
			w.tell("problem", "%s", p.Message)
		}
	}
}
