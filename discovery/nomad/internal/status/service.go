// Package status works out what is wrong, and why. It uses only snapshots from the reconcile loop, so it can run in another
// goroutine and changes nothing in the loop. It does no I/O and reads no clock.
package status

import (
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/desired"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/routing"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/slots"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// Service is a snapshot of one service.
type Service struct {
	Namespace, Name string
	LeftOut         []models.LeftOut
	// Problems are the problems in the service's tags.
	Problems []models.Problem
	Backends []Backend
}

// Backend is a snapshot of one backend, existing or wanted.
type Backend struct {
	Name   string
	Wanted *desired.Wanted
	// Loaded is nil until the backend has been created.
	Loaded  *plan.Backend
	Servers []models.ServerStatus
	// Failure is how its instances fail their checks, if they do.
	Failure slots.Failure
	// Traffic is nil if it has had no request lately.
	Traffic *History
	Active  int64

	// These are the results of the slots.Pool methods with the same names. LacksDescriptor is the result of Cramped.
	Absent, AllFail, VerdictWithheld, LacksDescriptor bool
	// AwaitsDescriptors means that a reload will provide the file descriptor that is lacking.
	AwaitsDescriptors bool
	HasTCPPort        bool

	// RouteRefusals are the routes that the backend did not get, and why.
	RouteRefusals []routing.Refusal
	// ReloadRefusal says why its settings are not loaded, and RuntimeRefusal why a slot was not changed.
	ReloadRefusal, RuntimeRefusal string
	// Logins are the forward auths of its routes.
	Logins []Login
}

// Login is a forward auth, with the state of its auth service.
type Login struct {
	Policy policy.Policy
	Auth   policy.ForwardAuth
	// Answers is false if the auth service has no instance that serves, or the last requests to it have all failed.
	Answers bool
}

// Routes holds the hosts and paths that lead to each backend.
type Routes map[string][]string

// RoutesOf returns the routes of a table that serve requests, grouped by backend.
func RoutesOf(table route.Table) Routes {
	routes := Routes{}
	for _, e := range table {
		if name := e.String(); e.Serves() && !e.IsSoleCopy() && !slices.Contains(routes[e.Backend], name) {
			routes[e.Backend] = append(routes[e.Backend], name)
		}
	}
	return routes
}

// Describe adds the service to a source's status.
func (s Service) Describe(routes Routes, status *models.NomadStatus) {
	status.LeftOut = append(status.LeftOut, s.LeftOut...)
	var problems []models.Problem
	for _, b := range s.Backends {
		described := models.ServiceStatus{
			Namespace: s.Namespace, Service: s.Name, Canary: b.Wanted.Variant.Canary, Backend: b.Name,
			Check: b.Wanted.Settings.Check.String(), Routes: []string{}, Servers: b.Servers,
		}
		before := len(problems)
		if b.Loaded != nil {
			described.Slots, described.Check, described.Traffic = len(b.Loaded.Slots), b.Loaded.Settings.Check.String(), b.Traffic.Describe()
			b.describeSteering(&described)
			described.Routes = append(described.Routes, routes[b.Name]...)
			problems = append(problems, b.diagnose(len(described.Routes) > 0)...)
		} else if b.ReloadRefusal != "" {
			status.LeftOut = append(status.LeftOut, models.LeftOut{Namespace: s.Namespace, Service: s.Name, Reason: b.ReloadRefusal})
		}
		problems = append(problems, b.refusals()...)
		for i := range problems[before:] {
			problems[before+i].Backend = b.Name
		}
		status.Services = append(status.Services, described)
	}
	status.Problems = append(status.Problems, s.withOwn(problems)...)
}

func (b Backend) describeSteering(described *models.ServiceStatus) {
	carried := options.Carried(b.Loaded.Settings.Options)
	described.Maintenance = carried.Has(options.Maintenance)
	if !carried.Has(options.Hold) {
		return
	}
	described.Waiting = new(int64(0))
	if !slices.ContainsFunc(b.Loaded.Slots, func(slot plan.Slot) bool { return slot.State == plan.Serving }) {
		described.Waiting = &b.Active
	}
}

// Foresee is for a preview. It returns the problems that Describe would report once the plan is carried out. It judges
// instances by their probes, since no slot has changed.
func (s Service) Foresee() []models.Problem {
	var problems []models.Problem
	for _, b := range s.Backends {
		problems = append(problems, b.refusals()...)
		if b.AllFail && !options.Carried(b.Wanted.Settings.Options).Has(options.Maintenance) {
			problems = append(problems, b.noneServes())
		}
	}
	return s.withOwn(problems)
}

// withOwn returns the problems of the service's tags, followed by those in ofBackends that are not duplicates.
func (s Service) withOwn(ofBackends []models.Problem) []models.Problem {
	all := slices.Clone(s.Problems)
	for i := range all {
		all[i].Backend = s.onlyBackendOf(all[i].Job)
	}
	for _, p := range ofBackends {
		isKnown := func(known models.Problem) bool {
			return known.Message == p.Message && (known.Backend == "" || known.Backend == p.Backend)
		}
		if !slices.ContainsFunc(all, isKnown) {
			all = append(all, problem.OfService(p, s.Namespace, s.Name))
		}
	}
	return all
}

// onlyBackendOf returns the name of the backend that has all of a job's instances, or "" if they are in several backends or
// none.
func (s Service) onlyBackendOf(job string) (name string) {
	for _, b := range s.Backends {
		if job == "" || !slices.ContainsFunc(b.Servers, func(server models.ServerStatus) bool { return server.Job == job }) {
			continue
		}
		if name != "" {
			return ""
		}
		name = b.Name
	}
	return name
}

func (b Backend) refusals() (problems []models.Problem) {
	for _, refusal := range b.RouteRefusals {
		problems = append(problems, problem.NoRoute(refusal.Code, refusal.Route, refusal.Text))
	}
	if b.ReloadRefusal != "" {
		problems = append(problems, b.error(problem.BackendRefused, "the backend is not changed: "+b.ReloadRefusal))
	}
	if b.RuntimeRefusal != "" {
		problems = append(problems, b.error(problem.ChangeRefused, "HAProxy refused a runtime change: "+b.RuntimeRefusal))
	}
	return problems
}

func (b Backend) error(code problem.Code, message string) models.Problem {
	return problem.Error(code, problem.About(problem.Backend, b.Name), message)
}
