package section

import (
	"net/http"

	"github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

// A frontend looks up the route and works out the stripped path. The backend
// applies it, so that the operator's own use_backend rules see the path as it came.
const (
	hasRoute    = "{ var(txn.nomad_route) -m found }"
	hasBackend  = "{ var(txn.nomad_route) -m beg " + convention.BackendPrefix + " }"
	wantsStrip  = "{ var(txn.nomad_route) -m sub : }"
	hasStripped = "{ var(txn.nomad_stripped) -m found }"

	// stripExpr turns "backend:/api" and "/api/x" into "/x".
	stripExpr     = `var(txn.nomad_route),concat(:,txn.nomad_path),regsub(\"^[^:]*:([^:]*):\\1/?\",/)`
	routedBackend = "%[var(txn.nomad_route),field(1,:)]"
	hostExpr      = "req.hdr(host),field(1,:/),lower,rtrim(.)"
)

// A server may resolve what HAProxy compares as text, and so be led out of the route.
const (
	climbsOut = `{ path -m reg -i '` + convention.ParentSegment + `' }`
	// plainHost is one name, with or without a port.
	plainHost = `{ req.fhdr(host) -m reg '^([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\])(:[0-9]*)?$' }`
	plainURL  = `{ url -m beg -i / http:// https:// * }`
)

func setVar(name, expression, cond, test string) *models.HTTPRequestRule {
	return &models.HTTPRequestRule{Type: "set-var", VarScope: "txn", VarName: name, VarExpr: expression, Cond: cond, CondTest: test}
}

// guardRules refuse a routed request that a server could read as one for another path or host.
func guardRules() []*models.HTTPRequestRule {
	return []*models.HTTPRequestRule{{
		Type: "deny", DenyStatus: new(int64(http.StatusBadRequest)), Cond: "if",
		CondTest: hasBackend + " " + climbsOut + " || " + hasBackend + " !" + plainHost + " || " + hasBackend + " !" + plainURL,
	}}
}

// lookupRules are the lines that the manual gives for an operator's own frontend.
func lookupRules(routesMap, test string) []*models.HTTPRequestRule {
	var s Section
	lookup := ",concat(,txn.nomad_path,/),map_beg(" + routesMap + ")"
	s.set("path", "path", test)
	s.set("route", hostExpr+lookup, test)
	s.set("route", hostExpr+",regsub(^[^.]+,*)"+lookup, test+not(hasRoute))
	s.set("stripped", stripExpr, test+" "+wantsStrip)
	return s.Requests
}

// routedRequestRules are the lines of every HTTP backend. They cost memory in each,
// so the guard is among them only where some frontend lacks it.
func routedRequestRules(guarded bool) (rules []*models.HTTPRequestRule) {
	if guarded {
		rules = guardRules()
	}
	return append(rules, &models.HTTPRequestRule{Type: "set-path", PathFmt: "%[var(txn.nomad_stripped)]", Cond: "if", CondTest: hasStripped})
}
