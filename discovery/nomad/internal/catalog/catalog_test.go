package catalog

import (
	"context"
	"errors"
	"io"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// oneService is a quiet Nomad with one registration, and the sink of its catalog.
// The simulation and the end-to-end tests cover one that changes and fails.
type oneService struct {
	address             string
	collected           atomic.Bool
	reads, publications atomic.Int64
	toldRead            atomic.Bool
	latest              atomic.Pointer[Service]
}

func (*oneService) Services(context.Context, string, client.Blocking) ([]client.ServiceID, uint64, error) {
	return []client.ServiceID{{Namespace: "default", Name: "web"}}, 1, nil
}

func (n *oneService) Service(context.Context, client.ServiceID, client.Blocking) ([]client.Registration, uint64, error) {
	n.reads.Add(1)
	return []client.Registration{{ID: "r", AllocID: "a", Address: n.address, Port: 80}}, 1, nil
}

func (*oneService) Allocations(context.Context, string) ([]client.Allocation, error) { return nil, nil }

func (n *oneService) Allocation(context.Context, string, string) (client.Allocation, bool, error) {
	return client.Allocation{ID: "a", DesiredStatus: "run"}, !n.collected.Load(), nil
}

func (*oneService) AllocationJob(context.Context, string, string) (client.Job, uint64, error) {
	return client.Job{}, 0, nil
}

func (n *oneService) Changed(service *Service, _ time.Time) {
	n.latest.Store(service)
	n.publications.Add(1)
}
func (*oneService) Swept()          {}
func (n *oneService) Read([]string) { n.toldRead.Store(true) }

type silentStream chan struct{}

func (s silentStream) Next() ([]client.Event, error) {
	<-s
	return nil, client.ErrStreamEnded
}
func (s silentStream) Close() { close(s) }

// watch runs a catalog until the test ends. The returned function lets time pass and gives the instance.
func (n *oneService) watch(t *testing.T, lookup func(context.Context, string) ([]netip.Addr, error)) func(time.Duration) Instance {
	_, after := n.watchThrough(t, n, lookup)
	return after
}

func (n *oneService) watchThrough(t *testing.T, nomad Nomad, lookup func(context.Context, string) ([]netip.Addr, error)) (*Catalog, func(time.Duration) Instance) {
	log := logrus.New()
	log.Out = io.Discard
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	c := New(Config{
		Nomad: nomad, Lookup: lookup, Log: log, RetryTimeout: time.Second, SweepInterval: time.Minute, Wants: func(client.ServiceID) bool { return true },
		OpenStream: func(context.Context, string) (Stream, error) { return make(silentStream), nil },
	})
	running.Go(func() { c.Run(t.Context(), Known{}, n) })
	return c, func(d time.Duration) Instance {
		time.Sleep(d)
		synctest.Wait()
		return n.latest.Load().Instances[0]
	}
}

func TestAHostNameIsRefreshedAndAFailedLookUpKeepsTheLastAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var answers atomic.Pointer[[]string]
		after := (&oneService{address: "db.test"}).watch(t, func(context.Context, string) (ips []netip.Addr, err error) {
			if answers.Load() == nil {
				return nil, errors.New("no answer")
			}
			for _, answer := range *answers.Load() {
				ips = append(ips, netip.MustParseAddr(answer))
			}
			return ips, nil
		})
		if got := after(0); got.IP.IsValid() || got.LookupFailure == "" {
			t.Errorf("before any answer: %+v", got)
		}
		for _, step := range []struct {
			answers *[]string
			want    string
		}{
			{&[]string{"::1", "127.0.0.3", "::ffff:127.0.0.2"}, "127.0.0.2"},
			{&[]string{"127.0.0.1", "127.0.0.2"}, "127.0.0.2"},
			{nil, "127.0.0.2"},
			{&[]string{"127.0.0.4"}, "127.0.0.4"},
		} {
			answers.Store(step.answers)
			if got := after(lookupInterval); got.IP.String() != step.want || got.LookupFailure != "" {
				t.Errorf("after %v: %+v, want %s", step.answers, got, step.want)
			}
		}
	})
}

func TestAQuietClusterCostsNoReadsAndASweepFindsACollectedAllocation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nomad := &oneService{address: "[::1]"}
		after := nomad.watch(t, nil)
		if got := after(10 * time.Minute); got.Ended || got.IP != netip.IPv6Loopback() || nomad.reads.Load() != 1 {
			t.Errorf("%+v after %d reads", got, nomad.reads.Load())
		}
		nomad.collected.Store(true)
		if got := after(2 * time.Minute); !got.Ended {
			t.Errorf("%+v", got)
		}
	})
}

func TestCouldExpandTo(t *testing.T) {
	for _, c := range []struct {
		template, text string
		want           bool
	}{
		{"web", "web", true}, {"web", "webs", false}, {"${A}-web", "x-y-web", true}, {"${A}-web", "x-api", false},
		{"a${A}b${B}c", "a1b2c", true}, {"a${A}b${B}c", "a12c", false}, {"a${A}a", "a", false},
	} {
		if got := CouldExpandTo(c.template, c.text); got != c.want {
			t.Errorf("%q to %q: got %t", c.template, c.text, got)
		}
	}
}

func TestASuccessorStartsWithTheAddressesThatHaveResolved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var resolved Resolved
		for _, found := range [][]netip.Addr{{netip.MustParseAddr("127.0.0.2")}, nil} {
			sink := &oneService{}
			feed := Static{
				Services: []models.StaticService{{Servers: []string{"db.test:80"}}}, Resolved: &resolved, HostsIn: func([]string) []string { return nil },
				Lookup: func(context.Context, string) ([]netip.Addr, error) { return found, nil },
			}
			go feed.Run(t.Context(), Known{}, sink)
			synctest.Wait()
			if got := sink.latest.Load().Instances[0]; got.IP.String() != "127.0.0.2" {
				t.Errorf("when the name server gives %v: %+v", found, got)
			}
		}
	})
}
