package slots

import (
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/desired"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// unprobedVersion is a job version with one instance that only HAProxy can check.
func unprobedVersion(port int, timeout time.Duration) *desired.Wanted {
	w := wish(desired.Growth{Base: 2}, port)
	w.Unprobed, w.Settings.ServerTimeout, w.Members[0].Settings = true, timeout, &w.Settings
	return w
}

func TestNewSettingsWaitForASuccessorThatOnlyHAProxyChecks(t *testing.T) {
	up := func(port int) plan.Server { return plan.Server{Address: addressAt(port), Up: true, Weight: 128} }
	pool, now := NewPool(unprobedVersion(1001, time.Minute)), time.Unix(1, 0)
	pool.Loaded(pool.Reshaped("name", plan.Owner{}, pool.Ideal(1), now))
	pool.Step(now)
	pool.Observe([]plan.Server{up(1001), {Maintenance: true}}, false)
	pool.Step(now)

	pool.Want(unprobedVersion(1002, time.Hour))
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

// HAProxy may have let an instance in since it was last read, and a reload would store that one disabled.
func TestNewSettingsWaitUntilHAProxysOwnVerdictIsKnown(t *testing.T) {
	for name, verdict := range map[string]plan.Server{
		"it passes": {Address: addressAt(1001), Weight: 128, Up: true},
		"it fails":  {Address: addressAt(1001), Weight: 128, CheckResult: "L4CON"},
	} {
		pool, now := NewPool(unprobedVersion(1001, time.Minute)), time.Unix(1, 0)
		pool.Loaded(pool.Reshaped("name", plan.Owner{}, pool.Ideal(1), now))
		pool.Step(now)
		pool.Want(unprobedVersion(1001, time.Hour))
		pool.Step(now)
		if reason := pool.Needs(); reason != "" {
			t.Errorf("%s: before HAProxy has been read, it needs %q", name, reason)
		}
		pool.Observe([]plan.Server{{Address: addressAt(1001), Weight: 128}, {Maintenance: true}}, false)
		pool.Step(now)
		if pool.Observe([]plan.Server{verdict, {Maintenance: true}}, false) {
			pool.Step(now)
		}
		if reason := pool.Needs(); reason != ChangedSettings {
			t.Errorf("%s: then it needs %q", name, reason)
		}
	}
}
