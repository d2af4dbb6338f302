package native

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
)

func TestEveryAddressOfAnEntrypointIsTestedBeforeAReload(t *testing.T) {
	frontend := edge.WithListener(plan.Frontend{Bind: "127.0.0.1:1"}, edge.Listener{MoreBinds: []string{"127.0.0.1:2"}})
	want := []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:1"), netip.MustParseAddrPort("127.0.0.1:2")}
	if got := bindsOf(nil, []plan.Frontend{frontend}); !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}
