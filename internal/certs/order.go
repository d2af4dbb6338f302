package certs

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"golang.org/x/net/publicsuffix"

	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

// Let's Encrypt allows an account 300 orders in 3 hours, a registered domain 50 new certificates in a week, and a host
// 5 failed validations in an hour.
const (
	ordersPerNamespace, orderWindow = 50, 3 * time.Hour
	hostsPerDomain, domainWindow    = 40, 7 * 24 * time.Hour
	// lease is how long a replica that dies in mid-order holds up the others.
	lease = 15 * time.Second
	// orderLimit leaves a DNS hook its time.
	orderLimit = 15 * time.Minute
)

// backOff makes at most five tries in the first hour.
func backOff(failures int) time.Duration {
	steps := []time.Duration{15 * time.Second, 2 * time.Minute, 10 * time.Minute, 30 * time.Minute, time.Hour, 3 * time.Hour}
	return steps[min(failures, len(steps))-1]
}

const accountKey = "account"

func hostKey(host string) string { return "host-" + convention.Digest(host) }

// isDue reports whether a certificate is missing or in the last third of its life.
func isDue(c *certificate, now time.Time) bool { return c == nil || now.After(c.lastPart(3)) }

// order is one attempt at a host's certificate.
type order struct {
	host  Host
	store store
	// limitsDomains means that the CA counts the certificates of each registered domain.
	limitsDomains bool
	obtain        func(context.Context, Host) (string, error)
	// keep is told each record that is read or written.
	keep func(key string, r record)
}

// run does nothing if another replica has the certificate or is at it. Its error is the store's.
func (o order) run(ctx context.Context) error {
	key, holder := hostKey(o.host.Name), rand.Text()
	r, err := o.store.update(ctx, key, func(r *record) bool {
		now := time.Now()
		if current, _ := parse([]byte(r.PEM)); !isDue(current, now) || now.Before(r.Until) {
			return false
		}
		r.Host, r.Holder, r.Until = o.host.Name, holder, now.Add(lease)
		return true
	})
	if err != nil {
		return err
	}
	if o.keep(key, r); r.Holder != holder {
		return nil
	}
	var notBefore time.Time
	var failure error
	for _, q := range o.quotas(r) {
		if notBefore, err = q.take(ctx, o.store); err != nil {
			return err
		} else if !notBefore.IsZero() {
			failure = errors.New(q.refusal)
			break
		}
	}
	var issued string
	if notBefore.IsZero() {
		issued, failure = o.obtainHolding(ctx, key, holder)
	}
	if dial, isNetwork := errors.AsType[*net.OpError](failure); isNetwork && dial.Op == "dial" && r.PEM == "" {
		// The CA has not heard of this order. If the store is away too, it stays counted.
		_ = namespaceQuota(o.host.Namespace).giveBack(ctx, o.store)
	}
	stopped := ctx.Err() != nil
	finish := func(r *record) bool {
		switch {
		case failure == nil:
			*r = record{Host: o.host.Name, PEM: issued}
		case r.Holder != holder:
			return false
		case stopped:
			r.Holder, r.Until = "", time.Time{}
		case !notBefore.IsZero():
			r.Holder, r.Until, r.LastError = "", notBefore, failure.Error()
		default:
			r.Failures++
			r.Holder, r.Until, r.LastError = "", time.Now().Add(backOff(r.Failures)), fmt.Sprintf("%.500s", failure)
		}
		return true
	}
	// The result is kept here first, in case the shared store is away.
	finish(&r)
	o.keep(key, r)
	for {
		attempt, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
		_, err := o.store.update(attempt, key, finish)
		if cancel(); err == nil || failure != nil || ctx.Err() != nil {
			return err
		}
		sleep(ctx, time.Second)
	}
}

// quota bounds the orders in a window of time.
type quota struct {
	subject, refusal string
	most             int
	window           time.Duration
}

// quotas gives those that the order counts against. A renewal has none, so that a namespace's bad hosts can't make its good ones expire.
func (o order) quotas(r record) []quota {
	if r.PEM != "" {
		return nil
	}
	namespace := o.host.Namespace
	all := []quota{namespaceQuota(namespace)}
	if domain, err := publicsuffix.EffectiveTLDPlusOne(o.host.Name); err == nil && o.limitsDomains && r.Failures == 0 {
		refusal := fmt.Sprintf("namespace %s has ordered %d hosts under %s in a week: a wildcard needs only one", namespace, hostsPerDomain, domain)
		all = slices.Insert(all, 0, quota{namespace + "/" + domain, refusal, hostsPerDomain, domainWindow})
	}
	return all
}

func namespaceQuota(namespace string) quota {
	return quota{namespace, fmt.Sprintf("namespace %s has made %d orders in 3 hours", namespace, ordersPerNamespace), ordersPerNamespace, orderWindow}
}

func (q quota) key() string { return "orders-" + convention.Digest(q.subject) }

func (q quota) giveBack(ctx context.Context, store store) error {
	_, err := store.update(ctx, q.key(), func(r *record) bool {
		r.Orders = r.Orders[:max(0, len(r.Orders)-1)]
		return true
	})
	return err
}

// take counts an order, or says when there is room for one.
func (q quota) take(ctx context.Context, store store) (notBefore time.Time, err error) {
	_, err = store.update(ctx, q.key(), func(r *record) bool {
		r.Orders = slices.DeleteFunc(r.Orders, func(at time.Time) bool { return time.Since(at) > q.window })
		if notBefore = (time.Time{}); len(r.Orders) >= q.most {
			notBefore = r.Orders[0].Add(q.window)
			return false
		}
		r.Orders = append(r.Orders, time.Now())
		return true
	})
	return notBefore, err
}

// obtainHolding renews the lease while it orders, and gives up if another replica has taken it.
func (o order) obtainHolding(ctx context.Context, key, holder string) (string, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, orderLimit, errors.New("the order took too long"))
	done := make(chan struct{})
	defer func() { cancel(); <-done }()
	go func() {
		defer close(done)
		for sleep(ctx, lease/3); ctx.Err() == nil; sleep(ctx, lease/3) {
			r, err := o.store.update(ctx, key, func(r *record) bool {
				r.Until = time.Now().Add(lease)
				return r.Holder == holder
			})
			if err == nil && r.Holder != holder {
				cancel()
			}
		}
	}()
	return o.obtain(ctx, o.host)
}
