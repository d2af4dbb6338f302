// Package targettest is the behaviour that every plan.Target must show, tested
// on the real HAProxy with real requests to servers on loopback.
package targettest

import (
	"testing"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// Start runs HAProxy with operatorConfig in its ConfigFile. Each call of
// newTarget stands for a start of the daemon, and closes the previous target.
type Start func(t *testing.T, operatorConfig string) (newTarget func() plan.Target, haproxy *testbed.HAProxy)

// Run tests a Target. The tests run one by one, each on an HAProxy of its own.
// column is the Target's in the table of docs/dataplane.md, or empty.
func Run(t *testing.T, column string, start Start) {
	for _, test := range []struct {
		name string
		run  func(*bench)
	}{
		{"Load returns what Reload stored", roundTrip},
		{"settings and links take effect", settingsTakeEffect},
		{"frontends serve TCP and TLS", frontendsServe},
		{"Reload adds, changes and removes sections", reloadChangesStructure},
		{"Reload stores while HAProxy is stopped", reloadWhileStopped},
		{"Check refuses and changes nothing", checkChangesNothing},
		{"a refused Reload keeps the stored config", refusedReload},
		{"a Reload that cannot bind keeps the stored config", failedReload},
		{"Save survives an outside reload", saveSurvivesReload},
		{"Save repairs a removed line, and asks for a reload", saveRepairsDrift},
		{"SetRoutes puts back an entry that was deleted at run time", routesAreRepaired},
		{"Apply moves a slot between all states", allTransitions},
		{"Apply keeps the order of changes to one slot", changesInOrder},
		{"Checking takes no request before its check passes", checkingWaits},
		{"Apply moves between IPv4 and IPv6", addressFamilies},
		{"Apply sets weights", weights},
		{"Apply sets and clears a check port", checkPorts},
		{"Observe sees an operator's drain", operatorDrain},
		{"Busy while a request is in flight", busy},
		{"a refusal for one backend spares the others", refusals},
		{"routes match hosts and paths", routesMatch},
		{"routes change without a reload or a gap", routesChange},
		{"routes serve an operator's frontend", routesForOperator},
		{"entrypoints redirect, answer probes and set forwarded headers", entrypointsServe},
		{"a TCP entrypoint routes by name", namesRouteTCP},
		{"a port serves HTTPS and passes TLS through", portIsShared},
		{"every kind of policy holds, and is stored whole", policiesHold},
		{"forward auth holds once it has its script", forwardAuthHolds},
		{"conditions, rewrites, pages and hold work, and each slot is counted", steeringWorks},
		{"an allow-list changes without a reload", allowListChanges},
		{"a new list of policies loads beside the old", listsChange},
		{"an old worker hands its clients on", oldWorkerHandsOn},
		{"a backend grows without a reload", backendGrows},
		{"a free slot takes no request, even if it is enabled", freeSlotTakesNothing},
		{"Check names the cause of a refusal", refusalNamesCause},
		{"the manual lists what the Target lacks", manualListsLacks},
		{"the operator's sections are left alone", operatorLeftAlone},
		{"Surroundings describes the operator's sections", surroundings},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(&bench{T: t, start: start, column: column}) })
	}
}
