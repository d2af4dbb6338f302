package catalog

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/internal/consul"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// A registration in Consul is accepted only if Nomad confirms it: its allocation must be live, and that allocation's job must
// have a matching service block.

// consulName is what is known of one name in Consul, which the jobs of several namespaces may share.
type consulName struct {
	isListed bool
	tags     []string
	// registrations are the accepted registrations, sorted by id.
	registrations []consulRegistration
	leftOut       []models.LeftOut
	// held lists the allocations whose registrations were not accepted. It keeps their records alive, so that each read need
	// not ask Nomad about them again.
	held []*allocation
	// isInDoubt means that the last read has left some registration undecided.
	isInDoubt bool
	// isEmpty means that the last read showed no instance. A name in Consul's list always has instances, so the token may lack
	// the right to read their nodes.
	isEmpty bool
}

// mayChangeUnnoticed reports whether another read of the name may give a different result, even if Consul's index has not
// moved.
func (n *consulName) mayChangeUnnoticed() bool {
	isUnsettled := func(r consulRegistration) bool { return r.isHidden() || r.verdict.IsPending }
	return n.isInDoubt || n.isEmpty || slices.ContainsFunc(n.registrations, isUnsettled)
}

type consulRegistration struct {
	client.Registration
	// node is the name that Consul has for the registration's node.
	node    string
	verdict ConsulVerdict
	// seenAt is when the registration was first read. hiddenAt is when Consul stopped showing it although it should still
	// exist, and is zero while Consul shows it.
	seenAt, hiddenAt time.Time
}

func (r consulRegistration) isHidden() bool { return !r.hiddenAt.IsZero() }

// readableName matches every service name that Nomad can register. Other names are not read, since they may not be safe in a
// URL's path.
var readableName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]*$`)

// readName reads one service name from Consul, and updates the service of that name in each namespace. It returns only Consul's
// errors, or that of ctx. If Nomad can't be asked, the registrations concerned stay undecided.
func (w *consulWatch) readName(ctx context.Context, name string, noticed time.Time) (err error) {
	w.mu.Lock()
	n, listed := w.names[name], w.firstListing
	w.mu.Unlock()
	if n == nil {
		return nil
	}
	var instances []consul.Instance
	if readableName.MatchString(name) {
		if instances, err = w.config.Consul.Instances(ctx, name); err != nil {
			return err
		}
	}
	// This needs no lock, since only readName changes n.registrations, and a name is never read twice at once.
	before := n.registrations
	claims := w.claimsOf(ctx, distinct(instances))
	allocations := w.lookAtAllocations(ctx, claims, before, listed)
	hidden, err := w.hiddenAmong(ctx, before, instances)

	w.mu.Lock()
	defer w.mu.Unlock()
	if err = cmp.Or(ctx.Err(), err); err == nil {
		w.takeClaims(name, claims, hidden, noticed)
	}
	for _, a := range allocations {
		a.reading--
		w.forgetIfDone(a)
	}
	return err
}

// distinct sorts instances by id, and keeps one instance for each id.
// It prefers an instance that is not barred, because a renamed node leaves copies of its registrations under its old name,
// which counts as a failed node. After that it prefers the oldest, so that a later copy can't displace the original.
func distinct(instances []consul.Instance) []consul.Instance {
	isBarred := func(i consul.Instance) bool { return verdictOf(i, false, 0).Barred != "" }
	slices.SortFunc(instances, func(a, b consul.Instance) int {
		switch {
		case a.Service.ID != b.Service.ID:
			return cmp.Compare(a.Service.ID, b.Service.ID)
		case isBarred(a) == isBarred(b):
			return cmp.Compare(a.Service.CreateIndex, b.Service.CreateIndex)
		case isBarred(a):
			return 1
		}
		return -1
	})
	return slices.CompactFunc(slices.Clone(instances), func(a, b consul.Instance) bool { return a.Service.ID == b.Service.ID })
}

// claim is a registration in Consul that has not been judged yet.
type claim struct {
	client.Registration
	instance consul.Instance
	// refusal, if set, says why the registration is not accepted. isUndecided means that Nomad could not be asked about its
	// allocation or node.
	refusal     string
	isUndecided bool
}

func (c *claim) service() client.ServiceID {
	return client.ServiceID{Namespace: c.Namespace, Name: c.ServiceName}
}

func (c *claim) hasOwner() bool { return c.refusal == "" && !c.isUndecided }

func (w *consulWatch) claimsOf(ctx context.Context, instances []consul.Instance) []claim {
	claims := make([]claim, len(instances))
	for i, instance := range instances {
		c, service := &claims[i], instance.Service
		c.instance, c.Registration = instance, client.Registration{
			ID: service.ID, ServiceName: service.Name, AllocID: instance.Allocation(), Tags: service.Tags,
			Address: instance.Address(), Port: service.Port, CreateIndex: service.CreateIndex, ModifyIndex: service.ModifyIndex,
		}
		if c.AllocID == "" {
			c.refusal = "it is in Consul, and no Nomad job has registered it"
			continue
		}
		found, err := w.ownerOf(ctx, c.AllocID)
		c.Namespace, c.JobID, c.NodeID = found.namespace, found.job, found.node
		switch {
		case err != nil:
			c.isUndecided = true
		case found == owner{}:
			c.refusal = "it is in Consul, and Nomad shows no such allocation to this source"
		case service.Kind != "":
			c.refusal = "it is a proxy or gateway of Consul Connect"
		case !w.config.Wants(c.service()):
			c.refusal = "it is in Consul, and the source's namespace, allowlist or denylist leaves it out"
		default:
			c.Datacenter, err = w.datacenterOf(ctx, found.node)
			c.isUndecided = err != nil
		}
	}
	return claims
}

func find(registrations []consulRegistration, id string) *consulRegistration {
	at, found := slices.BinarySearchFunc(registrations, id, func(r consulRegistration, id string) int { return cmp.Compare(r.ID, id) })
	if !found {
		return nil
	}
	return &registrations[at]
}

// lookAtAllocations looks up the allocations of new registrations, where their records are stale. It raises the reading count
// of each allocation that it returns, and the caller must lower it again.
func (w *consulWatch) lookAtAllocations(ctx context.Context, claims []claim, before []consulRegistration, listed *listing) (held []*allocation) {
	var stale []*allocation
	w.mu.Lock()
	for i := range claims {
		c := &claims[i]
		if !c.hasOwner() || find(before, c.ID) != nil {
			continue
		}
		a := w.allocationOf(&c.Registration)
		a.reading++
		held = append(held, a)
		if a.spec != nil && !a.heldBy[c.ServiceName] && refusalOf(a, &c.Registration) != "" {
			// An update in place may have added its block, or changed its provider.
			a.changedAt = w.tick()
		}
		if a.stale() {
			stale = append(stale, a)
		}
	}
	w.mu.Unlock()

	if listed == nil {
		// A look-up that takes longer is repeated in the background, and its result causes another read of this name.
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, newcomerWait)
		defer cancel()
	}
	for _, a := range stale {
		w.resolve(ctx, a, listed)
	}
	return held
}

// refusalOf returns the reason why a registration in Consul can't be accepted for an allocation, or "" if it can.
func refusalOf(a *allocation, r *client.Registration) string {
	blocks := a.spec.couldHaveMade(r)
	switch {
	case a.ended():
		return "its allocation is lost or finished, but Consul still has the registration"
	case a.spec == nil:
		return "it is in Consul, and its job can't be read"
	case !slices.ContainsFunc(blocks, (*Spec).InConsul):
		return "it is in Consul, and the job of its allocation has no such service"
	case slices.ContainsFunc(blocks, func(block *Spec) bool { return block.Connect != nil }):
		return "it uses Consul Connect, which is not supported"
	}
	return ""
}

// takeClaims judges the claims from one read, and replaces the name's registrations by the accepted and the hidden ones. The
// caller holds mu.
func (w *consulWatch) takeClaims(name string, claims []claim, hidden []consulRegistration, noticed time.Time) {
	n := w.names[name]
	before, wasHeld := n.registrations, n.held
	n.registrations, n.leftOut, n.held, n.isInDoubt = hidden, nil, nil, false
	n.isEmpty = len(claims) == 0
	for i := range claims {
		c := &claims[i]
		known := find(before, c.ID)
		if c.hasOwner() {
			w.judge(n, c, known != nil)
		}
		switch {
		case c.hasOwner():
			r := consulRegistration{Registration: c.Registration, node: c.instance.Node.Name, seenAt: time.Now()}
			if known != nil && known.CreateIndex == r.CreateIndex {
				r.verdict, r.seenAt = known.verdict, known.seenAt
			}
			r.verdict = verdictOf(c.instance, r.verdict.HasPassed, time.Since(r.seenAt))
			n.registrations = append(n.registrations, r)
		case c.isUndecided && known != nil:
			n.registrations, n.isInDoubt = append(n.registrations, *known), true
		case c.isUndecided:
			n.isInDoubt = true
		default:
			n.leaveOut(c, w.config.AsksForRoutes(c.Tags))
		}
	}
	slices.SortFunc(n.registrations, func(a, b consulRegistration) int { return cmp.Compare(a.ID, b.ID) })
	w.handOver(n, before, noticed)
	for _, a := range wasHeld {
		if !slices.Contains(n.held, a) {
			delete(a.heldBy, name)
			w.forgetIfDone(a)
		}
	}
	if !n.isListed && len(n.registrations)+len(claims) == 0 {
		delete(w.names, name)
	}
}

// judge sets a claim's refusal, or marks it as undecided, if Nomad does not confirm it.
// A registration that was accepted before stays accepted when its job changes, unless its block then uses Consul Connect. It
// also stays when its allocation ends: the catalog then treats it like a Nomad registration whose allocation has ended.
func (w *consulWatch) judge(n *consulName, c *claim, wasTaken bool) {
	a := w.allocationOf(&c.Registration)
	if wasTaken {
		if block := a.currentBlockOf(&c.Registration); block == nil || block.Connect == nil {
			return
		}
	}
	if c.refusal = refusalOf(a, &c.Registration); c.refusal == "" {
		return
	}
	if c.isUndecided = a.stale() || a.inDoubt; a.stale() {
		w.refreshes.push(a, hint{})
	}
	if a.heldBy == nil {
		a.heldBy = map[string]bool{}
	}
	a.heldBy[c.ServiceName], n.held = true, append(n.held, a)
}

// leaveOut records why a claim is left out, once for each reason. The record counts as a mistake, rather than as filtered, only
// if the registration's tags ask for routes.
func (n *consulName) leaveOut(c *claim, asksForRoutes bool) {
	out := models.LeftOut{Namespace: c.Namespace, Service: c.ServiceName, Reason: c.refusal, Filtered: !asksForRoutes || c.instance.Service.Kind != ""}
	if !slices.Contains(n.leftOut, out) {
		n.leftOut = append(n.leftOut, out)
	}
}

// handOver divides a name's registrations by namespace, and stores each part in that namespace's service. The caller holds mu.
func (w *consulWatch) handOver(n *consulName, before []consulRegistration, noticed time.Time) {
	parts := map[client.ServiceID][]consulRegistration{}
	for _, r := range before {
		parts[client.ServiceID{Namespace: r.Namespace, Name: r.ServiceName}] = nil
	}
	for _, r := range n.registrations {
		id := client.ServiceID{Namespace: r.Namespace, Name: r.ServiceName}
		parts[id] = append(parts[id], r)
	}
	for id, part := range parts {
		s := w.services[id]
		if s == nil {
			s = &service{}
			w.services[id] = s
		}
		s.inConsul = part
		s.awaitsConsul = s.awaitsConsul && n.isInDoubt
		if s.inherited {
			// The service's registrations in Nomad have not been read yet, so it can't be published.
			continue
		}
		w.store(id, s, noticed)
		if s.reading == 0 && !s.hasBackend() {
			delete(w.services, id)
		}
	}
}

// merged returns a service's registrations in Nomad and in Consul together, sorted by id, and records Consul's verdicts in
// their allocations. A job can change its provider in place, so for a moment both may have a registration with the same id.
// Nomad's registration then wins. The caller holds mu.
func (c *Catalog) merged(s *service) []client.Registration {
	all := s.native
	if c.consul == nil {
		return all
	}
	for i := range s.native {
		delete(c.allocationOf(&s.native[i]).verdicts, s.native[i].ID)
	}
	for _, r := range s.inConsul {
		if hasID(s.native, r.ID) {
			continue
		}
		a := c.allocationOf(&r.Registration)
		if a.verdicts == nil {
			a.verdicts = map[string]ConsulVerdict{}
		}
		if len(all) == len(s.native) {
			all = slices.Clone(all)
		}
		a.verdicts[r.ID], all = r.verdict, append(all, r.Registration)
	}
	slices.SortFunc(all, byID)
	return all
}

func byID(a, b client.Registration) int { return cmp.Compare(a.ID, b.ID) }

func hasID(sorted []client.Registration, id string) bool {
	_, found := slices.BinarySearchFunc(sorted, client.Registration{ID: id}, byID)
	return found
}
