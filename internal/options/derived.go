package options

import (
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// The keys of carried values that no tag sets: they follow from the operator's
// configuration, or from a job's checks.
const (
	// Grows marks a backend whose slots are made at run time.
	Grows = "_grows"
	// Undo lists the inherited keywords that a section overrides.
	Undo = "_undo"
	// GuardsPaths marks a backend that refuses a path which leaves its route, as some frontend may not.
	GuardsPaths = "_guard"
	// AllBackups marks a backend whose backups share the traffic, once they serve.
	AllBackups = "_allbackups"
	// Defaults is where the record of a frontend keeps plan.Frontend.Defaults.
	Defaults = "_defaults"
	// Variant is where the record of a backend keeps plan.Owner.Variant.
	Variant = "_variant"
	// OwnHost and Requests are where it keeps those fields of plan.Check.
	OwnHost  = "_host"
	Requests = "_requests"
	// Listener holds a frontend's edge.Listener, and Chains its lists of policies.
	Listener = "_listener"
	Chains   = "_chains"
	// RelayKey is the path of the map that holds the relay's secret.
	RelayKey = "_relay"
	// StreamTimeout is the milliseconds for which a frontend lets a gRPC client be quiet. It needs HAProxy 2.9.
	StreamTimeout = "_stream"
)

// Has reports whether a key is set.
func (c Carried) Has(key string) bool { return c.Get(key) != "" }

// WithFlag returns the set with a key that is only on or off.
func (c Carried) WithFlag(key string, on bool) Carried {
	if on {
		return c.With(key, "1")
	}
	return c.With(key, "")
}

// Undoes reports whether a section overrides an inherited keyword.
func (c Carried) Undoes(keyword string) bool {
	return slices.Contains(strings.Split(c.Get(Undo), ","), keyword)
}

// GrowsAtRunTime reports whether a backend's slots are made at run time.
func GrowsAtRunTime(settings plan.Settings) bool { return Carried(settings.Options).Has(Grows) }

func isDerived(key string) bool {
	return slices.Contains([]string{Grows, Undo, GuardsPaths, AllBackups, RelayKey, Defaults, Variant, OwnHost, Requests, Listener, Chains, StreamTimeout}, key)
}

// OfSite keeps what follows from the operator's configuration, and so is the same for all of a source's services.
func (c Carried) OfSite() (site Carried) {
	for _, key := range []string{Grows, Undo, GuardsPaths, AllBackups} {
		site = site.With(key, c.Get(key))
	}
	return site
}
