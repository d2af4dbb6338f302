package migrate

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/internal/traefik"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// This file carries over the routers that would disappear along with Traefik. Each becomes an entry under services in the new
// config, with tags that define the same router.

// noServer is the placeholder server for a router that only redirects or blocks. Nothing connects to it.
const noServer = "127.0.0.1:9"

// carryRouters carries over the routers in Traefik's files, and the noop@internal routers of Traefik's own service. It returns
// those of others that it can't carry over.
func (m *migration) carryRouters(others []router) (left []router) {
	for _, s := range m.services {
		if s.isTraefik {
			isCarried := func(r router) bool { return r.Service == "noop@internal" && r.fault == "" && m.carry(r) == nil }
			s.theirs = slices.DeleteFunc(s.theirs, isCarried)
		}
	}
	for _, r := range others {
		if strings.HasSuffix(r.Service, "@internal") && r.Service != "noop@internal" {
			m.note("The router %s leads to Traefik itself, and goes with it.", r)
		} else if err := m.carry(r); err != nil {
			m.note("The router %s is not carried over: %v.", r, err)
			left = append(left, r)
		}
	}
	return left
}

func (m *migration) carry(r router) error {
	if r.fault != "" {
		return fmt.Errorf("it does not work in Traefik either: %s", r.fault)
	}
	if r.Rule == "" {
		return errors.New("it has no rule")
	}
	if r.provider != "file" && r.Service != "noop@internal" {
		return fmt.Errorf("it comes from the provider %s, and from no running job", r.provider)
	}
	if m.running != nil && len(m.placementsOf(r)) == 0 {
		// The router is Traefik's copy for an entrypoint that sends it no request, so there is nothing to carry over.
		return nil
	}
	static := models.StaticService{Namespace: m.namespaceFor(r), Name: "traefik-" + normalize(r.Name)}
	for n := 2; slices.ContainsFunc(m.services, func(s *service) bool { return s.Name == static.Name }); n++ {
		static.Name = fmt.Sprintf("traefik-%s-%d", normalize(r.Name), n)
	}
	var err error
	static.Servers, static.Tags = []string{noServer}, []string{"haproxy.check=off"}
	if r.Service != "noop@internal" {
		static.Servers, static.Tags, err = m.serversOf(r, static.Name)
	}
	static.Tags = append(routerTags(r, static.Name), static.Tags...)
	if err = cmp.Or(err, static.Validate()); err != nil {
		return err
	}
	taken := asTraefikReads(static.Tags)
	r.tagged = taken.config.Routers()[slices.IndexFunc(taken.config.Routers(), func(read traefik.Router) bool { return read.Name != "" })]
	m.services = append(m.services, &service{
		Service:  Service{ServiceID: client.ServiceID{Namespace: static.Namespace, Name: static.Name}},
		provider: m.nomad, static: &static, taken: []instance{taken}, theirs: []router{r},
	})
	return nil
}

// namespaceFor returns the namespace for a router that is carried over. A host belongs to one namespace, so it picks the
// namespace of a service that uses the same host, and otherwise "default".
func (m *migration) namespaceFor(r router) string {
	matches, _ := traefik.Matches(r.Rule, r.TCP)
	for _, s := range m.services {
		for _, theirs := range s.theirs {
			own, _ := traefik.Matches(theirs.Rule, theirs.TCP)
			sharesHost := func(a traefik.Match) bool {
				return slices.ContainsFunc(matches, func(b traefik.Match) bool { return b.Host == "" || a.Host == b.Host })
			}
			if s.canBeServed() && !s.isTraefik && slices.ContainsFunc(own, sharesHost) {
				return s.Namespace
			}
		}
	}
	return "default"
}

func protocolOf(r router) string {
	if r.TCP {
		return "tcp"
	}
	return "http"
}

func routerTags(r router, name string) (tags []string) {
	add := func(field, value string) {
		if value != "" {
			tags = append(tags, fmt.Sprintf("traefik.%s.routers.%s.%s=%s", protocolOf(r), name, field, value))
		}
	}
	// In a file, a reference without a provider means the file provider. In a tag, that must be spelled out.
	qualified := func(reference string) string {
		if r.provider == "file" && reference != "" && !strings.Contains(reference, "@") {
			return reference + "@file"
		}
		return reference
	}
	var middlewares []string
	for _, reference := range r.Middlewares {
		middlewares = append(middlewares, qualified(reference))
	}
	add("rule", r.Rule)
	add("entrypoints", strings.Join(r.Entrypoints, ","))
	add("middlewares", strings.Join(middlewares, ","))
	add("tls.options", qualified(r.TLSOptions))
	if r.priority() != len(r.Rule) {
		add("priority", strconv.Itoa(r.Priority))
	}
	if r.TLS {
		add("tls", "true")
	}
	if r.Passthrough {
		add("tls.passthrough", "true")
	}
	if r.Service == "noop@internal" {
		add("service", r.Service)
	}
	return tags
}

// serversOf gives the servers of a router's service, and its other settings as tags.
func (m *migration) serversOf(r router, name string) (servers, tags []string, err error) {
	key := protocolOf(r) + ".services." + strings.TrimSuffix(r.Service, "@file") + ".loadbalancer"
	prefix := fmt.Sprintf("traefik.%s.services.%s.loadbalancer", protocolOf(r), name)
	var schemes []string
	for _, position := range m.names(key + ".servers") {
		if r.TCP {
			servers = append(servers, m.text(key+".servers."+position+".address"))
			continue
		}
		address, err := url.Parse(m.text(key + ".servers." + position + ".url"))
		if err != nil || strings.Trim(address.Path, "/") != "" || address.User != nil {
			return nil, nil, fmt.Errorf("a server of %s is more than a scheme, a host and a port", r.Service)
		}
		port := cmp.Or(address.Port(), map[string]string{"https": "443"}[address.Scheme], "80")
		servers, schemes = append(servers, net.JoinHostPort(address.Hostname(), port)), appendNew(schemes, address.Scheme)
	}
	if len(servers) == 0 || len(schemes) > 1 {
		return nil, nil, fmt.Errorf("its service %s is no load balancer in a file, with servers of one scheme", r.Service)
	}
	if len(schemes) == 1 && schemes[0] != "http" {
		tags = append(tags, prefix+".server.scheme="+schemes[0])
	}
	for _, full := range m.under(key) {
		field := strings.TrimPrefix(full, key)
		if strings.HasPrefix(field, ".servers.") {
			continue
		}
		isDefault := slices.Contains([]string{".passhostheader=true", ".strategy=wrr", ".responseforwarding.flushinterval=100ms"}, field+"="+m.text(full))
		if !isDefault {
			tags = append(tags, prefix+field+"="+m.text(full))
		}
	}
	return servers, tags, nil
}
