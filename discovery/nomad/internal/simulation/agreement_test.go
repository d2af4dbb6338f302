package simulation

import (
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// What must hold once every fault has ended.

func hostOf(id client.ServiceID) string { return id.Name + "." + id.Namespace + ".test" }

func backendOf(id client.ServiceID) string {
	if id.Namespace == secondNamespace {
		return "nomad-backend-" + secondSource + "-" + id.Namespace + "-" + id.Name
	}
	return "nomad-backend-" + id.Namespace + "-" + id.Name
}

func (s *simulation) isTagged(id client.ServiceID, text string) bool {
	return strings.Contains(strings.Join(s.tags[id], " "), text)
}

// waitsForRefusedFrontend reports whether routes may wait for a list of policies that the entrypoint can't get.
func (s *simulation) waitsForRefusedFrontend() bool {
	return s.haproxy.enforces && (s.bind == refusedBind || s.bind == operatorsBind) && len(s.ingress.Edge.Entrypoints[0].Policies) > 0
}

func (s *simulation) checkAgreement() {
	stored := map[client.ServiceID]*plan.Backend{}
	for _, backend := range s.haproxy.file.Backends {
		stored[client.ServiceID{Namespace: backend.Owner.Namespace, Name: backend.Owner.Service}] = backend
	}
	for id, tags := range s.tags {
		// A refused change, a bad value and so the settings before them are not the model's to predict.
		if text := strings.Join(tags, ""); strings.Contains(text, refusedCookie) || strings.Contains(text, "bad") || s.isLeftOut(id) || s.waitsForRefusedFrontend() {
			stored[id] = nil
		}
	}
	for id := range s.services() {
		if _, accounted := stored[id]; !accounted {
			s.violated("%s has no backend", id)
		}
	}
	for id, backend := range stored {
		if backend == nil {
			continue
		}
		var want, running, inFile []string
		for _, r := range s.services()[id] {
			if s.healthy[addressOf(r)] {
				want = append(want, addressOf(r).String())
			}
		}
		for _, server := range s.haproxy.servers[backend.Name] {
			if server.Up {
				running = append(running, server.Address.String())
			}
		}
		for _, slot := range backend.Slots {
			if slot.State == plan.Serving {
				inFile = append(inFile, slot.Address.String())
			}
		}
		if !slices.Equal(running, inFile) || !slices.Equal(slices.Sorted(slices.Values(running)), slices.Sorted(slices.Values(want))) {
			s.violated("%s: Nomad has %v healthy, HAProxy serves %v, the file has %v", id, want, running, inFile)
		}
	}
	if !sameStructure(s.haproxy.loaded, s.haproxy.file) {
		s.violated("HAProxy runs another structure than the file has")
	}
}

func (s *simulation) checkRoutes() {
	h := s.haproxy
	if !slices.Equal(h.routes, h.storedRoutes) {
		s.violated("HAProxy routes by %v, and the file has %v", h.routes, h.storedRoutes)
	}
	for id := range s.services() {
		var got, want []string
		for _, route := range h.routes {
			if route.Backend == backendOf(id) && isOpen(h.loaded, route) {
				got = append(got, route.Host+route.Path)
			}
		}
		switch {
		case s.isTagged(id, "bad"), s.isLeftOut(id), s.waitsForRefusedFrontend():
			continue
		case s.isRestricted(id):
			s.checkRestricted(id)
			continue
		case s.isTagged(id, "mark") && (!h.enforces || s.bind == ""):
		case s.isTagged(id, "path"):
			want = []string{hostOf(id) + "/api"}
		case s.isTagged(id, "domain"), s.isTagged(id, "traefik"):
			want = []string{hostOf(id)}
		}
		if got = slices.Compact(slices.Sorted(slices.Values(got))); !slices.Equal(got, want) {
			s.violated("%s has the routes %v, want %v", id, got, want)
		}
	}
}

// checkRestricted demands that a service has no open route, and has a restricted one wherever that can be.
func (s *simulation) checkRestricted(id client.ServiceID) {
	served := false
	for _, route := range s.haproxy.routes {
		if route.Backend == backendOf(id) && isOpen(s.haproxy.loaded, route) {
			s.violated("%s has the tags %v, and the open route %+v", id, s.tags[id], route)
		}
		served = served || route.Backend == backendOf(id) && !route.Held && route.Refusal == ""
	}
	isValid := !s.isTagged(id, "unknown") && !s.isTagged(id, "polices")
	if want := isValid && s.haproxy.enforces && s.bind != ""; served != want {
		s.violated("%s has the tags %v, and the routes are %+v", id, s.tags[id], s.haproxy.routes)
	}
}

func (s *simulation) checkFrontends(reported string) {
	bound := func(bind string) bool {
		return slices.ContainsFunc(s.haproxy.loaded.Frontends, func(f plan.Frontend) bool { return f.Bind == bind })
	}
	refused := s.bind == refusedBind || s.bind == operatorsBind
	if refused != strings.Contains(reported, "frontend nomad-http is not written") {
		s.violated("the bind is %q, and the problems are %s", s.bind, reported)
	}
	for _, bind := range []string{":80", ":8080"} {
		if !refused && bound(bind) != (bind == s.bind) {
			s.violated("the bind is %q, and the frontends are %v", s.bind, s.haproxy.loaded.Frontends)
		}
	}
	wantPort := len(s.ingress.TCP) > 0 && backendNamed(s.haproxy.loaded, "nomad-backend-b-api") != nil
	if bound(":5432") != wantPort {
		s.violated("the TCP ports are %v, and the frontends %v", s.ingress.TCP, s.haproxy.loaded.Frontends)
	}
}

// checkProblems demands that each lasting refusal is reported, and no fault that has ended.
func (s *simulation) checkProblems(reported string) {
	for id := range s.services() {
		said := strings.Contains(reported, id.Namespace+" "+id.Name+" the backend is not changed")
		if !s.isTagged(id, "bad") && said != s.isTagged(id, refusedCookie) {
			s.violated("%s has the tags %v, and the problems are %s", id, s.tags[id], reported)
		}
	}
	for _, ended := range []string{"no answer", "retried", "could not be stored", "not reachable"} {
		if strings.Contains(reported, ended) {
			s.violated("the problems are still %s", reported)
		}
	}
}
