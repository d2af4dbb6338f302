package statustext

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/models"
)

type serviceKey struct{ namespace, service string }

func (k serviceKey) String() string {
	if k.namespace == "" {
		return k.service
	}
	return k.namespace + "/" + k.service
}

// Filter keeps what bears on one service, given by name, namespace/name or
// backend name. That includes the problems of its namespace, its source and
// HAProxy. Sources that do not know the service are dropped; if none does, the
// error suggests near names. An empty service keeps everything.
func Filter(statuses []models.NomadStatus, service string) ([]models.NomadStatus, error) {
	if service == "" {
		return statuses, nil
	}
	var kept []models.NomadStatus
	for _, status := range statuses {
		if keys := matching(status, service); len(keys) > 0 {
			kept = append(kept, narrow(status, keys))
		}
	}
	if len(kept) == 0 {
		return nil, unknownService(statuses, service)
	}
	return kept, nil
}

// known lists every service that the status mentions, with repeats.
func known(status models.NomadStatus) []serviceKey {
	var keys []serviceKey
	for _, s := range status.Services {
		keys = append(keys, serviceKey{s.Namespace, s.Service})
	}
	for _, l := range status.LeftOut {
		keys = append(keys, serviceKey{l.Namespace, l.Service})
	}
	for _, p := range status.Problems {
		if p.Service != "" {
			keys = append(keys, serviceKey{p.Namespace, p.Service})
		}
	}
	return keys
}

func matching(status models.NomadStatus, query string) map[serviceKey]bool {
	keys := map[serviceKey]bool{}
	for _, key := range known(status) {
		if key.service == query || key.String() == query {
			keys[key] = true
		}
	}
	for _, s := range status.Services {
		if s.Backend == query {
			keys[serviceKey{s.Namespace, s.Service}] = true
		}
	}
	return keys
}

func narrow(status models.NomadStatus, keys map[serviceKey]bool) models.NomadStatus {
	namespaces := map[string]bool{"": true}
	for key := range keys {
		namespaces[key.namespace] = true
	}
	status.Services = keep(status.Services, func(s models.ServiceStatus) bool {
		return keys[serviceKey{s.Namespace, s.Service}]
	})
	status.LeftOut = keep(status.LeftOut, func(l models.LeftOut) bool {
		return keys[serviceKey{l.Namespace, l.Service}]
	})
	status.Problems = keep(status.Problems, func(p models.Problem) bool {
		return keys[serviceKey{p.Namespace, p.Service}] || (p.Service == "" && namespaces[p.Namespace])
	})
	backends := map[string]bool{"": true} // an event without one concerns all
	for _, s := range status.Services {
		backends[s.Backend] = true
	}
	status.Events = keep(status.Events, func(e models.Event) bool { return backends[e.Backend] })
	return status
}

// keep returns a new slice that is never nil, as the status's JSON promises.
func keep[T any](items []T, wanted func(T) bool) []T {
	kept := []T{}
	for _, item := range items {
		if wanted(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

func unknownService(statuses []models.NomadStatus, query string) error {
	var hints strings.Builder
	if names := nearNames(statuses, query); len(names) > 0 {
		fmt.Fprintf(&hints, "; did you mean %s?", printable(strings.Join(names, ", ")))
	}
	// The service may well exist, in a source or namespace that cannot be read.
	for _, status := range statuses {
		name := printable(sourceName(status))
		if status.WatchMode == models.WatchDisabled {
			fmt.Fprintf(&hints, "\nsource %s is disabled", name)
		} else if status.LastSync.IsZero() {
			fmt.Fprintf(&hints, "\nsource %s has not synced yet", name)
		}
		for _, p := range status.Problems {
			switch {
			case p.Service != "":
			case p.Namespace != "":
				fmt.Fprintf(&hints, "\nsource %s, namespace %s: %s", name, printable(p.Namespace), printable(p.Message))
			default:
				fmt.Fprintf(&hints, "\nsource %s: %s", name, printable(p.Message))
			}
		}
	}
	return fmt.Errorf("no service %q is known%s", query, hints.String())
}

func sourceName(status models.NomadStatus) string {
	return cmp.Or(status.Name, status.ID)
}
