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

// Consul has no event stream, and a blocking query for each service would take a connection for each. So only two queries block:
// on the list of services, and on the critical checks. Neither says in full what has changed. They are hints, as are Nomad's
// events about a job, and each hint has a service read at once. A sweep of all services follows at leisure, for what no hint has named.

const (
	// stirTime is how long after an event about a job a change in Consul is likely to be that job's.
	stirTime = 30 * time.Second
	// consulSweepDelay keeps a sweep out of the way of the change that has caused it.
	consulSweepDelay = time.Second
	// consulSweepRest is the pause after a sweep, as a multiple of its time.
	consulSweepRest = 9
	// consulBatch is how many services of a sweep are read before the hints get their turn again.
	consulBatch = 2 * sweepWorkers
	// resyncTime is how long Consul's agents get to register everything again, after its servers have lost their state.
	resyncTime = 5 * time.Minute
)

// Consul is the part of its client that a catalog uses.
type Consul interface {
	Services(ctx context.Context, blocking consul.Blocking) (map[string][]string, uint64, error)
	CriticalChecks(ctx context.Context, blocking consul.Blocking) ([]consul.Check, uint64, error)
	Instances(ctx context.Context, name string) ([]consul.Instance, error)
	ShowsNode(ctx context.Context, name string) (bool, error)
}

// consulWatch is guarded by the catalog's mu.
type consulWatch struct {
	*Catalog
	wake chan struct{}
	// listed is closed once Nomad has been asked for its allocations, and attempted once each service has been tried after that.
	listed, attempted signalOnce

	// names holds the services in Consul's list, and those of which something is still kept.
	names map[string]*consulName
	// hinted holds the names to read next, with the time of the first hint. toSweep is read when there are none.
	hinted  map[string]time.Time
	toSweep []string
	stirred map[*job]time.Time
	// critical is the newest reply that has not been compared yet, or nil.
	critical *criticalChecks

	// owners holds, by allocation, what never changes about it. An allocation that Nomad does not show has the zero value.
	owners      map[string]owner
	datacenters map[string]string
	// firstListing spares the first sweep a look at each allocation.
	firstListing *listing

	// index is that of the list, and 0 until the list has been read.
	index                 uint64
	fellAt                time.Time
	sweepAt, sweepBeganAt time.Time
	restsUntil            time.Time
	// unreadNames holds those whose last read has failed.
	unreadNames map[string]bool
	// isSwept holds once each service has been tried, and isRead once each has been read.
	isSwept, isRead bool
}

// signalOnce is a channel that may be closed any number of times.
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

// keepAsking repeats a blocking query, which is given the index of its last reply.
func (w *consulWatch) keepAsking(ctx context.Context, ask func(context.Context, consul.Blocking) (uint64, error)) {
	retry := newBackOff(minPause, w.config.RetryTimeout)
	for index := uint64(0); ctx.Err() == nil; {
		next, err := ask(ctx, consul.Blocking{Index: index, Wait: min(w.config.RetryTimeout, maxBlockingWait)})
		signal(w.wake)
		if err != nil {
			// The index may have fallen meanwhile, and a query would then block in vain.
			index = 0
			pause(ctx, retry.NextBackOff())
			continue
		}
		retry.Reset()
		index = max(next, 1)
		pause(ctx, w.restBetweenQueries())
	}
}

// restBetweenQueries grows with the catalog, as a reply does, so that a stream of changes costs Consul a bounded share of its time.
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
		// Each Consul has the service "consul".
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
	// While the index moves, the sweeps read those.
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

// stir takes Nomad's word that something has happened to a job. The caller holds mu. w is nil without Consul.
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

// reconsider follows a look at an allocation, on which it depends whether its registrations count. The caller holds mu. w is nil without Consul.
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
	// since is the index up to which they have been compared.
	since uint64
}

// askForChecks leaves it to askForList to report that Consul can't be read.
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

// compareChecks hints at each service whose health is not as it was read. It runs between reads, so no older reply can arrive after it.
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

// next gives the names to read now, or else how long nothing is due.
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
		// The watch of Nomad then tells that the source has been read.
		signal(w.failedRead)
	}
}

// readBatch pauses after a failure. What has failed is read again after the next reply to the list.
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
