package catalog

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
)

const (
	// hintWait bounds the wait for a server to catch up with an event.
	hintWait = 2 * time.Second
	// newcomerWait bounds how long the read of a service waits for the look-ups of its new allocations. It applies when the
	// read also removes an instance, or when the reads of other services may be waiting behind it.
	newcomerWait = 300 * time.Millisecond
)

// service is the catalog's record of one service.
type service struct {
	// registrations is the result of merged: native, from Nomad's own registry, together with inConsul.
	registrations []client.Registration
	native        []client.Registration
	inConsul      []consulRegistration
	// stranded holds, by id, the registrations that Nomad has dropped but whose tasks may still run. See stranded.go.
	stranded  map[string]strandedRegistration
	published *Service
	// inherited marks a service that had a stored backend at the start, until its first successful read.
	inherited bool
	// awaitsConsul marks a service that had a stored backend at the start, until it is known which of its instances are in
	// Consul.
	awaitsConsul bool
	// readAt is the value of Catalog.clock at the start of the read that gave native.
	readAt uint64
	// reading counts the reads in flight, which keep the record alive.
	reading int
}

func (s *service) hasBackend() bool {
	return s.inherited || s.awaitsConsul || len(s.registrations) > 0 || len(s.stranded) > 0
}

func (c *Catalog) followHint(ctx context.Context, id client.ServiceID, h hint) {
	// Block on the index just below the event's, so that the reply is at least as new as the event.
	err := c.read(ctx, id, client.Blocking{Index: h.index - 1, Wait: hintWait}, h.noticed, nil)
	if err != nil && !errors.Is(err, client.ErrDenied) {
		signal(c.failedRead)
	}
}

// read reads one service from Nomad, and publishes any change. listed, if not nil, is a sweep's list of allocations, which
// saves looking each one up.
func (c *Catalog) read(ctx context.Context, id client.ServiceID, blocking client.Blocking, noticed time.Time, listed *listing) error {
	c.mu.Lock()
	s := c.services[id]
	if s == nil {
		s = &service{}
		c.services[id] = s
	}
	s.reading++
	started := c.tick()
	c.mu.Unlock()

	registrations, index, err := c.config.Nomad.Service(ctx, id, blocking)
	if err == nil && index == 0 {
		err = fmt.Errorf("%w: index 0", client.ErrBadReply)
	}
	var newcomers []*allocation
	if err == nil {
		slices.SortFunc(registrations, byID)
		newcomers = c.resolveNewcomers(ctx, s, registrations, listed)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	s.reading--
	switch {
	case ctx.Err() != nil:
		// Nothing needs to be retried here, since the next session starts with a sweep.
		err = ctx.Err()
	case err == nil:
		if started > s.readAt {
			s.readAt, s.native = started, registrations
			c.store(id, s, noticed)
			delete(c.unread, id)
		}
		c.health.resolved(problemKey{namespace: id.Namespace}, problemKey{id.Namespace, id.Name})
	case !errors.Is(err, client.ErrDenied):
		c.unread[id] = true
		c.health.failed(problemKey{id.Namespace, id.Name}, problem.ServiceUnreadable, "reading the service: "+err.Error())
	case s.hasBackend():
		// A denial is a problem only for a service that has a backend. The stream may also carry events from namespaces that
		// the token was never meant to read.
		c.unread[id] = true
		c.health.failed(problemKey{namespace: id.Namespace}, problem.NamespaceDenied, deniedMessage(id.Namespace, err))
	default:
		delete(c.unread, id)
	}
	for _, a := range newcomers {
		a.reading--
		c.forgetIfDone(a)
	}
	if s.reading == 0 && !s.hasBackend() {
		delete(c.services, id)
	}
	return err
}

func deniedMessage(namespace string, err error) string {
	return fmt.Sprintf("the token lacks capability read-job in namespace %q, or is no longer valid (%v); the backends stay as they are", namespace, err)
}

// resolveNewcomers looks up the allocations of new or changed registrations, since an instance's check must be known before the
// instance is let in. It raises the reading count of each allocation that it returns, and the caller must lower it again.
func (c *Catalog) resolveNewcomers(ctx context.Context, s *service, registrations []client.Registration, listed *listing) (newcomers []*allocation) {
	var stale []*allocation
	c.mu.Lock()
	leavers := len(s.native)
	for i := range registrations {
		r := &registrations[i]
		at, known := slices.BinarySearchFunc(s.native, *r, byID)
		if known {
			leavers--
		}
		if known && s.native[at].ModifyIndex == r.ModifyIndex {
			continue
		}
		a := c.allocationOf(r)
		a.reading++
		newcomers = append(newcomers, a)
		if !known && a.spec != nil && a.currentBlockOf(r) == nil {
			// An update in place may have added its block, with a check or a restriction.
			a.specLags, a.changedAt = true, c.tick()
		}
		if a.stale() {
			stale = append(stale, a)
		}
	}
	c.mu.Unlock()

	if leavers > 0 || listed == nil {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, newcomerWait)
		defer cancel()
	}
	for _, a := range stale {
		c.resolve(ctx, a, listed)
	}
	return newcomers
}

// store updates a service after s.native or s.inConsul has been replaced, and publishes any change. The caller holds mu.
func (c *Catalog) store(id client.ServiceID, s *service, noticed time.Time) {
	registrations := c.merged(s)
	if !s.inherited && slices.EqualFunc(s.registrations, registrations, sameRegistration) {
		if len(s.inConsul) > 0 {
			// A verdict may have changed.
			c.publish(id, noticed)
		} else {
			// The two lists are equal, so share one to save memory.
			s.native = s.registrations
		}
		return
	}
	before := s.registrations
	for i := range before {
		c.unlink(id, &before[i])
	}
	s.registrations, s.inherited = registrations, false
	for i := range registrations {
		a := c.allocationOf(&registrations[i])
		a.services[id] = true
		if a.unseen() || a.specLags {
			c.refreshes.push(a, hint{})
		}
		c.useHosts(id, &registrations[i])
	}
	for _, r := range s.stranded {
		// A registration that was unlinked above may have had the same names.
		c.useHosts(id, r.Registration)
	}
	c.strand(id, s, before)
	for i := range before {
		c.forgetIfDone(c.allocationOf(&before[i]))
	}
	c.publish(id, noticed)
}

func (c *Catalog) unlink(id client.ServiceID, r *client.Registration) {
	delete(c.allocationOf(r).services, id)
	for _, name := range c.hostsOf(r) {
		if h := c.hosts[name]; h != nil {
			delete(h.services, id)
		}
	}
}

// sameRegistration reports whether a registration is unchanged. It compares the content as well as the index, because Nomad
// uses the same indexes again after a snapshot restore.
func sameRegistration(a, b client.Registration) bool {
	return a.ID == b.ID && a.ModifyIndex == b.ModifyIndex && a.Address == b.Address && a.Port == b.Port && slices.Equal(a.Tags, b.Tags)
}

// publish tells the sink of a service if anything about it has changed. The caller holds mu.
func (c *Catalog) publish(id client.ServiceID, noticed time.Time) {
	s := c.services[id]
	if s == nil {
		return
	}
	stranded := c.strandedInstances(id, s)
	next := &Service{ID: id, Incomplete: s.awaitsConsul, Instances: make([]Instance, 0, len(s.registrations)+len(stranded))}
	for i := range s.registrations {
		r := &s.registrations[i]
		if _, isStranded := s.stranded[r.ID]; !isStranded {
			next.Instances = append(next.Instances, c.instanceOf(r))
		}
		c.addAnswers(next, r)
	}
	for _, instance := range stranded {
		next.Instances = append(next.Instances, instance)
		c.addAnswers(next, instance.Registration)
	}
	if next.Incomplete && len(next.Instances) == 0 && s.published == nil {
		// Nothing is known about the service yet, so leave its stored backend as it is.
		return
	}
	if s.published == nil || s.published.Incomplete != next.Incomplete || !slices.Equal(s.published.Instances, next.Instances) || !maps.Equal(s.published.Hosts, next.Hosts) {
		s.published = next
		c.sink.Changed(next, noticed)
	}
}

func (c *Catalog) instanceOf(r *client.Registration) Instance {
	a := c.allocationOf(r)
	instance := Instance{SpecPending: a.unseen(), Registration: r, Allocation: a.info, Ended: a.ended(), Spec: a.blockOf(r), SpecInDoubt: a.specInDoubt()}
	if instance.Spec == nil && a.specLags {
		instance.SpecPending, instance.SpecInDoubt = true, true
	}
	instance.Consul, instance.Lookalike = a.verdicts[r.ID], a.spec.lookalike(r, instance.Spec)
	instance.Unmatched = instance.Spec == nil && len(a.spec) > 0 && !a.specLags
	var literal bool
	if instance.IP, literal = parseIP(r.Address); !literal && c.hosts[r.Address] != nil {
		instance.IP, instance.LookupFailure = c.hosts[r.Address].answer()
	}
	return instance
}
