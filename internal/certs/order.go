package certs

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

const (
	// lease is how long a replica's claim to an order lasts unless it is renewed. A replica that dies during an order holds up
	// the others for that long.
	lease = 15 * time.Second
	// orderLimit bounds one order. It is long enough for a DNS record to reach the name servers.
	orderLimit = 15 * time.Minute
	// storeTimeout bounds a write that must be made even at shutdown.
	storeTimeout = 3 * time.Second
	// maxErrorLength bounds a stored error. It leaves room for the long link that Let's Encrypt sends to unpause an account.
	maxErrorLength = 4000
)

// backOff returns the wait after that many failures in a row. It allows at most five tries in the first hour, which is as many
// failed validations as Let's Encrypt allows a host.
func backOff(failures int) time.Duration {
	steps := []time.Duration{15 * time.Second, 2 * time.Minute, 10 * time.Minute, 30 * time.Minute, time.Hour, 3 * time.Hour}
	return steps[min(failures, len(steps))-1]
}

func hostKey(host string) string { return "host-" + convention.Digest(host) }

// order is one attempt at a host's certificate.
type order struct {
	host Host
	// current is the certificate that is due, or nil.
	current *certificate
	acme    ACME
	store   store
	// limitsDomains means that the CA counts the certificates of each registered domain.
	limitsDomains bool
	obtain        func(context.Context, Request) (string, error)
	// keep is called with the host's record once the lease has been asked for, and again with the order's result.
	keep func(key string, r record)
}

// isRenewal reports whether the current certificate is for exactly this one name, so that the CA sees the order as a renewal. A
// certificate from Traefik may have further names.
func (o order) isRenewal() bool {
	return o.current != nil && slices.Equal(o.current.hosts(), []string{o.host.Name})
}

// run takes the host's lease, orders the certificate and stores the result. It orders nothing if the store has a newer
// certificate, another replica holds the lease, or the host is in its back-off. It returns only errors of the store: a failed
// order goes into the host's record.
func (o order) run(ctx context.Context) error {
	key, holder := hostKey(o.host.Name), rand.Text()
	r, err := o.store.update(ctx, key, func(r *record) bool {
		now, stored := time.Now(), r.certificate()
		if stored != nil && stored.isNewerThan(o.current) || now.Before(r.Until) {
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
	result, err := o.try(ctx, r)
	if err != nil {
		return err
	}
	finish := func(r *record) bool {
		if result.pem == "" && r.Holder != holder {
			return false
		}
		o.note(r, result)
		return true
	}
	// This replica keeps the result first, in case the shared store can't be reached.
	finish(&r)
	o.keep(key, r)
	for {
		attempt, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
		_, err := o.store.update(attempt, key, finish)
		if cancel(); err == nil || result.pem == "" || ctx.Err() != nil {
			return err
		}
		sleep(ctx, time.Second)
	}
}

// outcome is the result of one try. It has either a pem or a failure.
type outcome struct {
	at      time.Time
	pem     string
	byDNS   bool
	failure *Failure
	// wasHeldBack means that one of our quotas had no room, and wasStopped that the daemon is ending.
	wasHeldBack, wasStopped bool
}

// try orders the certificate if each quota has room. After a failure it gives that room back, except where the CA counts the
// failed order too. It returns only errors of the store.
func (o order) try(ctx context.Context, r record) (result outcome, err error) {
	began := time.Now()
	var taken []quota
	defer func() {
		result.at = time.Now()
		wasPlaced := result.failure != nil && result.failure.WasPlaced
		for _, q := range taken {
			if result.pem == "" && (q.countsCertificates || !wasPlaced) {
				q.giveBack(ctx, o.store, began)
			}
		}
	}()
	for _, q := range o.quotas(r) {
		notBefore, err := q.take(ctx, o.store, began)
		if err != nil {
			return result, err
		}
		if !notBefore.IsZero() {
			return outcome{failure: &Failure{Cause: errors.New(q.refusal), RetryAfter: notBefore}, wasHeldBack: true}, nil
		}
		taken = append(taken, q)
	}
	request := Request{Host: o.host.Name, ByDNS: o.acme.challengeFor(o.host, r) == dnsChallenge}
	if o.current != nil {
		request.Replaces = o.current.leaf
	}
	pem, failure := o.obtainHolding(ctx, request, r.Holder)
	result = outcome{pem: pem, byDNS: request.ByDNS, wasStopped: ctx.Err() != nil}
	if failure != nil {
		result.failure = &Failure{}
		if told, isTold := errors.AsType[*Failure](failure); isTold {
			*result.failure = *told
		}
		result.failure.Cause = failure
	}
	return result, nil
}

// challengeFor picks a single challenge for a try, since each failed challenge counts against the host at the CA. Where both
// kinds can be used, the record decides: they alternate after failures, and a renewal starts with the kind that last worked.
func (a ACME) challengeFor(host Host, r record) challenge {
	switch {
	case !a.HasDNS():
		return httpChallenge
	case host.Private || host.IsWildcard():
		return dnsChallenge
	case r.Challenge != "":
		return r.Challenge
	case a.DNSProvider != "":
		return dnsChallenge
	}
	return httpChallenge
}

// note writes an outcome into the host's record.
func (o order) note(r *record, result outcome) {
	used, other := httpChallenge, dnsChallenge
	if result.byDNS {
		used, other = other, used
	}
	failure := result.failure
	switch {
	case failure == nil:
		*r = o.issuedRecord(*r, result)
		r.Challenge = used
	case result.wasStopped:
		r.Holder, r.Until = "", time.Time{}
	case result.wasHeldBack:
		r.Holder, r.Until, r.LastError = "", failure.RetryAfter, failure.Error()
	default:
		r.Failures++
		r.Holder, r.Prompt, r.LastError = "", "", fmt.Sprintf("%.*s", maxErrorLength, failure)
		r.Until = result.at.Add(o.waitAfter(r.Failures, result.at))
		r.Unreached = r.Unreached || failure.WasNotReached
		if failure.RetryAfter.After(result.at) {
			r.Until, r.ProbeAfter = latest(r.Until, failure.RetryAfter), latest(r.ProbeAfter, failure.RetryAfter)
		} else if failure.WasPlaced || result.byDNS {
			r.Challenge = other
		}
	}
}

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

// waitAfter returns the back-off after a failure. The wait is capped for a certificate with a short life, so that about eight
// tries fit in before it expires.
func (o order) waitAfter(failures int, now time.Time) time.Duration {
	if o.current == nil || o.current.expired(now) {
		return backOff(failures)
	}
	return min(backOff(failures), max(o.current.lifetime()/24, backOff(1)))
}

func (o order) issuedRecord(before record, result outcome) record {
	r := record{Host: o.host.Name, PEM: result.pem, ObtainedAt: result.at}
	if o.current == nil {
		return r
	}
	// The new certificate must count as newer than the current one, even if the replicas' clocks differ.
	r.ObtainedAt = latest(result.at, o.current.obtainedAt.Add(time.Second))
	r.Inherited = o.current.inherited
	// A CA that wants each new certificate replaced at once must not make us order without end.
	if !before.Replace && result.at.Sub(o.current.obtainedAt) < o.current.lifetime()/10 {
		r.EarlyRenewals = before.EarlyRenewals + 1
		r.Until = result.at.Add(backOff(r.EarlyRenewals))
	}
	return r
}

// obtainHolding orders the certificate, and keeps renewing the lease meanwhile. It gives up if another replica has taken the
// lease.
func (o order) obtainHolding(ctx context.Context, request Request, holder string) (string, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, orderLimit, errors.New("the order took too long"))
	done := make(chan struct{})
	defer func() { cancel(); <-done }()
	go func() {
		defer close(done)
		for sleep(ctx, lease/3); ctx.Err() == nil; sleep(ctx, lease/3) {
			r, err := o.store.update(ctx, hostKey(o.host.Name), func(r *record) bool {
				r.Until = time.Now().Add(lease)
				return r.Holder == holder
			})
			if err == nil && r.Holder != holder {
				cancel()
			}
		}
	}()
	return o.obtain(ctx, request)
}
