package migrate

import (
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
)

// source returns the config of a source that serves the services that Traefik serves, and no others.
func (m *migration) source() sourceBlock {
	given := m.cluster.Source
	address, _ := given.Endpoint()
	block := sourceBlock{Address: address, Region: given.Region, TraefikTags: true, ExposedByDefault: m.nomad.exposedByDefault}
	m.markRead(nomadKey + ".endpoint.address")
	m.markRead(nomadKey + ".endpoint.region")
	if given.SecretID+given.SecretIDFile+m.text(nomadKey+".endpoint.token") != "" || strings.HasPrefix(address, "https") {
		m.note("Add secret_id_file and the TLS files to the source, as your Nomad needs them.")
	}
	if m.consul.isOn && given.Consul != nil {
		block.Consul = &consulBlock{ExposedByDefault: m.consul.exposedByDefault}
		block.Consul.Address, _ = given.Consul.Endpoint()
		m.markRead(consulKey + ".endpoint.address")
		m.markRead(consulKey + ".endpoint.scheme")
		if given.Consul.Token+given.Consul.TokenFile+m.text(consulKey+".endpoint.token") != "" || strings.HasPrefix(block.Consul.Address, "https") {
			m.note("Add token_file and the TLS files under consul, as your Consul needs them.")
		}
	}
	m.narrow(&block)
	return block
}

// narrow sets the source's namespace and filters. A source has one list for both providers, and ignores its denylist if it has
// an allowlist.
func (m *migration) narrow(block *sourceBlock) {
	whole, isAll := m.wholeNamespaces()
	registered := slices.DeleteFunc(slices.Clone(m.services), func(s *service) bool { return s.static != nil })
	if given := m.cluster.Source.Namespace; given != client.AllNamespaces {
		block.Namespace, whole, isAll = given, nil, isAll || slices.Contains(whole, given)
	} else if !isAll && len(whole) == 1 && !slices.ContainsFunc(registered, func(s *service) bool { return s.isServed() && s.Namespace != whole[0] }) {
		block.Namespace, isAll = whole[0], true
	}
	var withheld []string
	for _, s := range registered {
		if s.isWithheld && s.canBeServed() && (block.Namespace == "" || block.Namespace == s.Namespace) {
			withheld = appendNew(withheld, globOf(s.ServiceID))
			whole = slices.DeleteFunc(whole, func(namespace string) bool { return namespace == s.Namespace })
		}
	}
	if isAll {
		block.Denylist = withheld
		return
	}
	for _, namespace := range whole {
		block.Allowlist = append(block.Allowlist, namespace+"/*")
	}
	for _, s := range registered {
		switch {
		case !s.isServed() || slices.Contains(whole, s.Namespace):
		case strings.Contains(s.Name, "${"):
			// A pattern for it would let in services that Traefik leaves out.
			s.withhold("only Consul knows its name, which the allowlist needs: run migrate again where it can read Consul")
		default:
			block.Allowlist = appendNew(block.Allowlist, globOf(s.ServiceID))
		}
	}
	if len(block.Allowlist) > len(whole) {
		m.note("The allowlist names services one by one, since Traefik chooses in a way that a source can't. Add each new service to it.")
	}
	if len(block.Allowlist) == 0 {
		block.Denylist = []string{"*/*"}
		m.block("No service can be served as Traefik serves it, so the denylist keeps all out. Replace it by an allowlist.")
	}
}

// wholeNamespaces returns the namespaces in which Traefik would serve any new service too, so that our filter can allow them as
// a whole. isAll means that this holds for every namespace.
func (m *migration) wholeNamespaces() (namespaces []string, isAll bool) {
	switch {
	case m.nomad.constraints != nil || m.consul.constraints != nil || m.hasUnseenLimits:
		return nil, false
	case !m.nomad.isOn || m.nomad.reads(client.AllNamespaces):
		return nil, true
	}
	if m.consul.isOn {
		m.note("Traefik reads Consul's services of all namespaces, and Nomad's own only of %s. The source has one filter for both: widen it for a new job in another namespace.",
			strings.Join(m.nomad.namespaces, ", "))
	}
	return slices.Clone(m.nomad.namespaces), false
}

// globOf returns a filter pattern that matches one service. A name that was taken from a job may still contain a variable such
// as ${...}, so the pattern matches anything from there on.
func globOf(id client.ServiceID) string {
	before, _, isTemplate := strings.Cut(id.String(), "${")
	glob := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace(before)
	if isTemplate {
		return glob + "*"
	}
	return glob
}
