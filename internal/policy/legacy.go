package policy

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/models"
)

// Record format 2 holds a section's policies in its description, as JSON steps. This file reads such steps, so that the routes
// which name those policies keep working after an upgrade.

type legacyStep struct {
	Name string `json:"name"`
	models.Policy
	AuthBackend   string      `json:"auth_backend"`
	AuthIP        string      `json:"auth_ip"`
	UserHeader    string      `json:"user_header"`
	HidesPassword bool        `json:"hides_password"`
	StripPrefix   StripPrefix `json:"strip"`
	AddPrefix     AddPrefix   `json:"add"`
	Redirect      *Redirect   `json:"redirect"`
	Ends          bool        `json:"ends"`
	HSTS          HSTS        `json:"hsts"`
}

// ParseLegacyPolicies reads the steps of a frontend. The list has the version ByName.
func ParseLegacyPolicies(steps json.RawMessage) (*List, error) {
	policies, err := parseLegacySteps(steps)
	if err != nil {
		return nil, err
	}
	for i := range policies {
		policies[i].Operator = true
	}
	l := &List{FixedVersion: ByName, Policies: policies}
	return l.encoded(), l.checkStored()
}

// ParseLegacyChain reads the steps of one of a backend's chains.
func ParseLegacyChain(version string, steps json.RawMessage) (*List, error) {
	middlewares, err := parseLegacySteps(steps)
	if err != nil {
		return nil, err
	}
	for i := range middlewares {
		middlewares[i].Name, middlewares[i].Operator = strings.CutSuffix(middlewares[i].Name, "@file")
	}
	l := &List{FixedVersion: version, Middlewares: middlewares}
	return l.encoded(), l.checkStored()
}

func parseLegacySteps(encoded json.RawMessage) (policies []Policy, err error) {
	var steps []legacyStep
	if err := json.Unmarshal(encoded, &steps); err != nil {
		return nil, err
	}
	for _, step := range steps {
		p, err := step.policy()
		// Format 2 allows hashes of any cost. A login that is too slow is replaced by an empty allow-list. That keeps its
		// routes closed, and still lets the daemon start for the other routes.
		if errors.Is(err, errSlowHash) {
			p, err = Policy{Name: step.Name, Kinds: Kinds{Allow{}}}, nil
		}
		if err != nil {
			return nil, fmt.Errorf("policy %.64q: %w", step.Name, err)
		}
		policies = append(policies, p)
	}
	return policies, nil
}

func (s legacyStep) policy() (Policy, error) {
	p, err := FromConfig(s.Name, s.Policy)
	if login, has := Find[BasicAuth](p); has {
		login.UserHeader, login.HidesPassword = s.UserHeader, s.HidesPassword
		p = p.With(login)
	}
	if auth, has := Find[ForwardAuth](p); has {
		auth.Backend, auth.IP = s.AuthBackend, s.AuthIP
		p = p.With(auth)
	}
	if s.HSTS != "" {
		p = p.With(s.HSTS)
	}
	if len(s.StripPrefix) > 0 {
		p = p.With(s.StripPrefix)
	}
	if s.AddPrefix != "" {
		p = p.With(s.AddPrefix)
	}
	if s.Redirect != nil {
		p = p.With(*s.Redirect)
	}
	if s.Ends {
		p = p.With(Block{})
	}
	return p, err
}
