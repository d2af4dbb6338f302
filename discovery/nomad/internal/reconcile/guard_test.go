package reconcile

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// slowValidator is a Target that needs twice the usual deadline for a validation.
type slowValidator struct{ plan.Target }

func (slowValidator) Check(ctx context.Context, _ plan.Config) error {
	select {
	case <-time.After(2 * writeLimit):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func TestAValidationThatIsSlowGetsMoreTimeAtTheNextTry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuardedTarget(slowValidator{})
		for i, shouldPass := range []bool{false, true, true} {
			if err := g.Check(t.Context(), plan.Config{}); (err == nil) != shouldPass {
				t.Errorf("try %d: %v", i+1, err)
			}
		}
	})
}
