package dataplane

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// maxActions bounds the bytes in the header X-Runtime-Actions, so that a proxy in front of the API accepts it.
const maxActions = 7000

// needsTuning reports whether a change sets an address, a weight or a check port.
func needsTuning(c plan.Change) bool {
	return c.To.State != plan.Free && (c.From.State == plan.Free || c.From.Weight != c.To.Weight || c.From.CheckPort != c.To.CheckPort)
}

// checkPort is the port that a slot's checks must go to. The API cannot unset
// a check port, so "none" is set as the slot's own port.
func checkPort(slot plan.Slot) uint16 { return cmp.Or(slot.CheckPort, slot.Address.Port()) }

// tune sets the addresses, weights and check ports of the changes.
func (a *applier) tune(ctx context.Context, changes []plan.Change) error {
	var left []plan.Change
	for _, c := range changes {
		if !needsTuning(c) || a.skipped[slotOf(c)] {
			continue
		}
		done, err := a.tuneDirectly(ctx, c)
		if !done && err == nil {
			left = append(left, c)
		}
		if err := a.judge(c, err); err != nil {
			return err
		}
	}
	if len(left) == 0 {
		return nil
	}
	if err := a.tuneByActions(ctx, left); err != nil {
		return err
	}
	return a.verify(ctx, left)
}

// tuneDirectly tries to tune a slot with a runtime PUT, which does not rewrite the configuration file. It reports whether the
// slot then has the wanted address, weight and check port.
func (a *applier) tuneDirectly(ctx context.Context, c plan.Change) (done bool, err error) {
	if a.dialect == v2 {
		return false, nil
	}
	want := runtimeServer{Weight: &c.To.Weight}
	if c.From.State == plan.Free {
		want.Admin, want.Address, want.Port = maint, c.To.Address.Addr().String(), c.To.Address.Port()
	}
	got, err := a.put(ctx, c, want)
	return err == nil && got.isAt(c.To.Address) && got.Weight != nil && *got.Weight == c.To.Weight &&
		got.CheckPort != nil && cmp.Or(*got.CheckPort, got.Port) == checkPort(c.To), err
}

func action(name string, c plan.Change, arguments ...string) string {
	return strings.Join(append([]string{name, c.Backend, plan.SlotName(c.Index)}, arguments...), " ") + ";"
}

func tuningActions(c plan.Change) string {
	actions := ""
	if c.From.State == plan.Free {
		actions = action("SetServerState", c, string(maint)) +
			action("SetServerAddr", c, c.To.Address.Addr().String(), strconv.Itoa(int(c.To.Address.Port())))
	}
	return actions + action("SetServerCheckPort", c, strconv.Itoa(int(checkPort(c.To)))) +
		action("SetServerWeight", c, strconv.Itoa(c.To.Weight))
}

func (a *applier) tuneByActions(ctx context.Context, changes []plan.Change) error {
	for len(changes) > 0 {
		actions, n := "", 0
		for ; n < len(changes) && len(actions) < maxActions; n++ {
			actions += tuningActions(changes[n])
		}
		err := a.act(ctx, actions)
		reply, answered := errors.AsType[*statusError](err)
		switch {
		case err == nil:
			changes = changes[n:]
			continue
		case !answered || errors.Is(err, plan.ErrUnavailable):
			return err
		}
		// The API stops at the first action that fails, and quotes its command.
		failed := slices.IndexFunc(changes[:n], func(c plan.Change) bool {
			return strings.Contains(reply.message, "set server "+c.Backend+"/"+plan.SlotName(c.Index))
		})
		if failed < 0 || reply.status != http.StatusInternalServerError {
			// The API refused the write itself, so all remaining changes here fail. Changes that need no
			// runtime action still go on.
			for _, c := range changes {
				a.refuse(c, err)
			}
			return nil
		}
		a.refuse(changes[failed], err)
		changes = changes[failed+1:]
	}
	return nil
}

// act runs runtime actions. The API accepts them only together with a write of the configuration file, so the file
// is written back unchanged.
func (t *Target) act(ctx context.Context, actions string) error {
	unlock, err := t.lockWriting(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	return retry(ctx, contended, func() error {
		doc, err := t.read(ctx)
		if err != nil {
			return err
		}
		write := push(doc.version, doc.text, skipReload)
		write.actions = strings.TrimSuffix(actions, ";")
		_, err = t.api.do(ctx, write)
		return err
	})
}

var errWrongAddress = fmt.Errorf("%w: the slot is at another address", errNoEffect)

// shortfall returns an error if a backend's statistics do not show a change's address and weight.
func shortfall(c plan.Change, slots []slotStats) error {
	switch {
	case c.Index >= len(slots):
		return fmt.Errorf("%w: the worker has no such server", errNoEffect)
	case slots[c.Index].server().Address != c.To.Address:
		return fmt.Errorf("%w than %s", errWrongAddress, c.To.Address)
	case slots[c.Index].showsWeight() && slots[c.Index].Weight != c.To.Weight:
		return fmt.Errorf("%w: the weight is %d, not %d", errNoEffect, slots[c.Index].Weight, c.To.Weight)
	}
	return nil
}

// readBack reads the changes' backends until they show the new addresses, for a bounded
// time. HAProxy 3 sets an address some time after it answers.
func (a *applier) readBack(ctx context.Context, changes []plan.Change) (backends map[string][]slotStats, err error) {
	only := changes[0].Backend
	if slices.ContainsFunc(changes, func(c plan.Change) bool { return c.Backend != only }) {
		only = ""
	}
	lags := func(c plan.Change) bool {
		return !a.skipped[slotOf(c)] && errors.Is(shortfall(c, backends[c.Backend]), errWrongAddress)
	}
	isLag := func(err error) bool { return errors.Is(err, errWrongAddress) }
	err = retry(ctx, isLag, func() (err error) {
		if backends, err = a.stats(ctx, a.worker, only); err == nil && slices.ContainsFunc(changes, lags) {
			return errWrongAddress
		}
		return err
	})
	if isLag(err) {
		return backends, nil
	}
	return backends, err
}

// verify checks what the actions set, before any slot is enabled.
func (a *applier) verify(ctx context.Context, changes []plan.Change) error {
	backends, err := a.readBack(ctx, changes)
	if err != nil {
		return err
	}
	for _, c := range changes {
		if a.skipped[slotOf(c)] {
			continue
		}
		if err := a.judge(c, shortfall(c, backends[c.Backend])); err != nil {
			return err
		}
	}
	return nil
}
