package models

import "time"

// WatchMode says how a source learns of changes.
type WatchMode string

// The watch modes.
const (
	WatchConnecting WatchMode = "connecting"
	WatchStream     WatchMode = "stream"
	WatchBlocking   WatchMode = "blocking"
	WatchDisabled   WatchMode = "disabled"
)

// Health is a server's state in HAProxy.
type Health string

// The states of a server.
const (
	// HealthUp takes traffic.
	HealthUp Health = "up"
	// HealthStarting is new, and has not passed its check yet.
	HealthStarting Health = "starting"
	// HealthDown fails its check, after it has served or has been starting for 30 seconds.
	HealthDown Health = "down"
	// HealthDrained was set to drain by the operator.
	HealthDrained Health = "drained"
	// HealthLeaving is gone from Nomad and still has connections.
	HealthLeaving Health = "leaving"
	// HealthUnknown is every server's state while HAProxy can't be reached.
	HealthUnknown Health = "unknown"
)

// Judge is who decides whether an instance is healthy.
type Judge string

// The judges.
const (
	JudgeHAProxy Judge = "haproxy"
	// JudgeNomad is asked about the checks that HAProxy can't reproduce.
	JudgeNomad Judge = "nomad"
	// JudgeConsul takes the place of JudgeNomad for an instance that registers in Consul.
	JudgeConsul Judge = "consul"
)

// Severity says whether a problem costs traffic.
type Severity string

// The severities.
const (
	SeverityError   Severity = "error"
	SeverityWarning Severity = "warning"
)

// EventKind says whether an event is a change or a reload.
type EventKind string

// The kinds of event.
const (
	EventChange EventKind = "change"
	EventReload EventKind = "reload"
)

// NomadStatus is what the provider knows of one source. Its lists are never nil, except Entrypoints and Certificates.
type NomadStatus struct {
	ID        string    `json:"id"`
	Name      string    `json:"name,omitempty"`
	WatchMode WatchMode `json:"watch_mode"`
	// LastSync is when the source was last known to be complete and current.
	LastSync time.Time `json:"last_sync,omitzero"`
	// Stale says why the services may no longer be as shown. It is empty while they are current.
	Stale string `json:"stale,omitempty"`
	// LastError stays after recovery; Problems lists only what is wrong now.
	LastError   string    `json:"last_error,omitempty"`
	LastErrorAt time.Time `json:"last_error_at,omitzero"`
	// Errors counts failed requests to Nomad and Consul since the watch started.
	Errors   int64           `json:"errors"`
	HAProxy  HAProxyStatus   `json:"haproxy"`
	Problems []Problem       `json:"problems"`
	Services []ServiceStatus `json:"services"`
	LeftOut  []LeftOut       `json:"left_out"`
	// Events are the most recent changes and reloads, newest first.
	Events []Event `json:"events"`
	// Entrypoints and Certificates belong to the HAProxy that all sources share. Only the daemon and package embedded set
	// Certificates; a bare Provider does not.
	Entrypoints  []EntrypointStatus  `json:"entrypoints,omitempty"`
	Certificates []CertificateStatus `json:"certificates,omitempty"`
}

// EntrypointStatus describes a listener.
type EntrypointStatus struct {
	Name string   `json:"name"`
	Bind []string `json:"bind"`
	TLS  bool     `json:"tls,omitempty"`
	// Unbound lists the addresses in Bind on which HAProxy does not listen, as when another program holds the port.
	Unbound []string `json:"unbound,omitempty"`
	// Traffic counts all of the entrypoint's requests, including those that it refuses before a backend is chosen.
	Traffic *Traffic `json:"traffic,omitempty"`
}

// CertificateStatus describes a host that has a certificate, or is to get one.
type CertificateStatus struct {
	Host string `json:"host"`
	// File is the operator's certificate file. It is empty for a certificate that is ordered by ACME.
	File      string    `json:"file,omitempty"`
	Issuer    string    `json:"issuer,omitempty"`
	NotBefore time.Time `json:"not_before,omitzero"`
	NotAfter  time.Time `json:"not_after,omitzero"`
	// Ordering means that an order is under way, or will be at NextTry.
	Ordering  bool      `json:"ordering,omitempty"`
	NextTry   time.Time `json:"next_try,omitzero"`
	LastError string    `json:"last_error,omitempty"`
}

// HAProxyStatus describes the HAProxy that all sources share.
type HAProxyStatus struct {
	Reachable bool   `json:"reachable"`
	Worker    string `json:"worker,omitempty"`
	// Errors counts failed commands, writes and reloads since the start.
	Errors int64 `json:"errors"`
	// Reloads counts confirmed reloads by their first reason.
	Reloads map[string]int64 `json:"reloads"`
}

// Problem is something that is wrong now. Without a Service it concerns the
// whole namespace, source or HAProxy.
type Problem struct {
	Severity  Severity `json:"severity"`
	Namespace string   `json:"namespace,omitempty"`
	Service   string   `json:"service,omitempty"`
	// Job and Backend are set if it concerns only one of the service's jobs or backends.
	Job     string `json:"job,omitempty"`
	Backend string `json:"backend,omitempty"`
	Message string `json:"message"`
	// Kind is the same for problems that differ only in names and numbers. The REST API sets it.
	Kind string `json:"kind,omitempty"`
	// Code says what is wrong, such as "no-instance". Unlike Message, it stays the same from release to release.
	Code    string  `json:"code,omitempty"`
	Subject Subject `json:"subject,omitzero"`
}

// Subject is what a problem is about.
type Subject struct {
	// Kind is source, haproxy, entrypoint, policy, backend, route or certificate.
	Kind string `json:"kind"`
	// Name is empty if the problem is about all of that kind in its service or source.
	Name string `json:"name,omitempty"`
}

// ServiceStatus describes one backend.
type ServiceStatus struct {
	Namespace string `json:"namespace"`
	Service   string `json:"service"`
	// Canary marks the extra backend for canaries that have a domain or conditions of their own.
	Canary  bool   `json:"canary,omitempty"`
	Backend string `json:"backend"`
	// Check describes the health check, such as "GET /health every 5s".
	Check string `json:"check"`
	// Routes are hosts with their path, such as "shop.example.com/api".
	Routes []string `json:"routes"`
	// Slots is 0 until HAProxy has the backend.
	Slots   int            `json:"slots"`
	Servers []ServerStatus `json:"servers"`
	// Traffic is nil for a backend that has had no request in the last minutes.
	Traffic *Traffic `json:"traffic,omitempty"`
	// Maintenance means that it answers 503 on purpose.
	Maintenance bool `json:"maintenance,omitempty"`
	// Waiting is the number of requests that wait for an instance. It is nil without the tag hold.
	Waiting *int64 `json:"waiting,omitempty"`
}

// Traffic describes the requests of a backend or an entrypoint, from HAProxy's counters. A TCP connection counts as a request.
type Traffic struct {
	// The rates are those of the last 10 to 20 seconds. An error is a 5xx reply, or a failure to connect.
	RequestsPerSecond float64 `json:"requests_per_second"`
	ErrorsPerSecond   float64 `json:"errors_per_second"`
	// A refusal is a 4xx reply, from a policy or an instance.
	RefusalsPerSecond float64 `json:"refusals_per_second,omitempty"`
	// Active is how many requests were under way at the last reading.
	Active int64 `json:"active,omitempty"`
	// LatencyMs is the mean time until a reply begins, over the last 1024 requests.
	LatencyMs int64 `json:"latency_ms"`
	// Requests, Errors and Refusals hold one count for each 10 seconds of the last 5 minutes, oldest first.
	Requests []int64 `json:"requests"`
	Errors   []int64 `json:"errors"`
	Refusals []int64 `json:"refusals,omitempty"`
}

// ServerStatus describes one instance.
type ServerStatus struct {
	// Name is the slot, such as SRV_00001; empty while the instance waits for one.
	Name       string `json:"name,omitempty"`
	Address    string `json:"address"`
	Health     Health `json:"health"`
	Weight     int    `json:"weight"`
	Backup     bool   `json:"backup,omitempty"`
	Canary     bool   `json:"canary,omitempty"`
	Namespace  string `json:"namespace"`
	Job        string `json:"job,omitempty"`
	Group      string `json:"group,omitempty"`
	Allocation string `json:"allocation,omitempty"`
	Node       string `json:"node,omitempty"`
	NodeID     string `json:"node_id,omitempty"`
	// DecidedBy says whose check lets the instance serve. It is empty for an unchecked one.
	DecidedBy Judge `json:"decided_by,omitempty"`
	// Detail says why the instance takes no traffic, if that is known.
	Detail string `json:"detail,omitempty"`
}

// LeftOut is a service, or one registration of it, that has no place in HAProxy.
type LeftOut struct {
	Namespace string `json:"namespace"`
	Service   string `json:"service"`
	// Allocation is set when only that allocation's registration is left out.
	Allocation string `json:"allocation,omitempty"`
	Reason     string `json:"reason"`
	// Hosts lists the hosts in the service's domain tags, separated by commas.
	Hosts string `json:"hosts,omitempty"`
	// Filtered is true if it is left out on purpose, by the operator's filters or the job's tags, and not by a mistake.
	Filtered bool `json:"filtered,omitempty"`
}

// Event is a change or a reload.
type Event struct {
	Time    time.Time `json:"time"`
	Kind    EventKind `json:"kind"`
	Backend string    `json:"backend,omitempty"`
	Message string    `json:"message"`
}
