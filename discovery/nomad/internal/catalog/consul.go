package catalog

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/haproxynomad/haproxy-nomad/internal/consul"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
)

// Consul has no event stream, and a blocking query for each service would take a connection for each. So the catalog makes only
// two blocking queries: on the list of services, and on the critical checks. Neither reply says in full what has changed.
// The replies therefore serve as hints, as do Nomad's events about a job. A service that a hint names is read at once. A sweep
// of all services follows later, and catches the changes that no hint has named.

const (
	// stirTime is how long a job counts as recently changed after a Nomad event about it. During that time, any change in
	// Consul is likely to come from the job, so the job's services are read again.
	stirTime = 30 * time.Second
	// consulSweepDelay is the wait between a change and the sweep that it causes, so that the hinted services are read first.
	consulSweepDelay = time.Second
	// consulSweepRest is the pause after a sweep, as a multiple of the time that the sweep took.
	consulSweepRest = 9
	// consulBatch is how many services of a sweep are read before the hints get their turn again.
	consulBatch = 2 * sweepWorkers
	// resyncTime is how long Consul's agents get to register everything again, after its servers have lost their state.
	resyncTime = 5 * time.Minute
)

// Consul is the part of the Consul client that a catalog uses.
type Consul interface {
	Services(ctx context.Context, blocking consul.Blocking) (map[string][]string, uint64, error)
	CriticalChecks(ctx context.Context, blocking consul.Blocking) ([]consul.Check, uint64, error)
	Instances(ctx context.Context, name string) ([]consul.Instance, error)
	ShowsNode(ctx context.Context, name string) (bool, error)
}

// consulWatch is the state of a catalog's watch of Consul. The catalog's mu guards its fields.
type consulWatch struct {
	*Catalog
	wake chan struct{}
	// listed fires once Nomad has been asked for its allocations. attempted fires once the first sweep of Consul has ended, or
	// a request to Consul has failed.
	listed, attempted signalOnce

	// names holds each service name in Consul's list, and each name that has left the list but still has registrations here.
	names map[string]*consulName
	// hinted holds the names to read next, each with the time of its first hint. toSweep holds the names that the current sweep
	// has yet to read, which wait until hinted is empty. stirred holds the time of the last Nomad event about each job.
	hinted  map[string]time.Time
	toSweep []string
	stirred map[*job]time.Time
	// critical is the newest list of critical checks, or nil if compareChecks has handled it.
	critical *criticalChecks

	// owners holds the namespace, job and node of each allocation, by allocation id. These never change. An allocation that
	// Nomad does not show has the zero value.
	owners      map[string]owner
	datacenters map[string]string
	// firstListing is Nomad's list of allocations, kept until the first sweep ends so that it need not look up each allocation.
	firstListing *listing

	// index is Consul's index for the list of services. It is 0 until the list has been read.
	index                 uint64
	fellAt                time.Time
	sweepAt, sweepBeganAt time.Time
	restsUntil            time.Time
	// unreadNames holds the names whose last read has failed.
	unreadNames map[string]bool
	// isSwept is set once a read of each service has been tried, and isRead once all of those reads have succeeded.
	isSwept, isRead bool
}

// signalOnce is a one-time signal. The first call of fire closes done, and further calls do nothing.
type signalOnce struct {
	done chan struct{}
	fire func()
}

func newSignalOnce() signalOnce {
	done := make(chan struct{})
	return signalOnce{done, sync.OnceFunc(func() { close(done) })}
}

func (s signalOnce) await(ctx context.Context) {
	select {
	case <-s.done:
	case <-ctx.Done():
	}
}

func newConsulWatch(c *Catalog) *consulWatch {
	return &consulWatch{
		Catalog: c, wake: make(chan struct{}, 1), listed: newSignalOnce(), attempted: newSignalOnce(),
		names: map[string]*consulName{}, hinted: map[string]time.Time{}, stirred: map[*job]time.Time{},
		owners: map[string]owner{}, datacenters: map[string]string{}, unreadNames: map[string]bool{},
	}
}

func (w *consulWatch) run(ctx context.Context) {
	var queries sync.WaitGroup
	defer queries.Wait()
	queries.Go(func() { w.keepAsking(ctx, w.askForList) })
	queries.Go(func() { w.keepAsking(ctx, w.askForChecks) })
	w.listed.await(ctx)
	retry := newBackOff(minPause, w.config.RetryTimeout)
	for ctx.Err() == nil {
		names, noticed, idleFor := w.next(time.Now())
		if len(names) > 0 {
			w.readBatch(ctx, names, noticed, retry)
			continue
		}
		select {
		case <-w.wake:
		case <-time.After(idleFor):
		case <-ctx.Done():
		}
	}
}

// keepAsking repeats a blocking query until ctx ends. Each call of ask gets the index that the previous call returned.
func (w *consulWatch) keepAsking(ctx context.Context, ask func(context.Context, consul.Blocking) (uint64, error)) {
	retry := newBackOff(minPause, w.config.RetryTimeout)
	for index := uint64(0); ctx.Err() == nil; {
		next, err := ask(ctx, consul.Blocking{Index: index, Wait: min(w.config.RetryTimeout, maxBlockingWait)})
		signal(w.wake)
		if err != nil {
			// Consul's index may fall during an outage, and a query with the old index would then block in vain.
			index = 0
			pause(ctx, retry.NextBackOff())
			continue
		}
		retry.Reset()
		index = max(next, 1)
		pause(ctx, w.restBetweenQueries())
	}
}

// restBetweenQueries returns the pause between two blocking queries. The pause grows with the number of services, as the size
// of a reply does. So even constant changes cost Consul only a bounded share of its time.
func (w *consulWatch) restBetweenQueries() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return minPause + time.Duration(len(w.names))*20*time.Microsecond
}

func (w *consulWatch) askForList(ctx context.Context, blocking consul.Blocking) (uint64, error) {
	list, index, err := w.config.Consul.Services(ctx, blocking)
	key := problemKey{service: consulListProblem}
	switch {
	case ctx.Err() != nil:
		return 0, ctx.Err()
	case err == nil && len(list) == 0:
		// Consul always has the service "consul", so an empty list means that the token lacks rights.
		w.health.failed(key, problem.ConsulDenied, "Consul lists no service for the token, which needs "+consul.Rights+"; the backends stay as they are")
	case err == nil:
		w.health.resolved(key)
	case errors.Is(err, consul.ErrDenied):
		w.health.failed(key, problem.ConsulDenied, err.Error()+"; the backends stay as they are")
	default:
		w.health.failed(key, problem.ConsulUnreadable, err.Error()+"; the backends stay as they are")
	}
	if err != nil || len(list) == 0 {
		w.attempted.fire()
	}
	if err != nil {
		return 0, err
	}
	w.takeList(list, max(index, 1), blocking.Index == 0, time.Now())
	return index, nil
}

func (w *consulWatch) takeList(list map[string][]string, index uint64, followsOutage bool, now time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.index == 0 && len(list) == 0 {
		return
	}
	for name, tags := range list {
		slices.Sort(tags)
		n := w.names[name]
		if n == nil {
			n = &consulName{}
			w.names[name] = n
		}
		if w.index != 0 && (!n.isListed || !slices.Equal(n.tags, tags)) {
			w.hint(name, now)
		}
		n.isListed, n.tags = true, tags
	}
	// Names that may change unnoticed are hinted at only while the index stands still. When it moves, a sweep reads them
	// anyway.
	isQuiet := index == w.index
	for name, n := range w.names {
		if _, n.isListed = list[name]; !n.isListed || w.unreadNames[name] || isQuiet && n.mayChangeUnnoticed() {
			w.hint(name, now)
		}
	}
	if index < w.index {
		w.config.Log.Info("Consul's index fell, as after a snapshot restore")
		w.fellAt = now
	}
	maps.DeleteFunc(w.stirred, func(_ *job, at time.Time) bool { return now.Sub(at) > stirTime })
	if index != w.index {
		for j := range w.stirred {
			w.hintAtServicesOf(j, now)
		}
	}
	switch {
	case w.index == 0:
		w.sweepAt = now
	case index != w.index || followsOutage || now.Sub(w.sweepBeganAt) > w.config.SweepInterval:
		w.askForSweep(now)
	}
	w.index = index
}

func (w *consulWatch) askForSweep(now time.Time) {
	if w.sweepAt.IsZero() {
		w.sweepAt = now.Add(consulSweepDelay)
	}
}

func (w *consulWatch) hint(name string, now time.Time) {
	if _, isHinted := w.hinted[name]; !isHinted && w.names[name] != nil {
		w.hinted[name] = now
	}
}

// stir handles a Nomad event about a job: it records the time, and queues a read of the job's services in Consul.
// The caller holds mu. If the source has no Consul, w is nil and stir does nothing.
func (w *consulWatch) stir(j *job) {
	if w != nil {
		w.stirred[j] = time.Now()
		w.hintAtServicesOf(j, time.Now())
		signal(w.wake)
	}
}

func (w *consulWatch) hintAtServicesOf(j *job, now time.Time) {
	for _, a := range j.allocations {
		w.hintAtNamesOf(a, now)
	}
}

// reconsider queues a read of an allocation's services in Consul. It is called after the allocation has been looked up, since
// the result decides whether its registrations are accepted.
// The caller holds mu. If the source has no Consul, w is nil and reconsider does nothing.
func (w *consulWatch) reconsider(a *allocation) {
	if w != nil {
		w.hintAtNamesOf(a, time.Now())
		signal(w.wake)
	}
}

func (w *consulWatch) hintAtNamesOf(a *allocation, now time.Time) {
	for id := range a.services {
		w.hint(id.Name, now)
	}
	for name := range a.heldBy {
		w.hint(name, now)
	}
}

type criticalChecks struct {
	checks []consul.Check
	// since is the index of the last reply that was compared. A check with a higher ModifyIndex has changed since then.
	since uint64
}

// askForChecks fetches the critical checks for compareChecks. It reports no problem if Consul can't be read, since askForList
// does.
func (w *consulWatch) askForChecks(ctx context.Context, blocking consul.Blocking) (uint64, error) {
	checks, index, err := w.config.Consul.CriticalChecks(ctx, blocking)
	if err != nil {
		return 0, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	since := blocking.Index
	if w.critical != nil {
		since = w.critical.since
	}
	w.critical = &criticalChecks{checks, since}
	return index, nil
}

// compareChecks queues a read of each service whose health in w.critical differs from what its last read showed. It runs
// between batches of reads, so the reply to an earlier read can't arrive after the comparison.
func (w *consulWatch) compareChecks(now time.Time) {
	type subject struct{ node, id string }
	isCritical := map[subject]bool{}
	for _, check := range w.critical.checks {
		isCritical[subject{check.Node, check.ServiceID}] = true
		if check.ModifyIndex > w.critical.since && w.isSwept {
			w.hint(check.ServiceName, now)
		}
	}
	for name, n := range w.names {
		for _, r := range n.registrations {
			if !r.isHidden() && r.verdict.isCritical() != (isCritical[subject{r.node, r.ID}] || isCritical[subject{node: r.node}]) {
				w.hint(name, now)
			}
		}
	}
	w.critical = nil
}

// next returns the batch of names to read now, and when their change was noticed. If nothing is due, it returns how long to
// wait.
func (w *consulWatch) next(now time.Time) (names []string, noticed time.Time, idleFor time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.critical != nil {
		w.compareChecks(now)
	}
	// The newest hints go first, so that a job with hundreds of services does not hold up the next change.
	names = slices.SortedFunc(maps.Keys(w.hinted), func(a, b string) int { return w.hinted[b].Compare(w.hinted[a]) })
	names = names[:min(len(names), max(consulBatch, len(names)/16))]
	for _, name := range names {
		noticed = w.hinted[name]
		delete(w.hinted, name)
	}
	if len(names) > 0 {
		return names, noticed, 0
	}
	if w.toSweep != nil && len(w.toSweep) == 0 {
		w.endSweep(now)
	}
	if w.toSweep == nil {
		w.noteRead()
		w.describe(now)
		if w.sweepAt.IsZero() {
			return nil, now, lookInterval
		}
		if wait := max(w.sweepAt.Sub(now), w.restsUntil.Sub(now)); wait > 0 {
			return nil, now, wait
		}
		w.toSweep, w.sweepAt, w.sweepBeganAt = slices.AppendSeq([]string{}, maps.Keys(w.names)), time.Time{}, now
	}
	count := min(len(w.toSweep), consulBatch)
	names, w.toSweep = w.toSweep[:count], w.toSweep[count:]
	return names, w.sweepBeganAt, 0
}

func (w *consulWatch) endSweep(now time.Time) {
	w.toSweep, w.firstListing = nil, nil
	w.restsUntil = now.Add(min(consulSweepRest*now.Sub(w.sweepBeganAt), w.config.SweepInterval))
	w.isSwept = true
	w.noteRead()
	w.describe(now)
	w.attempted.fire()
}

func (w *consulWatch) noteRead() {
	if !w.isRead && w.isSwept && len(w.unreadNames) == 0 {
		w.isRead = true
		// Wake the watch of Nomad, which then tells the sink that the source has been read.
		signal(w.failedRead)
	}
}

// readBatch reads some names in parallel, and pauses if a read has failed. A name that has failed is read again after the next
// reply to the query for the list of services.
func (w *consulWatch) readBatch(ctx context.Context, names []string, noticed time.Time, retry *backoff.ExponentialBackOff) {
	var failure error
	isAllRead := false
	inParallel(ctx, names, func(name string) {
		err := w.readName(ctx, name, noticed)
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.unreadNames, name)
		if err != nil {
			failure, w.unreadNames[name] = err, true
		}
		isAllRead = len(w.unreadNames) == 0
	})
	switch key := (problemKey{service: consulReadProblem}); {
	case ctx.Err() != nil:
	case failure != nil:
		w.health.failed(key, problem.ConsulUnreadable, "reading a service: "+failure.Error()+"; its backends stay as they are")
		w.attempted.fire()
		pause(ctx, min(retry.NextBackOff(), time.Second))
	case isAllRead:
		retry.Reset()
		w.health.resolved(key)
	}
}
