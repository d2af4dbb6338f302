package dataplane

import (
	"cmp"
	"context"
	"net/http"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// addedServer holds the fields that every version of the API passes on to "add server". Version 2 takes only one option, and
// no version can start a health check.
type addedServer struct {
	Name        string `json:"name"`
	Address     string `json:"address"`
	Port        uint16 `json:"port"`
	Maintenance string `json:"maintenance"`
}

var _ plan.SlotAdder = (*Target)(nil)

// AddSlots implements plan.SlotAdder.
func (t *Target) AddSlots(ctx context.Context, worker plan.Worker, slots []plan.NewSlot) error {
	a, err := t.newApplier(ctx, worker)
	if err != nil {
		return err
	}
	var changes []plan.Change
	for _, slot := range slots {
		c := plan.Change{Backend: slot.Backend.Name, Index: slot.Index, To: slot.Backend.Slots[slot.Index]}
		c.To.State = plan.Held
		if a.refused[c.Backend] != "" {
			// The backend's slots must have no gap.
			continue
		}
		add := a.dialect.servers(c.Backend, "")
		add.method = http.MethodPost
		address := c.To.Address
		_, err := t.api.do(ctx, withJSON(add, addedServer{plan.SlotName(c.Index), address.Addr().String(), address.Port(), "enabled"}))
		if hasStatus(err, http.StatusConflict) {
			// Someone else's reload has loaded the slot from the file, so the caller's view of the worker is out of date.
			err = cmp.Or(t.confirm(ctx, worker), err)
		}
		if err := a.judge(c, err); err != nil {
			return err
		}
		changes = append(changes, c)
	}
	if err := a.tune(ctx, changes); err != nil {
		return err
	}
	return a.result(ctx)
}
