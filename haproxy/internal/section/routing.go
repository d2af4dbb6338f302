package section

import (
	"net/http"

	"github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/rules"
)

// The frontend looks up the route and computes the stripped path, but only the backend sets that path. So the operator's own
// use_backend rules see the path as the client sent it.
const (
	hasRoute   = "{ var(txn.nomad_route) -m found }"
	hasBackend = "{ var(txn.nomad_route) -m beg " + convention.BackendPrefix + " }"
	// hasDetails holds for an entry that is more than a backend's name.
	hasDetails  = "{ var(txn.nomad_route) -m sub : }"
	hasStripped = "{ var(txn.nomad_stripped) -m found }"

	// stripExpr turns "backend:/api" and "/api/x" into "/x".
	stripExpr     = `var(txn.nomad_route),concat(:,txn.nomad_path),regsub(\"^[^:]*:([^:]*):\\1/?\",/)`
	routedBackend = "%[var(txn.nomad_route),field(1,:)]"
	hostExpr      = "req.hdr(host),field(1,:/),lower,rtrim(.)"
)

// HAProxy compares the host and the path as text, but a server may normalise them.
// An unusual Host or URL could then reach something outside the route that matched.
const (
	// plainHost is one name, with or without a port.
	plainHost = `{ req.fhdr(host) -m reg '^([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\])(:[0-9]*)?$' }`
	plainURL  = `{ url -m beg -i / http:// https:// * }`
)

// guardRules refuse a routed request that a server could read as one for another path or host.
func guardRules() []*models.HTTPRequestRule {
	return []*models.HTTPRequestRule{{
		Type: "deny", DenyStatus: new(int64(http.StatusBadRequest)), Cond: "if",
		CondTest: hasBackend + " " + rules.HasParentSegment + " || " + hasBackend + " !" + plainHost + " || " + hasBackend + " !" + plainURL,
	}}
}

// lookupRules are the lines that the manual gives for an operator's own frontend.
func lookupRules(routesMap, when string) []*models.HTTPRequestRule {
	var s Section
	lookup := ",concat(,txn.nomad_path,/),map_beg(" + routesMap + ")"
	s.Set("path", "path", when)
	s.Set("route", hostExpr+lookup, when)
	s.Set("route", hostExpr+",regsub(^[^.]+,*)"+lookup, when+rules.Not(hasRoute))
	s.Set("stripped", stripExpr, when+" "+hasDetails)
	return s.Requests
}

// applyRoute adds the rules of every HTTP backend. Rules cost memory in each
// backend, so guardRules are added only if some frontend may not have them.
func (s *Section) applyRoute(b *plan.Backend) {
	carried := options.Carried(b.Settings.Options)
	if carried.Has(options.GuardsPaths) {
		s.Requests = append(s.Requests, guardRules()...)
	}
	s.rememberTarget(carried)
	s.runBackendLists(b)
	s.steer(carried)
	s.SetPath("%[var(txn.nomad_stripped)]", hasStripped)
}
