package test

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
	"github.com/haproxynomad/haproxy-nomad/models"
)

func TestTheDaemonKilledAtRandom(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	s.underLoad(func(addresses []string) {
		random, pool := rand.New(rand.NewPCG(1, 2)), s.addresses(12)
		for round := range 12 {
			logged := strings.Count(s.daemon.Log(), "\n")
			random.Shuffle(len(pool), func(i, j int) { pool[i], pool[j] = pool[j], pool[i] })
			s.register("default", testbed.Service{Name: "web"}, slices.Concat(addresses[:1], pool[:random.IntN(len(pool))])...)
			s.register("default", testbed.Service{Name: fmt.Sprint("new", round)}, addresses[0])
			// The number of lines logged picks the moment; the new service is good for two.
			lines := random.IntN(3)
			s.eventually("the daemon is at work", func() error { return same(strings.Count(s.daemon.Log(), "\n") >= logged+lines, true) })
			s.daemon.Kill()
			s.start()
		}
		for round := range 12 {
			s.serves(backendOf("default", fmt.Sprint("new", round)), addresses[0])
		}
	})
	s.daemon.Stop()
	var left []string
	for _, dir := range []string{s.stateDir, s.haproxy.Dir} {
		testbed.Must(t, filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				left = append(left, entry.Name())
			}
			return err
		}))
	}
	slices.Sort(left)
	want := []string{
		".nomad.cfg.lock", ".nomad.map.relay", ".nomad.map.reserve1", ".nomad.map.reserve2",
		"descriptors.json", "haproxy-nomad.yaml", "haproxy.cfg", "lock", "nomad.cfg", "nomad.map", "sections.cfg",
	}
	if !slices.Equal(left, want) {
		t.Errorf("files left: %v, want %v", left, want)
	}
}

func TestTheOperatorReloadsDuringChanges(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	s.underLoad(func(addresses []string) {
		for range 8 {
			next := append(s.addresses(3), addresses[0])
			s.register("default", testbed.Service{Name: "web"}, next...)
			s.haproxy.Reload()
			s.haproxy.Reload()
			s.serves(webBackend, next...)
		}
	})
}

func TestHandMadeChangesAreRepairedButADrainStays(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	s.underLoad(func(addresses []string) {
		slots, stranger := s.serves(webBackend, addresses...), s.origin()
		server := "set server " + webBackend + "/" + slots[addresses[1]]
		s.haproxy.Command(server + " addr " + strings.Replace(stranger.address, ":", " port ", 1))
		if repaired := s.serves(webBackend, addresses...); repaired[addresses[1]] != slots[addresses[1]] {
			t.Errorf("slots %v, want %v", repaired, slots)
		}

		s.haproxy.Command(server + " state drain")
		s.waitForHealth(addresses[1], models.HealthDrained)
		staysDrained := func() {
			t.Helper()
			s.serves(webBackend, addresses[0])
			s.eventually("the server is in drain", func() error {
				servers, _ := s.haproxy.Servers(webBackend)
				return same(slices.ContainsFunc(servers, func(s testbed.Server) bool { return s.Address == addresses[1] && s.Enabled && s.Drain }), true)
			})
		}
		staysDrained()
		s.register("default", testbed.Service{Name: "other"}, addresses[0])
		s.serves(backendOf("default", "other"), addresses[0])
		staysDrained()
		s.haproxy.Reload()
		staysDrained()
		s.daemon.Stop()
		s.start()
		s.waitForProbe("/readyz")
		staysDrained()
		s.haproxy.Command(server + " state ready")
		s.serves(webBackend, addresses...)
	})
}

// whileStuck checks that, during a fault, instances come and go and a new service waits.
func (s *stack) whileStuck(begin, end func(), problem string) {
	s.Helper()
	s.underLoad(func(addresses []string) {
		begin()
		unreloaded := s.noReload()
		s.register("default", testbed.Service{Name: "waiting"}, addresses[0])
		s.waitForProblem(problem)
		next := []string{addresses[0], s.origin().address}
		s.register("default", testbed.Service{Name: "web"}, next...)
		s.eventually("the runtime has the change", func() error {
			_, err := s.runsExactly(webBackend, next)
			return err
		})
		s.eventually("the file is the last good one", func() error {
			_, web := s.stored(webBackend)
			_, waiting := s.stored(backendOf("default", "waiting"))
			return same([2]int{web, waiting}, [2]int{10, 0})
		})
		unreloaded()
		end()
		s.serves(backendOf("default", "waiting"), addresses[0])
	})
}

func TestTheOperatorsConfigBroken(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	s.whileStuck(func() {
		s.writeOperatorConfig("  no-such-keyword\n")
		// The operator tries it out, too.
		_, _ = s.haproxy.Master("reload")
	}, func() { s.writeOperatorConfig("") }, "no-such-keyword")
}

func TestAPortClashIsCaughtBeforeTheReload(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	taken := s.origin()
	addBind := func() {
		// The ports in the files count as HAProxy's own when a worker is first read. A repair shows that this one has been.
		s.haproxy.Command("set weight " + webBackend + "/SRV_00001 1")
		s.eventually("the weight is repaired", func() error {
			return same(strings.HasPrefix(s.haproxy.Command("get weight "+webBackend+"/SRV_00001"), "128 "), true)
		})
		s.writeOperatorConfig("  bind " + taken.address + "\n")
	}
	s.whileStuck(addBind, taken.Close, "another program listens on "+taken.address)
}

func TestAValidationInProgressHoldsUpNoInstance(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	// While the gate exists, `haproxy -c` says so and waits.
	gate, entered, gated := filepath.Join(s.haproxy.Dir, "gate"), filepath.Join(s.haproxy.Dir, "entered"), filepath.Join(s.haproxy.Dir, "gated")
	testbed.Must(t, os.WriteFile(gated,
		fmt.Appendf(nil, "#!/bin/sh\nwhile [ -e %s ]; do : >%s; sleep 0.05; done\nexec %s \"$@\"\n", gate, entered, s.haproxy.Binary), 0o700))
	s.eventually("the script can be run", func() error { return exec.Command(gated, "-v").Run() })
	s.haproxy.Binary = gated
	s.underLoad(func(addresses []string) {
		unreloaded := s.noReload()
		testbed.WriteFile(t, gate, "")
		s.register("default", testbed.Service{Name: "waiting"}, addresses[0])
		s.eventually("a validation has begun", func() error { return os.Remove(entered) })
		next := []string{addresses[0], s.origin().address}
		s.register("default", testbed.Service{Name: "web"}, next...)
		s.eventually("the runtime has the change", func() error {
			_, err := s.runsExactly(webBackend, next)
			return err
		})
		unreloaded()
		testbed.Must(t, os.Remove(gate))
		s.serves(backendOf("default", "waiting"), addresses[0])
	})
}

func TestAReloadThatFails(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	// With the marker, the file is spoilt after it has been validated.
	marker := filepath.Join(s.haproxy.Dir, "sabotage")
	s.flags = []string{"-r", fmt.Sprintf("if [ -e %s ]; then echo junk >> %s; fi; kill -USR2 %d", marker, s.haproxy.BackendsFile, s.haproxy.Pid())}
	s.whileStuck(func() { testbed.WriteFile(t, marker, "") }, func() { testbed.Must(t, os.Remove(marker)) }, "the reload failed")
}

func TestTheDiskFullOrReadOnly(t *testing.T) {
	for name, problem := range map[string]string{"full": "no space left", "read-only": "read-only file system"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			disk := testbed.Dir(t)
			if err := syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=1m"); err != nil && os.Getenv("CI") == "" {
				t.Skipf("mounting a small disk needs root: %v", err)
			} else {
				testbed.Must(t, err)
			}
			t.Cleanup(func() { testbed.Must(t, syscall.Unmount(disk, syscall.MNT_DETACH)) })
			s := stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{}))
			s.haproxy.BackendsFile = filepath.Join(disk, "nomad.cfg")
			testbed.WriteFile(t, s.haproxy.BackendsFile, "")
			s.haproxy.Start()
			s.flags = []string{"--backends-file", s.haproxy.BackendsFile}

			filler := filepath.Join(disk, "filler")
			remount := func(flags uintptr) func() {
				return func() {
					s.eventually("the disk is remounted", func() error { return syscall.Mount("", disk, "", syscall.MS_REMOUNT|flags, "") })
				}
			}
			if name == "read-only" {
				s.whileStuck(remount(syscall.MS_RDONLY), remount(0), problem)
				return
			}
			s.whileStuck(func() { _ = os.WriteFile(filler, make([]byte, 2<<20), 0o600) }, func() { testbed.Must(t, os.Remove(filler)) }, problem)
		})
	}
}

func TestARefusedChangeIsTracedToItsService(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	// HAProxy refuses any backend that names this file.
	caFile := filepath.Join(s.haproxy.Dir, "ca.pem")
	s.flags = []string{"--backend-ca-file", caFile}
	s.underLoad(func(addresses []string) {
		job := testbed.Job{ID: "several"}
		for _, name := range []string{"a", "b", "bad", "c", "d"} {
			job.Services = append(job.Services, testbed.At(testbed.Service{Name: name}, addresses[0])...)
		}
		job.Services[2].Tags = []string{"haproxy.ssl=verify"}
		s.nomad.Run(job)
		s.waitForProblem("default/bad:", caFile)
		for _, name := range []string{"a", "b", "c", "d"} {
			s.serves(backendOf("default", name), addresses[0])
		}
		s.nomad.StopJob(job)
	})
}
