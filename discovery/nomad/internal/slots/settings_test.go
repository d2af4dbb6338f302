package slots

import (
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/desired"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

func TestNewSettingsWaitForASuccessorThatOnlyHAProxyChecks(t *testing.T) {
	version := func(port int, timeout time.Duration) *desired.Wanted {
		w := wish(desired.Growth{Base: 2}, port)
		w.Unprobed, w.Settings.ServerTimeout, w.Members[0].Settings = true, timeout, &w.Settings
		return w
	}
	up := func(port int) plan.Server { return plan.Server{Address: addressAt(port), Up: true, Weight: 128} }
	pool, now := NewPool(version(1001, time.Minute)), time.Unix(1, 0)
	pool.Loaded(pool.Reshaped("name", plan.Owner{}, pool.Ideal(1), now))
	pool.Step(now)
	pool.Observe([]plan.Server{up(1001), {Maintenance: true}}, false)
	pool.Step(now)

	pool.Want(version(1002, time.Hour))
	pool.Step(now)
	if reason, slots := pool.Needs(), pool.Backend().Slots; reason != "" || slots[0].State != plan.Serving || slots[1].State != plan.Checking {
		t.Fatalf("before the successor has passed, it needs %q, with %+v", reason, slots)
	}
	pool.Observe([]plan.Server{up(1001), up(1002)}, false)
	pool.Step(now)
	if reason := pool.Needs(); reason != ChangedSettings {
		t.Errorf("once it has passed, it needs %q", reason)
	}
}
