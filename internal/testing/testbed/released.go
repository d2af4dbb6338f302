package testbed

import "strings"

// releasedRoutingLines are what the first release's manual had operators paste
// into a frontend. They never change: every later release must work with them.
const releasedRoutingLines = `  http-request set-var(txn.nomad_path) path
  http-request set-var(txn.nomad_route) req.hdr(host),field(1,:/),lower,rtrim(.),concat(,txn.nomad_path,/),map_beg(MAP)
  http-request set-var(txn.nomad_route) req.hdr(host),field(1,:/),lower,rtrim(.),regsub(^[^.]+,*),concat(,txn.nomad_path,/),map_beg(MAP) unless { var(txn.nomad_route) -m found }
  http-request set-var(txn.nomad_stripped) var(txn.nomad_route),concat(:,txn.nomad_path),regsub(\"^[^:]*:([^:]*):\\1/?\",/) if { var(txn.nomad_route) -m sub : }
  use_backend %[var(txn.nomad_route),field(1,:)] if { var(txn.nomad_route) -m beg nomad-backend- }
`

// ReleasedRoutingLines gives the first release's routing lines for a map.
func ReleasedRoutingLines(routesMap string) string {
	return strings.ReplaceAll(releasedRoutingLines, "MAP", routesMap)
}
