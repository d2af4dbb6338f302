package certs

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/net/publicsuffix"

	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

// Let's Encrypt allows an account 300 orders in 3 hours, and a registered domain 50 new certificates in a week.
const (
	ordersPerNamespace, orderWindow = 50, 3 * time.Hour
	repeatsPerNamespace             = 25
	hostsPerDomain, domainWindow    = 40, 7 * 24 * time.Hour
)

// quota bounds the orders, or the certificates, in a window of time.
type quota struct {
	subject, refusal string
	most             int
	window           time.Duration
	// countsCertificates means that a failed order does not count.
	countsCertificates bool
}

// quotas returns the quotas that an order counts against. A renewal has none, so that a namespace's failing hosts can't make
// its working ones expire. For the same reason there are separate quotas for first tries, for repeats, and for hosts that have
// become reachable. An order that the operator has asked for has no quota either.
func (o order) quotas(r record) []quota {
	if o.isRenewal() || r.Prompt == promptedByOperator {
		return nil
	}
	namespace := o.host.Namespace
	orders := quota{subject: namespace, most: ordersPerNamespace, window: orderWindow}
	what := "orders"
	switch {
	case r.Prompt == promptedByProbe:
		orders.subject, what = namespace+" reached", "orders for hosts that have become reachable"
	case r.Failures > 0:
		orders.subject, orders.most, what = namespace+" repeats", repeatsPerNamespace, "orders for hosts that had failed"
	}
	orders.refusal = fmt.Sprintf("namespace %s has made %d %s in 3 hours", namespace, orders.most, what)

	domain, err := publicsuffix.EffectiveTLDPlusOne(o.host.Name)
	if err != nil || !o.limitsDomains {
		return []quota{orders}
	}
	return []quota{orders, {
		subject: namespace + "/" + domain, most: hostsPerDomain, window: domainWindow, countsCertificates: true,
		refusal: fmt.Sprintf("namespace %s has got certificates for %d hosts under %s in a week: a wildcard needs only one", namespace, hostsPerDomain, domain),
	}}
}

func (q quota) key() string { return "orders-" + convention.Digest(q.subject) }

// take counts an order against the quota, and returns the zero time. If the quota is full, it counts nothing, and returns the
// time at which to try again.
func (q quota) take(ctx context.Context, store store, now time.Time) (notBefore time.Time, err error) {
	_, err = store.update(ctx, q.key(), func(r *record) bool {
		r.Orders = slices.DeleteFunc(r.Orders, func(at time.Time) bool { return now.Sub(at) > q.window })
		notBefore = time.Time{}
		if len(r.Orders) < q.most {
			r.Orders = append(r.Orders, now)
			return true
		}
		notBefore = r.Orders[0].Add(q.window)
		// An order that is still under way may fail, and give its room back.
		if soon := now.Add(time.Minute); now.Sub(r.Orders[len(r.Orders)-1]) < orderLimit && soon.Before(notBefore) {
			notBefore = soon
		}
		return false
	})
	return notBefore, err
}

// giveBack undoes take. If the store can't be reached, the order stays counted.
func (q quota) giveBack(ctx context.Context, store store, takenAt time.Time) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
	defer cancel()
	_, _ = store.update(ctx, q.key(), func(r *record) bool {
		at := slices.IndexFunc(r.Orders, takenAt.Equal)
		if at >= 0 {
			r.Orders = slices.Delete(r.Orders, at, at+1)
		}
		return at >= 0
	})
}
