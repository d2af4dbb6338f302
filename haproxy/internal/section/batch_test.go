package section

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/models"
)

func randomBackend(t *testing.T, random *rand.Rand, name string) *plan.Backend {
	all := []string{"haproxy.balance=uri", "haproxy.cookie=server", "haproxy.hold=5s", "haproxy.ssl=verify", "haproxy.retries=2"}
	parser := options.NewParser("haproxy")
	tags := parser.Parse(parser.Collect([]string{all[random.IntN(len(all))]}), "/ca.pem").Tags
	backend := &plan.Backend{
		Name: "nomad-backend-" + name, Owner: plan.Owner{Namespace: "n", Service: name},
		Settings: plan.Settings{
			Mode: plan.ModeHTTP, Defaults: []string{"", "web"}[random.IntN(2)], Cookie: tags.Cookie, Options: string(tags.Carried),
			Check: plan.Check{Kind: plan.CheckHTTP, Method: "GET", Path: "/"},
		},
	}
	if random.IntN(3) == 0 {
		p, err := policy.FromConfig("own", models.Policy{RequestHeaders: map[string]string{"X-Own": fmt.Sprint(random.IntN(2))}})
		if err != nil {
			t.Fatal(err)
		}
		backend.Lists = []plan.List{policy.NewList([]policy.Policy{p}, nil).Stored()}
	}
	for range random.IntN(5) {
		slot := plan.Slot{Weight: 1, Link: tags.Link}
		if random.IntN(2) == 0 {
			slot.State, slot.Address = plan.Serving, netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), uint16(1+random.IntN(3)))
		}
		backend.Slots = append(backend.Slots, slot)
	}
	return backend
}

func TestABackendHasTheSameTextInABatchAsAlone(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var config plan.Config
	for i := range sectionsPerTransaction + 50 {
		config.Backends = append(config.Backends, randomBackend(t, random, fmt.Sprint("s", i)))
	}
	together := backendTexts(t, config.Backends...)
	for i, backend := range config.Backends {
		if alone := backendTexts(t, backend)[0]; alone != together[i] {
			t.Fatalf("in a batch:\n%s\nalone:\n%s", together[i], alone)
		}
	}
}

func backendTexts(t *testing.T, backends ...*plan.Backend) []string {
	texts, err := NewPrinter().Print(plan.Config{Backends: backends})
	if err != nil {
		t.Fatal(err)
	}
	// The support sections come first.
	return Strings(texts[len(texts)-len(backends):])
}
