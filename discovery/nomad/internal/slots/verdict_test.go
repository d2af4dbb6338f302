package slots

import (
	"errors"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/desired"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

func TestAFailedLookUpRemovesNothingAndLetsNobodyIn(t *testing.T) {
	w := wish(desired.Growth{Base: 1}, 1001)
	w.Members[0].AskNomad, w.Members[0].Instance = "for the test", &catalog.Instance{Registration: &client.Registration{CreateIndex: 1}}
	pool, now := NewPool(w), time.Unix(1, 0)
	pool.Loaded(pool.Reshaped("name", plan.Owner{}, pool.Ideal(0), now))
	for _, step := range []struct {
		verdict error
		serves  bool
	}{{ErrNoVerdict, false}, {nil, true}, {ErrNoVerdict, true}, {errors.New("it fails"), false}, {ErrNoVerdict, false}, {ErrVerdictWithheld, true}} {
		now = now.Add(time.Minute)
		for _, probe := range pool.Step(now).Probes {
			if probe.Instance == nil {
				pool.Probed(probe, nil, now)
			} else {
				pool.Probed(probe, step.verdict, now)
			}
		}
		pool.Step(now)
		if state := pool.Backend().Slots[0].State; (state == plan.Serving) != step.serves || state == plan.Checking {
			t.Fatalf("after %v, the slot has state %d", step.verdict, state)
		}
	}
}
