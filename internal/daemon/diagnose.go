package daemon

import (
	"context"
	"errors"
	"fmt"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
)

// Outcome is how a check went.
type Outcome string

// The outcomes.
const (
	Passed Outcome = "ok"
	Warned Outcome = "warn"
	Failed Outcome = "FAIL"
)

// Finding is the result of one check.
type Finding struct {
	Outcome Outcome
	Subject string
	Detail  string
	Fix     string
}

// Found makes a finding.
func Found(outcome Outcome, subject, detail, fix string) Finding {
	return Finding{outcome, subject, detail, fix}
}

// Diagnose checks that the target can reach HAProxy, and that HAProxy loads our backends and has room for them.
//
// newSlots holds, by service, the slots that the service would take if it has no backend yet. A running daemon passes nil,
// which skips the checks of HAProxy's configuration, since its provider validates that itself.
func (s *Setup) Diagnose(ctx context.Context, target nomad.Target, newSlots map[client.ServiceID]int) []Finding {
	socket := "socket " + s.MasterRuntime
	socketFix := "start HAProxy with `-W -S " + s.MasterRuntime + "`, or name its socket with -m, and let this user write to it"
	if s.DataplaneURL != "" {
		socket, socketFix = "Data Plane API", "check --dataplane-url and its credentials, and that its HAProxy runs"
	}
	stored, _, err := target.Load(ctx)
	if errors.Is(err, plan.ErrUnavailable) {
		return []Finding{{Failed, socket, err.Error(), socketFix}}
	} else if err != nil {
		fix := "correct it, or empty " + s.BackendsFile + " to have it written anew"
		if s.DataplaneURL != "" {
			fix = "check --dataplane-url and its credentials, or correct the section or map that is named"
		}
		return []Finding{{Failed, "stored backends", err.Error(), fix}}
	}
	worker, err := target.Worker(ctx)
	switch {
	case errors.Is(err, plan.ErrNotLoaded):
		return []Finding{
			{Passed, socket, "reachable", ""},
			{Failed, "backends file", plan.ErrNotLoaded.Error(), "add `-f " + s.BackendsFile + "` to HAProxy's command line, after your own -f, and restart HAProxy"},
		}
	case err != nil && s.StartHAProxy && newSlots != nil:
		return []Finding{{Passed, "HAProxy", "not running yet; run will start it", ""}}
	case err != nil:
		return []Finding{{Failed, socket, err.Error(), socketFix}}
	}
	findings := []Finding{{Passed, socket, "reachable, worker " + string(worker), ""}}
	if newSlots != nil {
		findings = append(findings, checkLoaded(ctx, target, worker, stored))
	}
	findings = append(findings, checkHeadroom(ctx, target, stored, newSlots))
	if adviser, able := target.(plan.Adviser); able && newSlots != nil {
		// The error is dropped: a configuration that can't be read has a finding already.
		advice, _ := adviser.Advise(ctx)
		for _, a := range advice {
			findings = append(findings, Finding{Warned, a.Subject, a.Detail, a.Fix})
		}
	}
	return findings
}

func checkLoaded(ctx context.Context, target nomad.Target, worker plan.Worker, stored plan.Config) Finding {
	if err := target.Check(ctx, stored); err != nil {
		return Finding{Failed, "HAProxy's configuration", err.Error(), "correct it: until then no backend can be added"}
	}
	running, err := target.Observe(ctx, worker)
	if err != nil {
		return Finding{Failed, "backends file", err.Error(), "give the socket level admin"}
	}
	for _, backend := range stored.Backends {
		if running.Backends[backend.Name] == nil {
			return Finding{Warned, "backends file", "the running HAProxy lacks " + backend.Name, "reload HAProxy, or start the daemon, which does"}
		}
	}
	return Finding{Passed, "backends file", fmt.Sprintf("valid, and loaded by HAProxy with %d backend(s)", len(stored.Backends)), ""}
}

func checkHeadroom(ctx context.Context, target nomad.Target, stored plan.Config, newSlots map[client.ServiceID]int) Finding {
	const subject, fix = "file descriptors", "raise HAProxy's limit (LimitNOFILE), or lower its maxconn"
	needed := 0
	for _, backend := range stored.Backends {
		delete(newSlots, client.ServiceID{Namespace: backend.Owner.Namespace, Name: backend.Owner.Service})
		for _, slot := range backend.Slots {
			if backend.Settings.Check.Kind != plan.CheckOff && (slot.State != plan.Free || !options.GrowsAtRunTime(backend.Settings)) {
				needed++
			}
		}
	}
	for _, slots := range newSlots {
		needed += slots
	}
	surroundings, err := target.Surroundings(ctx)
	if err != nil {
		return Finding{Failed, "HAProxy's configuration", err.Error(), "let this user read it"}
	}
	if surroundings.CheckLimit == nil {
		return Finding{Passed, subject, fmt.Sprintf("about %d checked slots need one each; HAProxy's limit can't be seen from here", needed), ""}
	}
	f := Finding{Passed, subject, fmt.Sprintf("about %d checked slots need one each, and there is room for %d", needed, *surroundings.CheckLimit), fix}
	if needed > *surroundings.CheckLimit {
		f.Outcome = Failed
	} else if needed > *surroundings.CheckLimit*9/10 {
		f.Outcome = Warned
	}
	if room := surroundings.ClientRoom; room != nil && needed/2 > *room/4 && f.Outcome != Failed {
		f.Outcome = Warned
		f.Detail += fmt.Sprintf("; they leave room for about %d connections instead of %d", *room-needed/2, *room)
	}
	return f
}
