package reconcile

import (
	"context"
	"io"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/desired"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/slots"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// stubTarget answers with the functions that a test sets. Any other call panics.
type stubTarget struct {
	plan.Target
	worker    func() (plan.Worker, error)
	observe   func() (plan.Running, error)
	busy      func() ([]bool, error)
	apply     func(context.Context, []plan.Change) error
	setRoutes func([]plan.Route) error
	check     func(context.Context, plan.Config) error
	save      func() error
	reload    func(plan.Config) (plan.Worker, error)
}

func (*stubTarget) Surroundings(context.Context) (plan.Surroundings, error) {
	return plan.Surroundings{}, nil
}
func (s *stubTarget) Worker(context.Context) (plan.Worker, error)                { return s.worker() }
func (s *stubTarget) Observe(context.Context, plan.Worker) (plan.Running, error) { return s.observe() }
func (s *stubTarget) Busy(context.Context, plan.Worker, string) ([]bool, error)  { return s.busy() }
func (s *stubTarget) Check(ctx context.Context, config plan.Config) error {
	return s.check(ctx, config)
}
func (s *stubTarget) Save(context.Context, plan.Config) error { return s.save() }

func (s *stubTarget) Apply(ctx context.Context, _ plan.Worker, changes []plan.Change) error {
	return s.apply(ctx, changes)
}

func (s *stubTarget) SetRoutes(_ context.Context, _ plan.Worker, routes []plan.Route) error {
	return s.setRoutes(routes)
}

func (s *stubTarget) Reload(_ context.Context, config plan.Config) (plan.Worker, error) {
	return s.reload(config)
}

// news is every part's listener. It keeps what the tests ask about.
type news struct {
	retryAt      time.Time
	observations []observation
	runtimeBusy  bool
}

func (*news) entryChanged(*entry)                       {}
func (*news) entryRemoved(*entry)                       {}
func (*news) shapeChanged(*entry)                       {}
func (*news) routesChanged()                            {}
func (*news) fileChanged(time.Time)                     {}
func (*news) frontendsChanged()                         {}
func (*news) stepped(*entry, slots.Step, time.Time)     {}
func (*news) unpinned(*entry)                           {}
func (*news) table() route.Table                        { return nil }
func (*news) slotsVersion() uint64                      { return 0 }
func (*news) surveyed(plan.Surroundings)                {}
func (*news) reloadEnded(plan.Worker, error, time.Time) {}
func (*news) survey(context.Context) func()             { return func() {} }
func (n *news) lastLook() func(context.Context) func()  { return n.survey }
func (n *news) runtimeIdle() bool                       { return !n.runtimeBusy }
func (n *news) applyFailed(_ plan.Worker, at time.Time) { n.retryAt = at }
func (n *news) observed(seen observation, _ time.Time)  { n.observations = append(n.observations, seen) }

func (*news) reloadBegins(map[*entry]*plan.Backend, []plan.Frontend) func(context.Context) error {
	return func(context.Context) error { return nil }
}

// rig is what one part needs to run alone, on a clock that the test moves.
type rig struct {
	*testing.T
	tools
	stub     *stubTarget
	news     *news
	registry *registry
	source   *source
}

func withRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		log := logrus.New()
		log.Out = io.Discard
		r := &rig{T: t, stub: &stubTarget{}, news: &news{}}
		r.tools = tools{target: newGuardedTarget(r.stub), mailbox: newMailbox(), journal: newJournal(log)}
		r.mailbox.open(t.Context())
		r.registry = newRegistry(r.journal, newLedger(SpareBudget{}), r.news)
		r.setSource("")
		r.source.swept, r.source.read = true, true
		test(r)
	})
}

func (r *rig) setSource(name string) {
	policy, err := desired.NewPolicy(models.Nomad{ID: "id", Name: name})
	if err != nil {
		r.Fatal(err)
	}
	r.registry.setSources([]Source{{Policy: policy, Enabled: true}}, time.Now())
	r.source = r.registry.sources["id"]
}

// drive runs a part as the loop would, for some time.
func (r *rig) drive(length time.Duration, run func(now time.Time) time.Time) {
	for end := time.Now().Add(length); ; {
		r.mailbox.deliver()
		wake := earliest(run(time.Now()), end)
		synctest.Wait()
		select {
		case <-r.mailbox.posted:
			continue
		default:
		}
		if !time.Now().Before(end) {
			return
		}
		select {
		case <-r.mailbox.posted:
		case <-time.After(time.Until(wake)):
		}
	}
}

// publish gives a service unchecked instances at some ports, and returns its entry.
func (r *rig) publish(name string, tags []string, ports ...int) *entry {
	latest := &catalog.Service{ID: client.ServiceID{Namespace: "default", Name: name}}
	for _, port := range ports {
		latest.Instances = append(latest.Instances, catalog.Instance{IP: netip.MustParseAddr("127.0.0.1"), Registration: &client.Registration{
			Address: "127.0.0.1", Port: port, Tags: append([]string{"haproxy.check=off"}, tags...),
		}})
	}
	r.registry.serviceChanged(r.source, latest, time.Now(), time.Now())
	r.registry.run(time.Now())
	return r.registry.services[serviceKey{"id", r.source.Policy.SourceName, latest.ID}].main()
}

// loaded is publish for a backend that HAProxy has.
func (r *rig) loaded(name string, tags []string, ports ...int) *entry {
	e := r.publish(name, tags, ports...)
	e.pool.Loaded(e.pool.Reshaped(e.name(), e.owner(), e.pool.Ideal(slots.Unlimited().Spare), time.Now()))
	return e
}

func (r *rig) expectProblem(about topic, want bool) {
	r.Helper()
	if _, got := r.journal.problems[about]; got != want {
		r.Errorf("want a problem with %s: %t; the problems are %v", about, want, r.journal.problems)
	}
}

func (*news) allowance(*entry) slots.Usage               { return slots.Unlimited() }
func (*news) inheritance(*plan.Backend) plan.Inheritance { return plan.Inheritance{} }
func (*news) newSlotRefused(*entry)                      {}

// routeRig is the routeSyncer's inputs, with one worker and no frontend.
type routeRig struct {
	*registry
	*news
}

func (r *rig) routeInputs() routeRig { return routeRig{r.registry, r.news} }

func (routeRig) worker() plan.Worker { return "1" }

func (r routeRig) gate() gate {
	loaded := newSections(func(e *entry) *plan.Backend { return e.pool.Backend() }, nil)
	return gate{site: r.site, loaded: loaded, upcoming: loaded, isStuck: func(*entry) bool { return false }}
}

func (*news) lastCounts() (read func(context.Context), then func()) {
	return func(context.Context) {}, func() {}
}
