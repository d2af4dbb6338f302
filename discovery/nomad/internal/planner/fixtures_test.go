package planner

import (
	"flag"
	"fmt"
	"net/netip"
	"os"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// TestMain fixes the seed of the property tests, unless -rapid.seed gives another.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func policyOf(source models.Nomad) *Policy {
	policy, err := NewPolicy(source)
	if err != nil {
		panic(err)
	}
	return policy
}

func addressAt(port int) netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), uint16(port))
}

func instanceAt(port int, tags ...string) catalog.Instance {
	return catalog.Instance{IP: addressAt(port).Addr(), Registration: &client.Registration{
		ID: fmt.Sprint(port), AllocID: fmt.Sprint(port), Address: "127.0.0.1", Port: port, Tags: tags, CreateIndex: 1, Datacenter: "dc1",
	}}
}

func interpret(policy *Policy, last *Wanted, instances ...catalog.Instance) Outcome {
	service := &catalog.Service{ID: client.ServiceID{Namespace: "default", Name: "web"}, Instances: instances}
	return policy.Interpret(service, Site{Modes: map[string]plan.Mode{"": plan.ModeHTTP}, CAFile: "/ca.pem"}, last, nil)
}
