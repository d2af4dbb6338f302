package section

import (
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

// lookupRules are the lines that the manual gives for an operator's own frontend.
func lookupRules(routesMap string) []*models.HTTPRequestRule {
	setVar := func(name, expression, cond, test string) *models.HTTPRequestRule {
		return &models.HTTPRequestRule{Type: "set-var", VarScope: "txn", VarName: name, VarExpr: expression, Cond: cond, CondTest: test}
	}
	lookup := ",concat(,txn.nomad_path,/),map_beg(" + routesMap + ")"
	return []*models.HTTPRequestRule{
		setVar("nomad_path", "path", "", ""),
		setVar("nomad_route", hostExpr+lookup, "", ""),
		setVar("nomad_route", hostExpr+",regsub(^[^.]+,*)"+lookup, "unless", hasRoute),
		setVar("nomad_stripped", stripExpr, "if", wantsStrip),
	}
}

// routedRequestRules are the lines of every HTTP backend.
func routedRequestRules() []*models.HTTPRequestRule {
	return []*models.HTTPRequestRule{{Type: "set-path", PathFmt: "%[var(txn.nomad_stripped)]", Cond: "if", CondTest: hasStripped}}
}
