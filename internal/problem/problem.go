// Package problem names what can be wrong. A program tells problems apart by their code and
// their subject, never by their message. docs/rest.md lists the codes, which are part of the API.
package problem

import (
	"slices"

	"github.com/haproxynomad/haproxy-nomad/models"
)

// Code says what is wrong.
type Code string

// Problems with a source.
const (
	NomadUnreadable   Code = "nomad-unreadable"
	NomadUnverified   Code = "nomad-unverified"
	ServiceUnreadable Code = "service-unreadable"
	JobsUnreadable    Code = "jobs-unreadable"
	JobsDenied        Code = "jobs-denied"
	NamespaceDenied   Code = "namespace-denied"
	SourceGone        Code = "source-gone"
	FilterUnmatchable Code = "filter-unmatchable"
	NodesUnreadable   Code = "nodes-unreadable"
	ConsulUnreadable  Code = "consul-unreadable"
	ConsulUnverified  Code = "consul-unverified"
	ConsulDenied      Code = "consul-denied"
	ConsulHides       Code = "consul-hides"
	ConsulNotRead     Code = "consul-not-read"
)

// Problems that only lint finds.
const (
	LosesRequests Code = "loses-requests"
	NotChecked    Code = "not-checked"
)

// IsAboutConsul reports whether the code says that Consul, and not Nomad, can't be read.
func (c Code) IsAboutConsul() bool { return c == ConsulUnreadable || c == ConsulDenied }

// Problems with HAProxy as a whole.
const (
	HAProxyUnreachable Code = "haproxy-unreachable"
	HAProxyNotLoaded   Code = "haproxy-not-loaded"
	HAProxyUnreadable  Code = "haproxy-unreadable"
	HAProxySlow        Code = "haproxy-slow"
	ConfigUnreadable   Code = "config-unreadable"
	ApplyFailed        Code = "apply-failed"
	DrainFailed        Code = "drain-failed"
	SaveFailed         Code = "save-failed"
	ReloadFailed       Code = "reload-failed"
	RoutesFailed       Code = "routes-failed"
	InheritedLine      Code = "inherited-line"
	FewDescriptors     Code = "few-descriptors"
)

// Problems with an entrypoint, a TCP port or a policy.
const (
	FrontendRefused   Code = "frontend-refused"
	PortClosed        Code = "port-closed"
	PolicyUnsupported Code = "policy-unsupported"
	PolicyIgnoredLine Code = "policy-ignored-line"
	AuthMissing       Code = "auth-missing"
	AuthAmbiguous     Code = "auth-ambiguous"
	AuthUnresolved    Code = "auth-unresolved"
	AuthFailing       Code = "auth-failing"
)

// Problems with a backend.
const (
	BadTag           Code = "bad-tag"
	UnknownTag       Code = "unknown-tag"
	IgnoredTag       Code = "ignored-tag"
	TagsDisagree     Code = "tags-disagree"
	ChecksDisagree   Code = "checks-disagree"
	OwnAddress       Code = "own-address"
	TooLarge         Code = "too-large"
	BackendUnknown   Code = "backend-unknown"
	BackendAbsent    Code = "backend-absent"
	BackendRefused   Code = "backend-refused"
	ChangeRefused    Code = "change-refused"
	NoInstance       Code = "no-instance"
	NotPlaced        Code = "not-placed"
	NoUsableAddress  Code = "no-usable-address"
	NoneServes       Code = "none-serves"
	NoWeight         Code = "no-weight"
	NoSlot           Code = "no-slot"
	NodeDown         Code = "node-down"
	VerdictWithheld  Code = "verdict-withheld"
	CannotConnect    Code = "cannot-connect"
	CannotConnectTLS Code = "cannot-connect-tls"
	CannotConnectH2  Code = "cannot-connect-h2"
	WrongProtocol    Code = "wrong-protocol"
	InvalidReplies   Code = "invalid-replies"
	ServerErrors     Code = "server-errors"
	ClientErrors     Code = "client-errors"
)

// Reasons why a route is closed, or does not exist.
const (
	BadRestriction  Code = "bad-restriction"
	RouterRefused   Code = "router-refused"
	RouterPartial   Code = "router-partial"
	RouteGuarded    Code = "route-guarded"
	HostTaken       Code = "host-taken"
	RouteTaken      Code = "route-taken"
	NoEntrypoint    Code = "no-entrypoint"
	TooMuchHashing  Code = "too-much-hashing"
	AwaitsReload    Code = "awaits-reload"
	NeedsEntrypoint Code = "needs-entrypoint"
	// ClosedInMap is never reported, so docs/rest.md does not list it.
	ClosedInMap Code = "closed-in-map"
)

// Problems with a certificate.
const (
	CertificateFault    Code = "certificate-fault"
	CertificateMissing  Code = "certificate-missing"
	CertificateInvalid  Code = "certificate-invalid"
	CertificateExpiring Code = "certificate-expiring"
)

// NamesOneCause reports whether all problems with this code have the same cause, and so may be grouped.
// It is false for the empty code, and for broad codes where only the message says what to fix.
// Grouping those problems would hide a rare cause behind a common one.
func (c Code) NamesOneCause() bool {
	return !slices.Contains([]Code{"", BadTag, IgnoredTag, BadRestriction, RouterRefused, RouterPartial, BackendRefused, InheritedLine}, c)
}

// The kinds of models.Subject.
const (
	Source      = "source"
	HAProxy     = "haproxy"
	Entrypoint  = "entrypoint"
	Policy      = "policy"
	Backend     = "backend"
	Route       = "route"
	Certificate = "certificate"
)

// About returns the subject of a problem. name is empty if the problem's other fields identify the subject.
func About(kind, name string) models.Subject { return models.Subject{Kind: kind, Name: name} }

// Error returns a problem of the severity "error", which means that traffic is being lost.
func Error(code Code, subject models.Subject, message string) models.Problem {
	return models.Problem{Severity: models.SeverityError, Code: string(code), Subject: subject, Message: message}
}

// Warning returns a problem of the severity "warning", which means that no traffic is being lost yet.
func Warning(code Code, subject models.Subject, message string) models.Problem {
	return models.Problem{Severity: models.SeverityWarning, Code: string(code), Subject: subject, Message: message}
}

// OfService ties a problem to a service.
func OfService(p models.Problem, namespace, service string) models.Problem {
	p.Namespace, p.Service = namespace, service
	return p
}

// NoRoute returns the problem for a route that is closed or refused. name is the route's host and path, or empty if the
// problem is not about a single route.
func NoRoute(code Code, name, reason string) models.Problem {
	return Error(code, About(Route, name), "no route: "+reason)
}
