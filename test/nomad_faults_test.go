package test

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// underLoad starts the daemon, and runs a fault while default/web serves two
// instances. Afterwards one instance is replaced, and no request may have failed.
func (s *stack) underLoad(fault func(addresses []string)) {
	s.Helper()
	s.start()
	addresses := s.addresses(2)
	s.web(addresses...)
	traffic := s.startLoad(s.entrance, webBackend)
	fault(addresses)
	s.web(addresses[0], s.origin().address)
	s.converges(webBackend, "default", "web", 2)
	s.waitForNoProblem()
	traffic.lostNothing()
}

func TestNomadStopped(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	s.underLoad(func(addresses []string) {
		s.nomad.Stop()
		s.waitForProblem("reaching Nomad")
		// A daemon that starts during the outage knows no more than its file.
		s.daemon.Stop()
		s.start()
		s.waitForProblem("reaching Nomad")
		s.serves(webBackend, addresses...)
		s.nomad.Restart()
	})
}

func TestNomadFrozen(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{Config: `server { heartbeat_grace = "5m" }`})
	s.underLoad(func(addresses []string) {
		s.nomad.Signal(syscall.SIGSTOP)
		s.waitForProblem("deadline exceeded")
		s.serves(webBackend, addresses...)
		s.nomad.Signal(syscall.SIGCONT)
	})
}

func TestNomadWithoutALeader(t *testing.T) {
	const config = `server { heartbeat_grace = "5m" }` + "\n" + `autopilot { server_stabilization_time = "1s" }`
	s := newStack(t, testbed.NomadOptions{Config: config})
	second := testbed.StartNomad(t, testbed.NomadOptions{Config: config, Join: s.nomad})
	s.eventually("both servers vote", func() error {
		var raft struct{ Servers []struct{ Voter bool } }
		s.nomad.Call(http.MethodGet, "/v1/operator/raft/configuration", nil, &raft)
		return same(len(raft.Servers) == 2 && raft.Servers[0].Voter && raft.Servers[1].Voter, true)
	})
	s.underLoad(func(addresses []string) {
		second.Signal(syscall.SIGSTOP)
		s.waitForProblem("No cluster leader")
		s.serves(webBackend, addresses...)
		second.Signal(syscall.SIGCONT)
		s.waitForNoProblem()
	})
	// The jobs must be stopped while there is a quorum.
	s.nomad.StopJobs()
}

func TestNomadAnsweringErrors(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	relay := s.startRelay()
	s.underLoad(func(addresses []string) {
		for _, status := range []int32{http.StatusTooManyRequests, http.StatusInternalServerError} {
			relay.status.Store(status)
			s.register("default", testbed.Service{Name: "web"}, addresses[0], s.origin().address)
			s.waitForProblem(fmt.Sprint(status))
			s.serves(webBackend, addresses...)
		}
		relay.status.Store(0)
		s.converges(webBackend, "default", "web", 2)
	})
}

func TestNomadRestoredFromASnapshot(t *testing.T) {
	for mode, config := range map[models.WatchMode]string{models.WatchStream: "", models.WatchBlocking: "server { enable_event_broker = false }"} {
		t.Run(string(mode), func(t *testing.T) {
			s := newStack(t, testbed.NomadOptions{Config: config})
			s.underLoad(func(addresses []string) {
				var snapshot []byte
				s.nomad.Call(http.MethodGet, "/v1/operator/snapshot", nil, &snapshot)
				// Deleting the registration leaves the task alone, and the restore brings it back.
				var registrations []struct{ ID string }
				s.nomad.Call(http.MethodGet, "/v1/service/web", nil, &registrations)
				s.nomad.Call(http.MethodDelete, "/v1/service/web/"+registrations[0].ID, nil, nil)
				s.converges(webBackend, "default", "web", 1)

				s.nomad.Call(http.MethodPut, "/v1/operator/snapshot", snapshot, nil)
				s.serves(webBackend, addresses...)
				s.waitForMode(mode)
			})
		})
	}
}

func TestTheStreamCutOrMuted(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	relay := s.startRelay()
	s.underLoad(func(addresses []string) {
		relay.cutStream.Store(true)
		s.web(addresses[0], s.origin().address)
		s.eventually("the stream is opened again", func() error { return same(relay.streams.Load() > 1, true) })
		// Now only the index can tell.
		relay.muteStream.Store(true)
	})
}

func TestTheStreamDroppedByABurst(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{Config: "server { event_buffer_size = 1 }"})
	s.configure("", "server_slots_base: 1")
	s.underLoad(func(addresses []string) {
		const count = 300
		burst := testbed.Job{ID: "burst"}
		for i := range count {
			burst.Services = append(burst.Services, testbed.At(testbed.Service{Name: fmt.Sprint("s", i)}, addresses[0])...)
		}
		s.nomad.Run(burst)
		s.serves(backendOf("default", fmt.Sprint("s", count-1)), addresses[0])
		// The stopped daemon reads nothing, as a slow one would not.
		s.daemon.Signal(syscall.SIGSTOP)
		s.nomad.StopJob(burst)
		s.eventually("Nomad has removed them", func() error {
			var groups []struct{ Services []struct{} }
			s.nomad.Call(http.MethodGet, "/v1/services", nil, &groups)
			return same(len(groups[0].Services), 1)
		})
		s.daemon.Signal(syscall.SIGCONT)
		s.eventually("only web has servers", func() error {
			return same(strings.Count(testbed.ReadFile(t, s.haproxy.BackendsFile), "check weight"), 2)
		})
		s.serves(backendOf("default", "s0"))
	})
}

func TestTheStreamSwitchedOff(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{Config: "server { enable_event_broker = false }"})
	s.underLoad(func(addresses []string) {
		s.waitForMode(models.WatchBlocking)
		s.nomad.CreateNamespace("later")
		s.register("later", testbed.Service{Name: "web"}, addresses[0])
		s.serves(backendOf("later", "web"), addresses[0])
	})
}

func TestTheOldestNomad(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{Binary: testbed.OptionalProgram(t, "OLD_NOMAD_BIN", "nomad-1.3.14")})
	s.underLoad(func([]string) {
		job := appJob("app", 2, testbed.Service{Name: "app", Meta: map[string]string{"haproxy.balance": "leastconn"}})
		s.nomad.Run(job)
		s.converges(backendOf("default", "app"), "default", "app", 2)
		s.nomad.Scale(job, 3)
		s.converges(backendOf("default", "app"), "default", "app", 3)
		s.waitForMode(models.WatchStream)
		if !strings.Contains(testbed.ReadFile(t, s.haproxy.BackendsFile), "\n  balance leastconn\n") {
			t.Error("the job's meta was not read")
		}
	})
}
