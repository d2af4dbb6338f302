package probe

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/slots"
)

const (
	// verdictTimeout is short, since a frozen node never answers and others wait their turn.
	verdictTimeout = 2 * time.Second
	// A node that has not answered is left alone for a pause that grows up to maxSilentPause.
	maxSilentPause = 30 * time.Second
)

// Checks reads the results of an allocation's checks.
type Checks interface {
	Checks(ctx context.Context, namespace, allocation string) (map[string]client.CheckResult, error)
}

// Asker asks one cluster for verdicts. Its zero value is ready.
type Asker struct {
	mu sync.Mutex
	// silent holds the nodes that have not answered. Each question that is given up keeps one of the
	// hundred connections that Nomad allows our address, for as long as its node hangs.
	silent map[string]silence
}

type silence struct{ since, askAt time.Time }

// mayAsk lets one question at a time through to a silent node.
func (a *Asker) mayAsk(node string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now()
	s, isSilent := a.silent[node]
	if !isSilent || now.Before(s.askAt) {
		return !isSilent
	}
	a.silent[node] = silence{s.since, now.Add(verdictTimeout + min(now.Sub(s.since), maxSilentPause))}
	return true
}

func (a *Asker) note(node string, answered bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(a.silent, func(_ string, s silence) bool { return now.Sub(s.askAt) > time.Hour })
	if _, isSilent := a.silent[node]; answered {
		delete(a.silent, node)
	} else if !isSilent {
		if a.silent == nil {
			a.silent = map[string]silence{}
		}
		a.silent[node] = silence{now, now.Add(verdictTimeout)}
	}
}

// Ask returns nil if Nomad calls every check of an instance passing.
func (a *Asker) Ask(ctx context.Context, nomad Checks, instance *catalog.Instance) error {
	if !a.mayAsk(instance.NodeID) {
		return fmt.Errorf("%w: its node does not answer", slots.ErrNoVerdict)
	}
	ctx, cancel := context.WithTimeout(ctx, verdictTimeout)
	defer cancel()
	results, err := nomad.Checks(ctx, instance.Namespace, instance.AllocID)
	a.note(instance.NodeID, ctx.Err() == nil)
	switch {
	case errors.Is(err, client.ErrDenied), errors.Is(err, client.ErrNotFound) && instance.Unmatched:
		// Nomad 1.3 has no checks, and no such route.
		return slots.ErrVerdictWithheld
	case err != nil:
		return fmt.Errorf("%w: %w", slots.ErrNoVerdict, err)
	}
	var restartedAt time.Time
	if instance.Allocation != nil {
		_, restartedAt = instance.Allocation.Restarts()
	}
	found, pending := false, false
	for _, id := range slices.Sorted(maps.Keys(results)) {
		result := results[id]
		// A pending result has the service's name as the job spells it.
		if !catalog.CouldExpandTo(result.Service, instance.ServiceName) || result.Task != "" && !strings.Contains(instance.ID, "-"+result.Task+"-") {
			continue
		}
		found = true
		if result.Status == "failure" {
			return fmt.Errorf("Nomad's check %.80q fails: %.200q", result.Check, result.Output) //nolint:staticcheck // Nomad is a name.
		}
		pending = pending || result.Status != "success" || result.Timestamp < restartedAt.Unix()
	}
	if pending || !found && !instance.Unmatched {
		return fmt.Errorf("%w: its first check is still to come", slots.ErrNoVerdict)
	}
	return nil
}
