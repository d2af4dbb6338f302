package probe

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
)

// frozenNode hangs for the allocation "frozen", until it thaws.
type frozenNode struct {
	thawed    bool
	abandoned int
}

func (f *frozenNode) Checks(ctx context.Context, _, allocation string) (map[string]client.CheckResult, error) {
	if allocation == "frozen" && !f.thawed {
		<-ctx.Done()
		f.abandoned++
		return nil, ctx.Err()
	}
	return map[string]client.CheckResult{"check": {Status: "success", Timestamp: time.Now().Unix()}}, nil
}

func TestAFrozenNodeIsSeldomAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var asker Asker
		nomad := &frozenNode{}
		ask := func(name string) error {
			return asker.Ask(t.Context(), nomad, &catalog.Instance{Registration: &client.Registration{NodeID: name, AllocID: name}})
		}
		for end := time.Now().Add(10 * time.Minute); time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
			if frozen, other := ask("frozen"), ask("other"); frozen == nil || other != nil {
				t.Fatalf("the frozen node gives %v, and the other %v", frozen, other)
			}
		}
		if nomad.abandoned > 25 {
			t.Errorf("%d questions were given up", nomad.abandoned)
		}
		nomad.thawed = true
		time.Sleep(verdictTimeout + maxSilentPause)
		if first, second := ask("frozen"), ask("frozen"); first != nil || second != nil {
			t.Errorf("once it answers again: %v, %v", first, second)
		}
	})
}
