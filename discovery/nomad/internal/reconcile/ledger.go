package reconcile

import (
	"cmp"
	"iter"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/slots"
)

// SpareBudget bounds the free slots, each of which costs HAProxy about 5 KB.
type SpareBudget struct{ Overall, PerNamespace int }

// The default budget gives about 330 services in one namespace all of their 10 slots.
const (
	DefaultSpareSlots             = 5000
	DefaultSpareSlotsPerNamespace = 3000
)

// ledger adds up the spare slots and file descriptors that the backends use, and works out how many each backend may have.
type ledger struct {
	budget  SpareBudget
	usage   map[*entry]slots.Usage
	total   slots.Usage
	spareIn map[string]int
	// reserved counts the additional file descriptors that the reload under way will need.
	reserved int
}

func newLedger(budget SpareBudget) *ledger {
	budget = SpareBudget{cmp.Or(budget.Overall, DefaultSpareSlots), cmp.Or(budget.PerNamespace, DefaultSpareSlotsPerNamespace)}
	return &ledger{budget: budget, usage: map[*entry]slots.Usage{}, spareIn: map[string]int{}}
}

// note updates the totals with an entry's present usage.
func (l *ledger) note(e *entry) {
	before, now, namespace := l.usage[e], e.pool.Usage(), e.service.key.Namespace
	l.total.Checks += now.Checks - before.Checks
	l.total.Spare += now.Spare - before.Spare
	l.spareIn[namespace] += now.Spare - before.Spare
	l.usage[e] = now
	if l.spareIn[namespace] == 0 {
		delete(l.spareIn, namespace)
	}
	if now == (slots.Usage{}) {
		delete(l.usage, e)
	}
}

// allowance returns the most that an entry may use: its present usage, plus what is left of the budget and of checkLimit. A nil
// checkLimit means that checked slots are unlimited.
func (l *ledger) allowance(e *entry, checkLimit *int) slots.Usage {
	allowed := l.usage[e]
	allowed.Spare += max(0, min(l.budget.Overall-l.total.Spare, l.budget.PerNamespace-l.spareIn[e.service.key.Namespace]))
	if checkLimit == nil {
		allowed.Checks = slots.Unlimited().Checks
	} else {
		allowed.Checks += max(0, *checkLimit-l.total.Checks-l.reserved)
	}
	return allowed
}

// checksWithin returns how many checked slots e may have, if room is the limit for all backends together.
func (l *ledger) checksWithin(e *entry, room int) int {
	return l.usage[e].Checks + max(0, room-l.total.Checks)
}

// A backend that asks for at most modestSpare spare slots gets them before the backends that ask for more.
const modestSpare = 20

// allot divides the budget anew for a reload, and returns the shape for each entry that passes mayReshape. The other entries
// keep their spare slots, which count against the budget.
func (l *ledger) allot(entries iter.Seq[*entry], mayReshape func(*entry) bool, checkLimit *int) map[*entry]slots.Shape {
	type claim struct {
		*entry
		rank int
		name string
	}
	var claims []claim
	spare, needed := newPurse(l.budget), 0
	for e := range entries {
		w := e.wanted()
		needed += len(w.Members)
		c := claim{entry: e, name: e.name()}
		switch {
		case !mayReshape(e):
			spare.spend(e, e.pool.Usage().Spare)
			continue
		case len(w.Members) == 0:
			c.rank = 2
		case w.Growth.Fit(len(w.Members))-len(w.Members) > modestSpare:
			c.rank = 1
		}
		claims = append(claims, c)
	}
	slices.SortFunc(claims, func(a, b claim) int {
		return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.wanted().Since, b.wanted().Since), cmp.Compare(a.name, b.name))
	})
	// In some backends even a free slot reserves a file descriptor. Those slots may use half of the descriptors that no instance
	// needs, and a quarter in any one namespace.
	checked := newPurse(l.budget)
	if checkLimit != nil {
		left := max(0, *checkLimit-needed)
		checked = newPurse(SpareBudget{left / 2, left / 4})
	}
	shapes := make(map[*entry]slots.Shape, len(claims))
	for _, c := range claims {
		shape := c.pool.Ideal(spare.left(c.entry))
		if shape.Usage().Checks > shape.Used {
			shape = c.pool.Ideal(min(spare.left(c.entry), checked.left(c.entry)))
			checked.spend(c.entry, shape.Usage().Spare)
		}
		spare.spend(c.entry, shape.Usage().Spare)
		shapes[c.entry] = shape
	}
	return shapes
}

// purse is a budget that is being spent.
type purse struct {
	SpareBudget
	spentIn map[string]int
}

func newPurse(budget SpareBudget) *purse { return &purse{budget, map[string]int{}} }

func (p *purse) left(e *entry) int {
	return max(0, min(p.Overall, p.PerNamespace-p.spentIn[e.service.key.Namespace]))
}

func (p *purse) spend(e *entry, count int) {
	p.Overall -= count
	p.spentIn[e.service.key.Namespace] += count
}
