package traefik

import (
	"cmp"
	"reflect"
	"slices"
)

// Middlewares holds middlewares by name. The name of a TCP middleware ends in " (TCP)".
type Middlewares map[string]Middleware

// Definitions are the middlewares in the tags of one version of a job.
type Definitions struct {
	Job string
	// Revision is higher for a newer version.
	Revision uint64
	Middlewares
}

// Share returns the middlewares that a namespace's services can borrow from each other.
//
// During a rollout a job may define a middleware in two ways, and its newest version wins. Where different jobs disagree, the
// newest definition wins only if none of them may decide who gets in. Otherwise the middleware gets a Fault.
func Share(all []Definitions) Middlewares {
	type nameInJob struct{ name, job string }
	all = slices.SortedStableFunc(slices.Values(all), func(a, b Definitions) int {
		return cmp.Or(cmp.Compare(b.Revision, a.Revision), cmp.Compare(a.Job, b.Job))
	})
	shared, newest, sharedRevision := Middlewares{}, map[nameInJob]uint64{}, map[string]uint64{}
	for _, d := range all {
		for name, m := range d.Middlewares {
			if newest[nameInJob{name, d.Job}] > d.Revision {
				continue
			}
			newest[nameInJob{name, d.Job}] = d.Revision
			switch known, exists := shared[name]; {
			case !exists:
				shared[name], sharedRevision[name] = m, d.Revision
			case reflect.DeepEqual(known, m):
			case sharedRevision[name] == d.Revision || known.mayKeepOut() || m.mayKeepOut():
				shared[name] = Middleware{Fault: "the namespace's services define it in different ways"}
			}
		}
	}
	return shared
}

func (m Middleware) mayKeepOut() bool { return m.Fault != "" || m.Chain != nil || isGuard(m.Policy) }
