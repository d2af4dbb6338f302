package writer

import (
	"cmp"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

const httpFrontend, httpsFrontend = "nomad-http", "nomad-https"

// Ingress is the operator's word on listeners, domains and trust. Its values are safe in a config line.
type Ingress struct {
	HTTPBind  string
	HTTPSBind string
	CertDir   string
	CAFile    string
	TCP       []TCPPort
	// Domains assigns hosts to namespaces.
	Domains map[string]string
}

// TCPPort sends a port's connections to a service.
type TCPPort struct {
	Bind string
	// Source is a source's name. Empty takes the first source by name that has the service.
	Source  string
	Service client.ServiceID
}

func (p TCPPort) leadsTo(key serviceKey) bool {
	return p.Service == key.ServiceID && (p.Source == "" || p.Source == key.sourceName)
}

func (i Ingress) mapsTCP(key serviceKey) bool {
	return slices.ContainsFunc(i.TCP, func(port TCPPort) bool { return port.leadsTo(key) })
}

// SetIngress replaces the ingress settings.
func (w *Writer) SetIngress(ingress Ingress) {
	w.post(func() {
		w.ingress, w.reconfigured = ingress, true
		w.store.frontendsStale, w.store.frontendRefusals, w.router.dirty = true, map[string]refusal{}, true
		w.interpretAll()
	})
}

// wantedFrontends lists the frontends that there should be. nameOf gives the
// name that an entry's backend has or is about to get, or "".
func (w *Writer) wantedFrontends(nameOf func(*entry) string) []plan.Frontend {
	var frontends []plan.Frontend
	if routes := w.surroundings.RoutesMap; routes == "" {
		// Until the map's path is known, what is stored stays.
		frontends = slices.DeleteFunc(slices.Clone(w.store.frontends), func(f plan.Frontend) bool { return f.Backend != "" })
	} else {
		if w.ingress.HTTPBind != "" {
			frontends = append(frontends, plan.Frontend{Name: httpFrontend, Bind: w.ingress.HTTPBind, RoutesMap: routes})
		}
		if w.ingress.HTTPSBind != "" {
			frontends = append(frontends, plan.Frontend{Name: httpsFrontend, Bind: w.ingress.HTTPSBind, CertDir: w.ingress.CertDir, RoutesMap: routes})
		}
	}
	for _, port := range w.ingress.TCP {
		var best *service
		for key, s := range w.services {
			if port.leadsTo(key) && s.main != nil && nameOf(s.main) != "" && (best == nil || w.outranks(s, best)) {
				best = s
			}
		}
		if best != nil {
			name := "nomad-tcp-" + strings.NewReplacer("[", "", "]", "", "*", "").Replace(strings.TrimPrefix(port.Bind, ":"))
			frontends = append(frontends, plan.Frontend{Name: name, Bind: port.Bind, Backend: nameOf(best.main)})
		}
	}
	return sortedFrontends(frontends)
}

// outranks prefers a service whose source exists, then the first source by name.
func (w *Writer) outranks(a, b *service) bool {
	if aGone, bGone := w.sourceOf(a.key) == nil, w.sourceOf(b.key) == nil; aGone != bGone {
		return bGone
	}
	return cmp.Or(cmp.Compare(a.key.sourceName, b.key.sourceName), cmp.Compare(a.key.sourceID, b.key.sourceID)) < 0
}

func sortedFrontends(frontends []plan.Frontend) []plan.Frontend {
	slices.SortFunc(frontends, func(a, b plan.Frontend) int { return cmp.Compare(a.Name, b.Name) })
	return frontends
}
