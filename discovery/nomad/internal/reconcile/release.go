package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// ErrNotHeld means that no backend holds the host or path, or that a backend with instances still asks for it.
var ErrNotHeld = errors.New("it can't be released")

// Release makes backends give up their claims to a host, or to one path of it. It returns ErrNotHeld, and changes nothing, if
// no backend has such a claim or if a backend with instances still asks for the route.
func (l *Loop) Release(ctx context.Context, host, path string, wholeHost bool) error {
	refusal, err := ask(ctx, l.mailbox, func() error { return l.release(host, path, wholeHost, time.Now()) })
	return cmp.Or(err, refusal)
}

func (l *Loop) release(host, path string, wholeHost bool, now time.Time) error {
	isReleased := func(key route.Key) bool { return key.Host == host && (wholeHost || key.Path == path) }
	ruleIsReleased := func(rule route.Rule) bool { return isReleased(rule.Key) }
	backends := map[string]bool{}
	for _, held := range l.routes.table.OfHost(host) {
		if isReleased(held.Key) {
			backends[held.Backend] = true
		}
	}
	if len(backends) == 0 {
		return fmt.Errorf("%w: nothing holds %s%s", ErrNotHeld, host, path)
	}
	var holders []*entry
	for e := range l.registry.entries() {
		if !backends[e.name()] {
			continue
		}
		if len(e.wanted().Members) > 0 && slices.ContainsFunc(e.wanted().Routes, ruleIsReleased) {
			return fmt.Errorf("%w: %s has instances and asks for it; stop its job, or assign the host under domains", ErrNotHeld, e.service.key)
		}
		holders = append(holders, e)
	}
	for _, e := range holders {
		wanted := *e.wanted()
		wanted.Routes = slices.DeleteFunc(slices.Clone(wanted.Routes), ruleIsReleased)
		l.registry.want(e.service, &wanted, time.Time{}, now)
		l.journal.changed(e, e.name(), "the operator released "+host+path)
	}
	l.routes.forget(isReleased, now)
	return nil
}
