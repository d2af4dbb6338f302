package desired

import (
	"testing"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
)

// test/bridge_test.go runs such jobs in a real bridge network. This table has the rarer combinations.
func TestWhereACheckGoesInABridgeNetwork(t *testing.T) {
	ports := []client.Port{{Label: "http", Value: 21000, To: 80, HostIP: "127.0.0.1"}, {Label: "admin", Value: 21001, To: 9000, HostIP: "127.0.0.1"}}
	for name, test := range map[string]struct {
		serviceMode, checkMode, label string
		port                          uint16
		asksNomad                     bool
	}{
		"an inner service, an inner check on a second label":  {"alloc", "alloc", "admin", 9000, false},
		"an inner service, a host check on a second label":    {"alloc", "", "admin", 9000, false},
		"an inner service, a host check on its own label":     {"alloc", "host", "", 0, false},
		"a host service, an inner check on a mapped number":   {"", "alloc", "9000", 21001, false},
		"a host service, an inner check on its own number":    {"", "alloc", "80", 0, false},
		"a host service, an inner check on its own label":     {"host", "alloc", "", 0, false},
		"a host service, an inner check on a number unmapped": {"", "alloc", "9999", 0, true},
		"a label that is interpolated":                        {"", "", "${meta.port}", 0, true},
	} {
		instance := instanceAt(21000)
		if test.serviceMode == "alloc" {
			instance = instanceAt(80)
		}
		instance.Allocation = &client.Allocation{}
		instance.Allocation.AllocatedResources.Shared.Ports = ports
		instance.Spec = &catalog.Spec{ServiceBlock: client.ServiceBlock{
			PortLabel: "http", AddressMode: test.serviceMode,
			Checks: []client.CheckBlock{{Type: "http", Path: "/health", PortLabel: test.label, AddressMode: test.checkMode}},
		}}
		if j := judgementOf(&instance, &options.Tags{}); j.CheckPort != test.port || (j.AskNomad != "") != test.asksNomad {
			t.Errorf("%s: got %+v", name, j)
		}
	}
}
