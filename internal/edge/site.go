package edge

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// Site holds the operator's validated entrypoints and policies, and what one Target can enforce of them. The zero value has no
// definitions, and stands for a Target without entrypoints.
// Copies of a Site share a cache, so only one goroutine may call Expand, Frontends, EntrypointList and BaseEntry.
type Site struct {
	Entrypoints []models.Entrypoint
	// NamespacePolicies names the policies of every route in a namespace.
	NamespacePolicies map[string][]string
	// TraefikMiddlewares names the policies that a router may use without @file.
	TraefikMiddlewares []string

	policies      map[string]policy.Policy
	hasLoginPaths bool
	clientCAs     ClientCAs
	// lacks and enforces are plan.Surroundings.Lacks and Enforces.
	lacks    map[string]string
	enforces []string
	// combined caches combine.
	combined map[string]*combination
}

// NewSite builds a Site from definitions that have passed Check. locate sets a forward_auth's Backend or IP, and may be nil.
func NewSite(defined models.Edge, around plan.Surroundings, locate func(*policy.ForwardAuth)) Site {
	s := Site{
		Entrypoints: defined.Entrypoints, NamespacePolicies: defined.NamespacePolicies, TraefikMiddlewares: defined.TraefikMiddlewares,
		policies: make(map[string]policy.Policy, len(defined.Policies)), lacks: around.Lacks, enforces: around.Enforces, combined: map[string]*combination{},
	}
	for name, config := range defined.Policies {
		p, err := policy.FromConfig(name, config)
		if err != nil {
			// A policy that is left out counts as unknown, which closes the routes that name it.
			continue
		}
		if auth, has := policy.Find[policy.ForwardAuth](p); has && locate != nil {
			locate(&auth)
			p = p.With(auth)
			s.hasLoginPaths = s.hasLoginPaths || len(auth.LoginPaths) > 0
		}
		if limit, has := policy.Find[policy.MaxBody](p); has && s.countsBodies() {
			p = policy.Without[policy.MaxBody](p).With(policy.CountedBody(limit))
		}
		s.policies[name] = p
	}
	s.clientCAs = s.countClientCAs()
	return s
}

func (s Site) countClientCAs() ClientCAs {
	// bundles holds each set of CAs once.
	bundles := map[string]bool{}
	for _, p := range s.policies {
		if c, has := policy.Find[policy.ClientCertificate](p); has && s.Enforceable(p) == nil {
			var bundle []byte
			for _, issuer := range c.Issuers {
				bundle = append(bundle, issuer.Certificate...)
			}
			bundles[string(bundle)] = true
		}
	}
	switch len(bundles) {
	case 0:
		return ""
	case 1:
		return OneClientCA
	}
	return SeveralClientCAs
}

func (s Site) countsBodies() bool {
	key := policy.CountedBody(0).Traits().Key
	return slices.Contains(s.enforces, key) && s.lacks[key] == ""
}

// HasLoginPaths reports whether any forward_auth has login_paths. It is always false if NewSite was given no locate function.
func (s Site) HasLoginPaths() bool { return s.hasLoginPaths }

// HasEntrypoints reports whether the Target supports entrypoints and policies. It does not say whether any are defined.
func (s Site) HasEntrypoints() bool { return s.lacks != nil }

// RunsLists reports whether the Target runs versioned lists of policies. A Target that does not enforces the
// operator's policies by their names.
func (s Site) RunsLists() bool { return s.enforces != nil }

func isDefault(e models.Entrypoint) bool { return e.Default == nil || *e.Default }

func admits(e models.Entrypoint, namespace string) bool {
	return len(e.Namespaces) == 0 || slices.ContainsFunc(e.Namespaces, func(pattern string) bool {
		matched, _ := path.Match(pattern, namespace)
		return matched
	})
}

// Find returns the entrypoint of a name, or nil.
func (s Site) Find(name string) *models.Entrypoint {
	if at := slices.IndexFunc(s.Entrypoints, func(e models.Entrypoint) bool { return e.Name == name }); at >= 0 {
		return &s.Entrypoints[at]
	}
	return nil
}

// Pick gives the entrypoints that a namespace's route is on: the named ones, or else the default ones.
func (s Site) Pick(names []string, namespace string, tcp bool) (picked []models.Entrypoint) {
	for _, e := range s.Entrypoints {
		isNamed := slices.Contains(names, e.Name) || s.standsFor(e, names, namespace)
		if e.TCP == tcp && admits(e, namespace) && (isNamed || len(names) == 0 && isDefault(e)) {
			picked = append(picked, e)
		}
	}
	return picked
}

// CheckEntrypoint returns an error if the entrypoint does not exist, or is not open to the namespace.
func (s Site) CheckEntrypoint(name, namespace string) error {
	switch e := s.Find(name); {
	case e == nil:
		var names []string
		for _, other := range s.Entrypoints {
			names = append(names, other.Name)
		}
		return fmt.Errorf("there is no entrypoint %q%s", name, listDefined(names))
	case !admits(*e, namespace):
		return fmt.Errorf("entrypoint %s is not open to namespace %s", name, namespace)
	}
	return nil
}

// listDefined returns the end of an error message about an unknown name, which lists the names that are defined.
func listDefined(names []string) string {
	if len(names) == 0 {
		return ": the operator has defined none"
	}
	return fmt.Sprintf("; the operator has defined %.200s", strings.Join(names, ", "))
}

// Enforceable returns nil if the Target can enforce a policy, and otherwise an error that says why not.
func (s Site) Enforceable(p policy.Policy) error {
	known := s.enforces
	if known == nil {
		known = policy.ReleasedKeys()
	}
	for _, kind := range p.Kinds {
		switch key := kind.Traits().Key; {
		case s.lacks[key] != "":
			return errors.New(s.lacks[key])
		case s.HasEntrypoints() && !slices.Contains(known, key):
			return fmt.Errorf("%s does not work with this Target", key)
		}
	}
	return nil
}

// CheckScript returns an error if the Target can't run our Lua script. The error's text completes the
// phrase "does not work ...".
func (s Site) CheckScript() error {
	key := policy.ForwardAuth{}.Traits().Key
	switch {
	case !s.RunsLists():
		return errors.New("with this Target")
	case s.lacks[key] != "":
		return errors.New(strings.TrimPrefix(s.lacks[key], key+" does not work "))
	}
	return nil
}

// Policy returns the operator's policy with this name. It fails if there is none, or if the Target can't enforce it.
func (s Site) Policy(name string) (policy.Policy, error) {
	p, defined := s.policies[name]
	if !defined {
		return policy.Policy{Name: name, Operator: true}, fmt.Errorf("there is no policy %q%s", name, listDefined(slices.Sorted(maps.Keys(s.policies))))
	}
	if err := s.Enforceable(p); err != nil {
		return p, fmt.Errorf("policy %s: %w", name, err)
	}
	return p, nil
}

// Policies gives all of the operator's policies, in no order.
func (s Site) Policies() iter.Seq[policy.Policy] { return maps.Values(s.policies) }

// AnyKeepsOut reports whether one of the named policies has the effect policy.KeepsOut.
// An unknown name counts too, since it may have been meant as a restriction.
func (s Site) AnyKeepsOut(names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		p, defined := s.policies[name]
		return !defined || p.Effect() == policy.KeepsOut
	})
}
