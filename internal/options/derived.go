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
	// GuardsPaths marks a backend that itself refuses a path which would escape its route. That is needed where the operator's
	// own frontends route requests, since they may not refuse such a path.
	GuardsPaths = "_guard"
	// AllBackups marks a backend that, when it falls back on its backup servers, uses all of them and not only the first.
	AllBackups = "_allbackups"
	// Defaults is the key under which a frontend's stored record keeps plan.Frontend.Defaults.
	Defaults = "_defaults"
	// Variant is the key under which a backend's stored record keeps plan.Owner.Variant.
	Variant = "_variant"
	// OwnHost and Requests are the keys under which a backend's stored record keeps the plan.Check fields of the same names.
	OwnHost  = "_host"
	Requests = "_requests"
	// Listener holds a frontend's edge.Listener, and Chains its lists of policies.
	Listener = "_listener"
	Chains   = "_chains"
	// RelayKey is the path of the map that holds the relay's secret.
	RelayKey = "_relay"
	// StreamTimeout is how long a frontend lets a gRPC client stay silent, in milliseconds. It needs HAProxy 2.9.
	StreamTimeout = "_stream"
)

// Has reports whether a key is set.
func (c Carried) Has(key string) bool { return c.Get(key) != "" }

// WithFlag returns the set with a key set to "1" if on is true, and without the key otherwise.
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

// OfSite returns only the options that follow from the operator's configuration. These are the same for all of a source's
// services.
func (c Carried) OfSite() (site Carried) {
	for _, key := range []string{Grows, Undo, GuardsPaths, AllBackups} {
		site = site.With(key, c.Get(key))
	}
	return site
}
