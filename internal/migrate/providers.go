package migrate

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
)

const (
	nomadName, consulName = "nomad", "consulcatalog"
	nomadKey, consulKey   = "providers." + nomadName, "providers." + consulName
)

// provider is how Traefik reads Nomad's own services, or Consul's.
type provider struct {
	name, key string
	isOn      bool
	// isInFiles means that Traefik's static file has the provider's settings. Otherwise they are inferred from the API, or
	// assumed.
	isInFiles        bool
	exposedByDefault bool
	// namespaces are the namespaces that the Nomad provider reads. isPerNamespace means that Traefik's names include the
	// namespace, as in web@nomad-prod.
	namespaces     []string
	isPerNamespace bool
	// constraints is nil if there are none.
	constraints constraint
	// defaultRule is nil if it is not known.
	defaultRule *defaultRule
}

// hasProvider reports whether a provider is on. isKnown is false if neither the files nor the API say which providers are on.
func (t *Traefik) hasProvider(name string) (isOn, isKnown bool) {
	if t.running != nil {
		return slices.Contains(t.running.providers, name), true
	}
	return t.isOn("providers." + name), t.isOn(nomadKey) || t.isOn(consulKey)
}

// readProvider reads the settings of one of Traefik's providers. It fails if we can't reproduce which services that provider
// selects.
func (m *migration) readProvider(name string) (*provider, error) {
	p := &provider{name: name, key: "providers." + name}
	isOn, isKnown := m.hasProvider(name)
	p.isOn = isOn || !isKnown && (name == nomadName || m.cluster.Source.Consul != nil)
	p.isInFiles = p.isOn && m.isOn(p.key)
	p.exposedByDefault = p.isInFiles && !m.says(p.key+".exposedbydefault", false)
	if !p.isOn {
		return p, nil
	}
	if value := m.text(p.key + ".exposedbydefault"); p.exposedByDefault && value != "" && !m.says(p.key+".exposedbydefault", true) {
		return nil, fmt.Errorf("%s.exposedByDefault should be true or false, and is %.40q", p.key, value)
	}
	if prefix := m.text(p.key + ".prefix"); prefix != "" && prefix != "traefik" {
		return nil, fmt.Errorf("%s.prefix has Traefik read the tags %.40q, while the daemon reads traefik.*: it would serve other routes than Traefik does", p.key, prefix+".*")
	}
	if expression := m.text(p.key + ".constraints"); expression != "" {
		var err error
		if p.constraints, err = parseConstraint(expression); err != nil {
			return nil, fmt.Errorf("%s.constraints can't be read, so the config might expose services that Traefik leaves out: %w", p.key, err)
		}
	}
	if name == nomadName {
		m.readNamespaces(p)
	} else if m.has(p.key+".namespaces") || m.has(p.key+".namespace") || m.has(p.key+".partition") {
		return nil, fmt.Errorf("%s has namespaces or a partition of Consul Enterprise, which the daemon does not read", p.key)
	}
	m.readDefaultRule(p)
	return p, nil
}

func (m *migration) readNamespaces(p *provider) {
	p.namespaces = m.list(p.key + ".namespaces")
	if p.isPerNamespace = len(p.namespaces) > 0; !p.isPerNamespace {
		p.namespaces = m.list(p.key + ".namespace")
	}
	if m.running != nil && !p.isInFiles {
		for _, s := range m.cluster.Services {
			isRead := slices.ContainsFunc(m.running.routers, func(r router) bool { return r.provider == nomadName+"-"+strings.ToLower(s.Namespace) })
			if isRead && !slices.Contains(p.namespaces, s.Namespace) {
				p.namespaces, p.isPerNamespace = append(p.namespaces, s.Namespace), true
			}
		}
	}
	if len(p.namespaces) > 0 {
		return
	}
	p.namespaces = []string{"default"}
	if given := m.cluster.Source.Namespace; !p.isInFiles && given != client.AllNamespaces {
		p.namespaces = []string{given}
	}
	if !p.isInFiles {
		m.assume("Traefik reads Nomad's own services only in the namespace %s.", p.namespaces[0])
	}
}

func (p *provider) reads(namespace string) bool {
	return p.name == consulName || slices.Contains(p.namespaces, namespace) || slices.Contains(p.namespaces, client.AllNamespaces)
}

// nameFor gives what follows the "@" in the names of a namespace's routers and middlewares.
func (p *provider) nameFor(namespace string) string {
	switch {
	case !p.isPerNamespace:
		return p.name
	case slices.Contains(p.namespaces, namespace):
		return p.name + "-" + strings.ToLower(namespace)
	}
	return p.name + "-" + client.AllNamespaces
}

// whyLeftOut says why Traefik ignores an instance, or returns "" if Traefik serves it. Traefik is stricter than the daemon
// about the spelling of the enable tag.
func (p *provider) whyLeftOut(namespace string, tags []string) string {
	const enabled = "traefik.enable=true"
	enable := ""
	for _, tag := range tags {
		if key, value, _ := strings.Cut(tag, "="); strings.TrimSpace(key) == "traefik.enable" {
			enable = cmp.Or(strings.TrimSpace(value), "false")
		}
	}
	isTagged := slices.ContainsFunc(tags, func(tag string) bool {
		return tag == enabled || p.name == consulName && strings.EqualFold(tag, enabled)
	})
	switch {
	case !p.isOn && p.name == consulName:
		return "it registers in Consul, which Traefik does not read"
	case !p.isOn:
		return "it registers in Nomad, and Traefik reads only Consul"
	case !p.reads(namespace):
		return "Traefik does not read its namespace"
	case enable != "" && !strings.EqualFold(enable, "true"), !p.exposedByDefault && !isTagged:
		return "it is not tagged exactly " + enabled
	case p.constraints != nil && !p.constraints(tags):
		return "it does not meet Traefik's constraints"
	}
	return ""
}
