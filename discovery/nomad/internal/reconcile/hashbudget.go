package reconcile

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/policy"
)

// HAProxy hashes every password of every userlist at each reload. So that one namespace can't make all reloads slow, the logins
// in its tags share a budget, policy.MaxNamespaceHashTime. If a backend's logins don't fit, the routes that use them are
// closed. Logins that were admitted earlier take precedence over new ones.

// jobLogin is the userlist of a basic-auth middleware that a job defines in its tags.
type jobLogin struct {
	middleware, userlist string
	loadTime             time.Duration
}

// jobLoginsOf returns the userlists that jobs define in some lists of policies, without duplicates.
func jobLoginsOf(lists []*policy.List) (logins []jobLogin) {
	for _, list := range lists {
		for _, m := range list.Middlewares {
			auth, has := policy.Find[policy.BasicAuth](m)
			if !has || m.Operator {
				continue
			}
			users := auth.Userlist()
			if !slices.ContainsFunc(logins, func(known jobLogin) bool { return known.userlist == users.Name }) {
				logins = append(logins, jobLogin{m.Name, users.Name, users.LoadTime()})
			}
		}
	}
	return logins
}

func hasJobLogin(list *policy.List) bool { return len(jobLoginsOf([]*policy.List{list})) > 0 }

type namespacedUserlist struct{ namespace, userlist string }

// hashBudget decides which backends may have their logins.
type hashBudget struct {
	// claimants are the entries whose tags define logins.
	claimants map[*entry]bool
	admitted  map[namespacedUserlist]bool
	stale     bool
}

// note is called when an entry's logins or members have changed. It updates claimants, and marks the budget as stale if the
// entry has or had logins.
func (b *hashBudget) note(e *entry) {
	claims := len(e.routes.logins) > 0 && !e.removed
	b.stale = b.stale || claims || b.claimants[e]
	if claims {
		b.claimants[e] = true
	} else {
		delete(b.claimants, e)
	}
}

// share divides each namespace's budget among the claimants. It sets overBudget in each, and returns the entries in which that
// flag changed.
func (b *hashBudget) share() (changed []*entry) {
	claimants := slices.SortedFunc(maps.Keys(b.claimants), func(x, y *entry) int {
		return cmp.Or(cmp.Compare(b.rank(x), b.rank(y)), cmp.Compare(x.wanted().Since, y.wanted().Since), cmp.Compare(x.name(), y.name()))
	})
	b.admitted, b.stale = map[namespacedUserlist]bool{}, false
	spent := map[string]time.Duration{}
	for _, e := range claimants {
		namespace, cost := e.service.key.Namespace, b.costOf(e)
		fits := spent[namespace]+cost <= policy.MaxNamespaceHashTime
		if fits {
			spent[namespace] += cost
			for _, login := range e.routes.logins {
				b.admitted[namespacedUserlist{namespace, login.userlist}] = true
			}
		}
		if e.routes.overBudget == fits {
			e.routes.overBudget = !fits
			changed = append(changed, e)
		}
	}
	return changed
}

// rank puts first the backends whose logins were let in the last time, and last those without an instance.
func (b *hashBudget) rank(e *entry) int {
	switch {
	case len(e.wanted().Members) == 0:
		return 2
	case b.costOf(e) > 0:
		return 1
	}
	return 0
}

// costOf returns the time that HAProxy needs to hash those of an entry's userlists that have not been admitted yet. During a
// rollout that changes its users, a middleware has two userlists. So if it has several, the cheapest is not counted.
func (b *hashBudget) costOf(e *entry) (cost time.Duration) {
	byMiddleware := map[string][]time.Duration{}
	for _, login := range e.routes.logins {
		if !b.admitted[namespacedUserlist{e.service.key.Namespace, login.userlist}] {
			byMiddleware[login.middleware] = append(byMiddleware[login.middleware], login.loadTime)
			cost += login.loadTime
		}
	}
	for _, loadTimes := range byMiddleware {
		if len(loadTimes) > 1 {
			cost -= slices.Min(loadTimes)
		}
	}
	return cost
}
