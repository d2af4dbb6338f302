package edge

import (
	"cmp"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// Challenges decides which hosts' ACME challenges are passed to a job. HAProxy answers all other challenges itself. So a
// replica whose daemon is down can still answer for a host that is not in its routes map yet.
type Challenges struct {
	Entrypoints []models.Entrypoint
	// CoveredHosts have a certificate file from the operator, so no certificate is ordered for them. They are
	// sorted, and may be wildcards.
	CoveredHosts []string
}

// Entries returns the entries that pass challenges to jobs. For each host that we order no certificate for, it copies the
// entry that matches the challenge's path into the table that route.ChallengesOf names.
func (c Challenges) Entries(table route.Table) (entries []route.Entry) {
	for _, e := range c.Entrypoints {
		if e.TLS || e.TCP {
			continue
		}
		// A wildcard sorts before the hosts under it, so its value in passes is known by the time those hosts are reached.
		passes := map[string]bool{}
		for i := 0; i < len(table); i += len(table.OfHost(table[i].Host)) {
			host := table[i].Host
			key := route.Key{Entrypoint: route.ChallengesOf(e.Name), Host: host}
			if found := c.answering(table, e, host); found != nil {
				copied := *found
				copied.Key, copied.Strip, passes[host] = key, false, true
				entries = append(entries, copied)
			} else if passes[route.WildcardOf(host)] {
				// This keeps the wildcard's job from answering for the host.
				entries = append(entries, route.Entry{Key: key})
			}
		}
	}
	return entries
}

// answering returns the entry whose job answers a host's challenges, or nil. A route for plan.AnyHost never gets challenges.
func (c Challenges) answering(table route.Table, e models.Entrypoint, host string) *route.Entry {
	if host == plan.AnyHost || c.isOrdered(table, host) {
		return nil
	}
	for _, entrypoint := range []string{cmp.Or(e.RedirectTo, e.Name), e.Name} {
		found := table.Lookup(route.Request{Entrypoint: entrypoint, Host: host, Path: route.ChallengesPath + "token"})
		if found != nil && found.Serves() && found.Host != plan.AnyHost && (!found.Strip || found.Path == "") {
			return found
		}
	}
	return nil
}

func (c Challenges) isOrdered(table route.Table, host string) bool {
	for _, name := range []string{host, route.WildcardOf(host)} {
		if _, isCovered := slices.BinarySearch(c.CoveredHosts, name); isCovered {
			return false
		}
	}
	return slices.ContainsFunc(table.OfHost(host), func(entry route.Entry) bool {
		return entry.Serves() && slices.ContainsFunc(c.Entrypoints, func(e models.Entrypoint) bool { return e.TLS && e.Name == entry.Entrypoint })
	})
}
