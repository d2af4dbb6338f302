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
	// verdictTimeout is short, since a frozen node never answers, and requests for other verdicts wait behind this one.
	verdictTimeout = 2 * time.Second
	// A node that has not answered is asked again only after a pause, which grows up to maxSilentPause.
	maxSilentPause = 30 * time.Second
)

// Checks reads the results of an allocation's checks.
type Checks interface {
	Checks(ctx context.Context, namespace, allocation string) (map[string]client.CheckResult, error)
}

// Asker asks one Nomad cluster whether instances pass their checks. The zero value is ready for use.
type Asker struct {
	mu sync.Mutex
	// silent holds the nodes that have not answered, so that they are asked less often. Nomad allows our address a hundred
	// connections, and each request that we abandon occupies one for as long as its node hangs.
	silent map[string]silence
}

type silence struct{ since, askAt time.Time }

// mayAsk reports whether a node may be asked now. A silent node gets one request at a time, with growing pauses between them.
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

// Ask returns nil if Nomad reports every check of an instance as passing. An error that wraps slots.ErrNoVerdict or
// slots.ErrVerdictWithheld means that the result is not known. Any other error describes a check that fails.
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
		// Nomad 1.3 has no checks, so it answers this request with "not found".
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
		// A pending result has the service's name as the job spells it, before variables are expanded.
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
