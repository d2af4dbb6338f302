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

// verdict is what HAProxy made of a proposal.
type verdict struct {
	accepted []*change
	refused  map[*change]error
}

// validate runs beside the loop. It finds the changes that HAProxy refuses by
// halving, so that the others can go on. An error means that no change can:
// the fault is in the operator's file, or validating itself failed.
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
	// A TCP port whose backend was refused passed only by being left out, and is no reason to reload.
	written := p.with(v.accepted).Frontends
	v.accepted = slices.DeleteFunc(v.accepted, func(c *change) bool { return c.frontend != nil && !slices.Contains(written, *c.frontend) })
	return v, err
}
