package dataplane

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

type (
	adminState  string
	healthState string
)

const (
	ready adminState = "ready"
	drain adminState = "drain"
	maint adminState = "maint"

	up   healthState = "up"
	down healthState = "down"
)

// runtimeServer is a server in the worker.
// In a PUT, the API sets Health before Admin, and skips a value that it believes the server has already. Only v3 has Weight
// and CheckPort, and only v3.4 is known to set Weight and the address.
type runtimeServer struct {
	Name      string      `json:"name,omitempty"`
	Admin     adminState  `json:"admin_state,omitempty"`
	Health    healthState `json:"operational_state,omitempty"`
	Address   string      `json:"address,omitempty"`
	Port      uint16      `json:"port,omitempty"`
	Weight    *int        `json:"weight,omitempty"`
	CheckPort *uint16     `json:"check_port,omitempty"`
}

func (s runtimeServer) isAt(address netip.AddrPort) bool {
	ip, err := netip.ParseAddr(s.Address)
	return err == nil && netip.AddrPortFrom(ip, s.Port) == address
}

// applier is one call of Apply or AddSlots.
type applier struct {
	*Target
	dialect dialect
	worker  plan.Worker
	refused plan.Refusals
	// skipped holds the slots for which a change has failed. Their later changes depend on it, and are skipped.
	skipped map[slotID]bool
}

// Apply makes the changes in the worker. The API reports success for some of
// what HAProxy refuses, so each result is read back.
func (t *Target) Apply(ctx context.Context, worker plan.Worker, changes []plan.Change) error {
	a, err := t.newApplier(ctx, worker)
	if err != nil {
		return err
	}
	for len(changes) > 0 {
		n := independent(changes)
		if err := a.apply(ctx, changes[:n]); err != nil {
			return err
		}
		changes = changes[n:]
	}
	return a.result(ctx)
}

func (t *Target) newApplier(ctx context.Context, worker plan.Worker) (*applier, error) {
	if err := t.confirm(ctx, worker); err != nil {
		return nil, err
	}
	d, err := t.api.dialect(ctx)
	return &applier{Target: t, dialect: d, worker: worker, refused: plan.Refusals{}, skipped: map[slotID]bool{}}, err
}

func (a *applier) result(ctx context.Context) error {
	if len(a.skipped) == 0 {
		return nil
	}
	// If the worker has been replaced, every change seems refused. Report the replacement in that case.
	return cmp.Or(a.confirm(ctx, a.worker), error(a.refused))
}

// independent returns how many leading changes can form one batch. A batch is tuned as a whole before any state in it is set.
// So it ends before a slot appears a second time, and before a serving slot gets the weight 0, which would stop its traffic
// ahead of the earlier changes.
func independent(changes []plan.Change) int {
	seen := map[slotID]bool{}
	for i, c := range changes {
		if seen[slotOf(c)] || i > 0 && c.From.State == plan.Serving && needsTuning(c) && c.To.Weight == 0 {
			return i
		}
		seen[slotOf(c)] = true
	}
	return len(changes)
}

func slotOf(c plan.Change) slotID { return slotID{c.Backend, c.Index} }

func (a *applier) apply(ctx context.Context, changes []plan.Change) error {
	if err := a.tune(ctx, changes); err != nil {
		return err
	}
	for _, c := range changes {
		if a.skipped[slotOf(c)] {
			continue
		}
		if err := a.judge(c, a.setState(ctx, c)); err != nil {
			return err
		}
		if !a.skipped[slotOf(c)] {
			a.memory.applied(a.worker, c)
		}
	}
	return nil
}

var errNoEffect = errors.New("the change had no effect")

// judge records err as a refusal and returns nil if it concerns only this change. It returns any other error unchanged.
func (a *applier) judge(c plan.Change, err error) error {
	if !errors.Is(err, errNoEffect) &&
		!hasStatus(err, http.StatusBadRequest, http.StatusNotFound, http.StatusConflict, http.StatusUnprocessableEntity, http.StatusInternalServerError) {
		return err
	}
	a.refuse(c, err)
	return nil
}

func (a *applier) refuse(c plan.Change, reason error) {
	a.skipped[slotOf(c)] = true
	a.refused[c.Backend] = cmp.Or(a.refused[c.Backend], plan.SlotName(c.Index)+": "+reason.Error())
}

func (a *applier) put(ctx context.Context, c plan.Change, server runtimeServer) (runtimeServer, error) {
	put := a.dialect.servers(c.Backend, plan.SlotName(c.Index))
	put.method = http.MethodPut
	return fetch[runtimeServer](ctx, a.api, withJSON(put, server))
}

func (a *applier) setState(ctx context.Context, c plan.Change) error {
	switch c.To.State {
	case plan.Free, plan.Held:
		return a.disable(ctx, c)
	case c.From.State:
		return nil
	case plan.Serving:
		return a.enable(ctx, c, runtimeServer{Health: up, Admin: ready})
	case plan.Drained:
		return a.enable(ctx, c, runtimeServer{Admin: drain})
	}
	// The state is plan.Checking. Health can't be set in maintenance, and a slot that leaves maintenance is up at once. So the
	// slot passes through drain, where it takes no requests.
	return a.enable(ctx, c, runtimeServer{Admin: drain}, runtimeServer{Health: down, Admin: ready})
}

func (a *applier) enable(ctx context.Context, c plan.Change, steps ...runtimeServer) error {
	for _, step := range steps {
		server, err := a.put(ctx, c, step)
		switch {
		case err != nil:
			return err
		case !server.isAt(c.To.Address):
			// A reload has slipped in since the address was set.
			c.From.State = c.To.State
			return cmp.Or(a.disable(context.WithoutCancel(ctx), c), fmt.Errorf("%w than %s", errWrongAddress, c.To.Address))
		case (server.Admin == ready) != (step.Admin == ready):
			return fmt.Errorf("%w: the slot is not in state %s", errNoEffect, step.Admin)
		}
	}
	return nil
}

func (a *applier) disable(ctx context.Context, c plan.Change) error {
	server, err := a.put(ctx, c, runtimeServer{Admin: maint})
	if err != nil {
		return err
	}
	if server.Admin != maint {
		return fmt.Errorf("%w: the slot is not in maintenance", errNoEffect)
	}
	// The API mistakes a drained slot that was stored as disabled for a slot in maintenance, and then skips the PUT. It never
	// skips a runtime action, so send one.
	if c.From.State == plan.Drained || server.Health != down {
		return a.act(ctx, action("SetServerState", c, string(maint)))
	}
	return nil
}
