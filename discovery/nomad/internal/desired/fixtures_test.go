package desired

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
	"github.com/haproxynomad/haproxy-nomad/models"
)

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

func TestMain(m *testing.M) { testbed.RunSeeded(m) }

// outcome is an Outcome with its main backend at hand.
type outcome struct {
	Outcome
	Main *Wanted
}

func interpret(policy *Policy, last *Wanted, instances ...catalog.Instance) (out outcome) {
	service := &catalog.Service{ID: client.ServiceID{Namespace: "default", Name: "web"}, Instances: instances}
	var previous []*Wanted
	if last != nil {
		previous = append(previous, last)
	}
	out.Outcome = policy.Interpret(service, Site{Mode: plan.ModeHTTP, CAFile: "/ca.pem"}, previous)
	for _, wanted := range out.Backends {
		if wanted.Variant == (Variant{}) {
			out.Main = wanted
		}
	}
	return out
}
