package probe

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/slots"
)

// verdictTimeout is short, since a frozen node never answers and others wait their turn.
const verdictTimeout = 2 * time.Second

// Checks reads the results of an allocation's checks.
type Checks interface {
	Checks(ctx context.Context, namespace, allocation string) (map[string]client.CheckResult, error)
}

// AskNomad returns nil if Nomad calls every check of an instance passing.
func AskNomad(ctx context.Context, nomad Checks, instance *catalog.Instance) error {
	ctx, cancel := context.WithTimeout(ctx, verdictTimeout)
	defer cancel()
	results, err := nomad.Checks(ctx, instance.Namespace, instance.AllocID)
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
