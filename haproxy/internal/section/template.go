package section

import (
	"errors"
	"fmt"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
)

// HAProxy 3.4 makes a backend at run time from a named defaults section. A template
// is such a section with the lines of our backends. The path of a check differs
// from service to service, so it comes from a map.
const (
	// TemplatePrefix starts the name of each template.
	TemplatePrefix = "nomad-template-"
	// CheckPathsMap is a map without a file. It holds the check's path for each backend that was made at run
	// time, by the backend's name.
	CheckPathsMap = "virt@nomad-check-paths"
)

// TemplateKey holds everything that a template depends on. Backends with equal keys can be made from the same template.
type TemplateKey struct {
	settings plan.Settings
	// lists is the versions of the backend's lists of policies, concatenated.
	// namespace is set only if a list has a basic_auth, since its limits on wrong passwords are kept for each namespace.
	lists, namespace string
}

// TemplateKeyOf returns the key of a backend's template, or an error that says why the backend can't be made from a template.
func TemplateKeyOf(b *plan.Backend) (key TemplateKey, err error) {
	key.settings = b.Settings
	key.settings.MaxConn, key.settings.Check.Interval, key.settings.Check.Path, key.settings.ForceMode = 0, 0, "", true
	switch {
	case b.Settings.Cookie != "":
		return key, errors.New("it has a cookie, whose key is the name of its backend")
	case b.Settings.Check.Requests != "":
		return key, errors.New("its check has headers, a body or several requests")
	case options.Carried(b.Settings.Options).Has(options.Hold):
		return key, errors.New("it has the tag hold")
	}
	for _, list := range b.Lists {
		key.lists += list.Version
		for _, p := range policy.Loaded(b.Lists, list.Version).All() {
			if _, has := policy.Find[policy.BasicAuth](p); has {
				key.namespace = b.Owner.Namespace
			}
			if list.Retired || !fitsTemplate(p) {
				return key, fmt.Errorf("its policy or middleware %.64s needs lines of its own", p.Name)
			}
		}
	}
	return key, nil
}

// fitsTemplate reports whether a policy's lines can go in a template. They can't if the policy needs a filter, which a
// defaults section can't hold, or has the operator's own lines, which it might not accept. Nor can a middleware's rate limit,
// whose table is named after the backend.
func fitsTemplate(p policy.Policy) bool {
	_, countsBodies := policy.Find[policy.CountedBody](p)
	_, hasLines := policy.Find[policy.Lines](p)
	_, limitsRate := policy.Find[policy.RateLimit](p)
	return !countsBodies && !hasLines && (p.Operator || !limitsRate)
}

// Template returns the lines that a template needs for backends like the given one, beyond the lines of the
// operator's defaults section.
func (p *Printer) Template(like *plan.Backend) (string, error) {
	key, err := TemplateKeyOf(like)
	if err != nil {
		return "", err
	}
	s := Backend(&plan.Backend{Name: TemplatePrefix, Owner: plan.Owner{Namespace: key.namespace}, Settings: key.settings, Lists: like.Lists})
	s.Backend.From, s.Backend.Description, s.Backend.DefaultServer = "", "", nil
	for _, rule := range s.Checks {
		if rule.Type == "send" {
			rule.URI, rule.URILogFormat = "", "%[be_name,map("+CheckPathsMap+")]"
		}
	}
	printed, err := p.print([]*Section{s})
	_, lines, _ := strings.Cut(printed[s.ID], "\n")
	return lines, err
}
