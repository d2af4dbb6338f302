package migrate

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/traefik"
)

// This file works out the routers that Traefik has: from its API, or else from the tags and the files.

// router is a router as Traefik has it, with its rule filled in.
type router struct {
	traefik.Router
	provider string
	// plainName is Name without the prefix "ENTRYPOINT-". It is empty if Name has no such prefix.
	plainName string
	// tagged is the router as its tags define it, which may differ from what Traefik's API reports.
	tagged         traefik.Router
	hasDefaultRule bool
	// fault is why Traefik does not serve it.
	fault string
}

func (r router) String() string { return fmt.Sprintf("%.64s@%.64s", r.Name, r.provider) }

func (r router) priority() int { return cmp.Or(r.Priority, len(r.Rule)) }

// instance is one set of a service's tags.
type instance struct {
	tags   []string
	config *traefik.Config
}

// asTraefikReads parses the tags of an instance that Traefik serves. Like Traefik, it ignores a tag whose prefix is not in
// lower case.
func asTraefikReads(tags []string) instance {
	own := slices.DeleteFunc(slices.Clone(tags), func(tag string) bool { return !strings.HasPrefix(tag, "traefik.") })
	return instance{tags, traefik.Read(append(own, "traefik.enable=true"))}
}

// addService adds a service to the migration, and records which of its instances Traefik serves.
func (m *migration) addService(registered Service) {
	s := &service{Service: registered, provider: m.nomad}
	if s.InConsul {
		s.provider = m.consul
	}
	for _, tags := range s.Tags {
		reason := s.provider.whyLeftOut(s.Namespace, tags)
		if reason == "" {
			s.taken = append(s.taken, asTraefikReads(tags))
			continue
		}
		s.leftOut = reason
		s.isMoreExposed = s.isMoreExposed || m.wouldExpose(s, tags)
	}
	m.services = append(m.services, s)
}

// wouldExpose reports whether the daemon would serve an instance, unless the source's filters kept it out.
func (m *migration) wouldExpose(s *service, tags []string) bool {
	if s.InConsul && !m.consul.isOn {
		return false
	}
	if config := traefik.Read(tags); config != nil && config.Enable != nil {
		return *config.Enable
	}
	return s.provider.exposedByDefault
}

// inferExposure infers exposedByDefault from the API, if no file has the provider's settings. It must be on if Traefik has a
// router for a service without an enable tag.
func (m *migration) inferExposure(p *provider) {
	if m.running == nil || p.isInFiles || !p.isOn {
		return
	}
	for _, s := range m.cluster.Services {
		isTagged := func(tags []string) bool {
			config := traefik.Read(tags)
			return config != nil && config.Enable != nil
		}
		if s.InConsul != (p.name == consulName) || !p.reads(s.Namespace) || slices.ContainsFunc(s.Tags, isTagged) {
			continue
		}
		for _, tagged := range asTraefikReads(s.Tags[0]).config.Routers() {
			key := routerName{cmp.Or(tagged.Name, impliedName(s.Name)), p.nameFor(s.Namespace), tagged.TCP}
			isOfNamesake := slices.ContainsFunc(m.cluster.Services, func(other Service) bool { return other.Name == s.Name && other.Namespace != s.Namespace })
			p.exposedByDefault = p.exposedByDefault || len(m.running.byName[key]) > 0 && !isOfNamesake && m.running.leadsTo(key, tagged, s.Name)
		}
	}
}

// leadsTo reports whether Traefik's router of that name leads to the given service. It may not, since another service's tags
// may have chosen the same name for a router.
func (r *running) leadsTo(key routerName, tagged traefik.Router, service string) bool {
	found := r.routers[r.byName[key][0]]
	name, _, _ := strings.Cut(found.Service, "@")
	return name == cmp.Or(tagged.Service, impliedName(service))
}

// impliedName returns the name that Traefik gives to the router and the service which it creates if the tags define none.
func impliedName(service string) string { return strings.ToLower(normalize(service)) }

// findRouters fills in each service's routers, and returns the routers that belong to no service.
func (m *migration) findRouters() (others []router) {
	for _, s := range m.services {
		for _, taken := range s.taken {
			for _, tagged := range taken.config.Routers() {
				r := router{Router: tagged, tagged: tagged, provider: s.provider.nameFor(s.Namespace), hasDefaultRule: tagged.Rule == "" && !tagged.TCP}
				if r.Name == "" && taken.config.IsCanary() {
					// A canary's implied router is skipped. Traefik ends its name with a hash, and its rule is the same as for
					// the other instances.
					continue
				}
				r.Name, r.Service = cmp.Or(r.Name, impliedName(s.Name)), cmp.Or(r.Service, impliedName(s.Name))
				if r.hasDefaultRule {
					r.Rule = s.provider.defaultRule.ruleFor(s.Name, taken.tags)
				}
				if !slices.ContainsFunc(s.theirs, func(known router) bool { return reflect.DeepEqual(known, r) }) {
					s.theirs = append(s.theirs, r)
				}
			}
		}
	}
	m.findFaults()
	if m.running != nil {
		return m.routersOfAPI()
	}
	for _, protocol := range []string{"http", "tcp"} {
		for _, name := range m.names(protocol + ".routers") {
			for _, read := range traefik.Read(m.tagsOf(protocol + ".routers." + name)).Routers() {
				if read.Name != "" {
					others = append(others, router{Router: read, tagged: read, provider: "file"})
				}
			}
		}
	}
	return others
}

// routersOfAPI replaces the routers that we expect from each service's tags by those that Traefik's API reports. It returns the
// API's routers that belong to no service.
func (m *migration) routersOfAPI() (others []router) {
	isClaimed := map[int]bool{}
	for _, s := range m.services {
		expected := s.theirs
		s.theirs = nil
		for _, want := range expected {
			positions := m.running.byName[routerName{want.Name, want.provider, want.TCP}]
			isFound := false
			for _, at := range positions {
				found := m.running.routers[at]
				// Traefik's copy of a router "api" for the entrypoint "web" has the same name as a router "web-api". The rule
				// tells them apart.
				if found.plainName != "" && !want.hasDefaultRule && found.Rule != want.Rule {
					continue
				}
				found.Name, found.tagged, found.hasDefaultRule = want.Name, want.tagged, want.hasDefaultRule
				s.theirs, isClaimed[at], isFound = append(s.theirs, found), true, true
			}
			if !isFound && want.fault == "" {
				want.fault, m.hasUnseenLimits = "it has no such router now, perhaps for its constraints or a failing health check", true
			}
			if !isFound {
				s.theirs = append(s.theirs, want)
			}
		}
	}
	for at, r := range m.running.routers {
		if !isClaimed[at] && r.provider != "internal" {
			r.Name = cmp.Or(r.plainName, r.Name)
			others = append(others, r)
		}
	}
	return others
}

// findFaults sets the fault of each router that Traefik drops, because of conflicting definitions or a middleware that it can't
// use. In Traefik, all services of one provider share the names of routers and middlewares.
func (m *migration) findFaults() {
	first := map[routerName]router{}
	conflicts := map[routerName]bool{}
	byProvider := map[string][]instance{}
	for _, s := range m.services {
		byProvider[s.provider.nameFor(s.Namespace)] = append(byProvider[s.provider.nameFor(s.Namespace)], s.taken...)
		for _, r := range s.theirs {
			key := routerName{r.Name, r.provider, r.TCP}
			if known, exists := first[key]; !exists {
				first[key] = r
			} else if !reflect.DeepEqual(known.Router, r.Router) {
				conflicts[key] = true
			}
		}
	}
	for _, s := range m.services {
		for i, r := range s.theirs {
			if conflicts[routerName{r.Name, r.provider, r.TCP}] {
				s.theirs[i].fault = "several services or instances define that name in different ways"
			} else {
				s.theirs[i].fault = middlewareFault(byProvider, r.Middlewares, r.provider, r.TCP, 0)
			}
		}
	}
}

// middlewareFault says why Traefik can't use one of the referenced middlewares, or returns "". It checks only middlewares from
// tags. own is the provider for a reference that names none.
func middlewareFault(byProvider map[string][]instance, references []string, own string, tcp bool, depth int) string {
	const deepest = 3
	for _, reference := range references {
		name, provider, _ := strings.Cut(reference, "@")
		if provider = cmp.Or(provider, own); provider == "file" || depth > deepest {
			continue
		}
		var definition map[string]string
		for _, other := range byProvider[provider] {
			fields := other.config.MiddlewareFields(name, tcp)
			if definition != nil && fields != nil && !maps.Equal(definition, fields) {
				return fmt.Sprintf("several services define the middleware %.64s in different ways", name)
			}
			if fields != nil {
				definition = fields
			}
		}
		if definition == nil {
			return fmt.Sprintf("no service of its provider %.64s defines the middleware %.64s", provider, name)
		}
		parts := strings.FieldsFunc(strings.ToLower(definition["chain.middlewares"]), func(r rune) bool { return r == ',' || r == ' ' })
		if fault := middlewareFault(byProvider, parts, provider, tcp, depth+1); fault != "" {
			return fault
		}
	}
	return ""
}

// entrypointsOf returns the names of the entrypoints that a router is on in Traefik.
func (m *migration) entrypointsOf(r router) []string {
	if len(r.Entrypoints) > 0 {
		return r.Entrypoints
	}
	return m.defaultEntrypoints
}

// placementsOf returns the requests that Traefik may send to a router, each on the entrypoint of ours that would receive them.
func (m *migration) placementsOf(r router) (placements []traefik.Placement) {
	if r.fault != "" {
		return nil
	}
	matches, _ := traefik.Matches(r.Rule, r.TCP)
	for _, name := range m.entrypointsOf(r) {
		if e := m.counterpart(r, name); e != nil && e.RedirectTo == "" && m.fits(r, *e) {
			for _, match := range matches {
				placements = append(placements, traefik.Placement{Entrypoint: e.Name, Match: match})
			}
		}
	}
	return placements
}
