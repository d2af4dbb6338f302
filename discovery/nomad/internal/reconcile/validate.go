package reconcile

import (
	"context"
	"errors"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// maxChecks bounds the search for the changes that HAProxy refuses. Once it is reached, a group that fails is refused as a
// whole. Its changes are tried again later, when fewer others are pending.
const maxChecks = 48

// verdict says which of a proposal's changes HAProxy accepts, and why it refuses the others.
type verdict struct {
	accepted []*change
	refused  map[*change]error
}

// validate has HAProxy check the proposal, and runs beside the loop. If HAProxy refuses it, validate bisects the changes to
// find those at fault, so that the others can still be loaded. An error means that no change can be loaded: the fault is in the
// operator's file, or the check itself failed.
func (p proposal) validate(ctx context.Context, target *guardedTarget) (verdict, error) {
	whole := target.Check(ctx, p.with(p.changes))
	if !errors.Is(whole, plan.ErrInvalid) {
		return verdict{accepted: p.changes}, whole
	}
	v := verdict{refused: map[*change]error{}}
	var suspects []*change
	for _, c := range p.changes {
		if c.required {
			v.accepted = append(v.accepted, c)
		} else {
			suspects = append(suspects, c)
		}
	}
	if len(suspects) == 0 {
		return verdict{}, whole
	}
	if err := target.Check(ctx, p.with(v.accepted)); err != nil {
		return verdict{}, err
	}

	checks := 0
	var search func(group []*change, refusal error) error
	search = func(group []*change, refusal error) error {
		if len(group) == 1 || checks >= maxChecks {
			for _, c := range group {
				v.refused[c] = refusal
			}
			return nil
		}
		for half := range slices.Chunk(group, (len(group)+1)/2) {
			checks++
			err := target.Check(ctx, p.with(slices.Concat(v.accepted, half)))
			if errors.Is(err, plan.ErrInvalid) {
				err = search(half, err)
			} else if err == nil {
				v.accepted = append(v.accepted, half...)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	err := search(suspects, whole)
	// If a TCP port's backend was refused, the port's frontend passed only because it was left out of the checked config. Drop
	// that change, so that it causes no reload.
	written := p.with(v.accepted).Frontends
	v.accepted = slices.DeleteFunc(v.accepted, func(c *change) bool { return c.frontend != nil && !slices.Contains(written, *c.frontend) })
	return v, err
}
