package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// Setup is a snapshot of what is wrong in the operator's settings: names of things that don't exist, and settings that
// hinder the daemon.
type Setup struct {
	// HiddenOrphans are backends whose source is gone, and whose namespace no other source's token may read.
	HiddenOrphans []Orphan
	// UsedOrphans are backends whose source is gone, and which the operator's own lines use.
	UsedOrphans []Orphan
	// InheritedWarnings name the lines of a defaults section that harm our backends. See plan.Inheritance.Warnings.
	InheritedWarnings []string
	// UnmatchableFilters are the patterns in a source's allowlist or denylist that can't match any service.
	UnmatchableFilters []string
	// ClientRoom is plan.Surroundings.ClientRoom. CheckedSlots counts the checked slots of all backends.
	ClientRoom   *int
	CheckedSlots int
	// UnwrittenEntrypoints are the entrypoints that the Target does not support.
	UnwrittenEntrypoints []Unwritten
	// UnsupportedPolicies holds, by policy name, why the Target can't enforce the policy.
	UnsupportedPolicies map[string]error
	// IgnoredCaptures are the policies that have a capture line, and are on no entrypoint.
	IgnoredCaptures []string
	// UnresolvedAuth holds the policies whose forward_auth names a service that no source has, or that several have.
	UnresolvedAuth []AuthService
	// UnresolvedHosts holds the policies whose forward_auth has a URL with a name that does not resolve.
	UnresolvedHosts []AuthHost
	// UnknownBackends are the backend names that the operator's lines use, but that no service has.
	UnknownBackends []string
	ClosedPorts     []Port
}

// Unwritten is an entrypoint that has no frontend, and why.
type Unwritten struct {
	Entrypoint string
	Err        error
}

// Orphan is a backend whose source is gone.
type Orphan struct{ Source, Namespace, Backend string }

// AuthService is the service that a policy names, and the sources that have it.
type AuthService struct {
	Policy string
	models.ForwardAuth
	Sources []string
}

// AuthHost is a policy whose URL has a host name that does not resolve. LastAddress is empty if the name has never resolved.
type AuthHost struct {
	Policy, LastAddress string
	Err                 error
}

// Port is a TCP port of the operator's.
type Port struct{ Bind, Service string }

// Problems returns the setup's problems, sorted and without duplicates.
func (s Setup) Problems() (problems []models.Problem) {
	warn := func(code problem.Code, kind, name, format string, args ...any) {
		problems = append(problems, problem.Warning(code, problem.About(kind, name), fmt.Sprintf(format, args...)))
	}
	fail := func(code problem.Code, kind, name, format string, args ...any) {
		problems = append(problems, problem.Error(code, problem.About(kind, name), fmt.Sprintf(format, args...)))
	}
	for _, o := range s.HiddenOrphans {
		warn(problem.SourceGone, problem.Source, o.Source,
			"the backends of source %q in namespace %q keep their last servers: that source is gone, and no other's token may read the namespace", o.Source, o.Namespace)
	}
	for _, o := range s.UsedOrphans {
		fail(problem.SourceGone, problem.Backend, o.Backend,
			"your HAProxy configuration uses backend %s, which loses its servers because no source is named %q any more: restore that name, or use the new backend", o.Backend, o.Source)
	}
	for _, warning := range s.InheritedWarnings {
		warn(problem.InheritedLine, problem.HAProxy, "", "our backends inherit a line of your defaults section: %s. Move it, or name other defaults in the source", warning)
	}
	for _, pattern := range s.UnmatchableFilters {
		warn(problem.FilterUnmatchable, problem.Source, "", "%q in an allowlist or denylist matches nothing: write it as namespace/service", pattern)
	}
	// Every two checked slots lower HAProxy's limit on connections by one.
	if room, lost := s.ClientRoom, s.CheckedSlots/2; room != nil && lost > *room/4 {
		warn(problem.FewDescriptors, problem.HAProxy, "",
			"health checks take file descriptors that leave HAProxy room for about %d connections instead of %d: raise its limit (LimitNOFILE)", max(0, *room-lost), *room)
	}
	for _, e := range s.UnwrittenEntrypoints {
		fail(problem.FrontendRefused, problem.Entrypoint, e.Entrypoint, "entrypoint %s is not written: %v", e.Entrypoint, e.Err)
	}
	for name, err := range s.UnsupportedPolicies {
		fail(problem.PolicyUnsupported, problem.Policy, name, "a route with policy %s is refused: %v", name, err)
	}
	for _, name := range s.IgnoredCaptures {
		warn(problem.PolicyIgnoredLine, problem.Policy, name, "the capture line of policy %s has no effect: HAProxy captures only in a frontend, so give the policy to an entrypoint", name)
	}
	for _, auth := range s.UnresolvedAuth {
		switch {
		case len(auth.Sources) > 1:
			fail(problem.AuthAmbiguous, problem.Policy, auth.Policy,
				"policy %s lets nobody in: the sources %q all have a service %s, so name one in forward_auth's source", auth.Policy, auth.Sources, auth.Service)
		case auth.Source != "":
			warn(problem.AuthMissing, problem.Policy, auth.Policy, "policy %s lets nobody in until source %q has a service %s", auth.Policy, auth.Source, auth.Service)
		default:
			warn(problem.AuthMissing, problem.Policy, auth.Policy, "policy %s lets nobody in until there is a service %s", auth.Policy, auth.Service)
		}
	}
	for _, host := range s.UnresolvedHosts {
		warn(problem.AuthUnresolved, problem.Policy, host.Policy, "the auth service of policy %s does not resolve, so HAProxy asks %s: %v",
			host.Policy, cmp.Or(host.LastAddress, "whatever address it found at its last reload"), host.Err)
	}
	for _, name := range s.UnknownBackends {
		warn(problem.BackendUnknown, problem.Backend, name, "your HAProxy configuration uses backend %s, which no service has yet", name)
	}
	for _, port := range s.ClosedPorts {
		warn(problem.PortClosed, problem.Entrypoint, port.Bind,
			"TCP port %s stays closed until its source has the service %s, with an instance that is not left out", port.Bind, port.Service)
	}
	slices.SortFunc(problems, func(a, b models.Problem) int { return strings.Compare(a.Message, b.Message) })
	return slices.Compact(problems)
}
