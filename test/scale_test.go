package test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// startLimited runs HAProxy with a descriptor limit that it can't raise, and with a maxconn of its own choice.
func (s *stack) startLimited(descriptors int) {
	limited, drop := filepath.Join(s.haproxy.Dir, "limited"), ""
	if setpriv, err := exec.LookPath("setpriv"); err == nil && os.Geteuid() == 0 {
		drop = setpriv + " --bounding-set -sys_resource "
	}
	testbed.WriteFile(s, s.haproxy.ConfigFile, strings.Replace(testbed.ReadFile(s, s.haproxy.ConfigFile), "  maxconn 500\n", "", 1))
	binary := s.haproxy.Binary
	testbed.Must(s, os.WriteFile(limited, fmt.Appendf(nil, "#!/bin/sh\nulimit -n %d\nexec %s%s \"$@\"\n", descriptors, drop, binary), 0o700))
	s.haproxy.Binary = limited
	s.eventually("the script can be run", func() error { return exec.Command(limited, "-v").Run() })
	s.haproxy.Start()
	s.haproxy.Binary = binary
}

// runMany runs a job of services that are named after it, with one instance each.
func (s *stack) runMany(namespace, id string, count int, address string, tags ...string) {
	job := testbed.Job{ID: id, Namespace: namespace}
	for i := range count {
		job.Services = append(job.Services, testbed.At(testbed.Service{Name: fmt.Sprintf("%s-%d", id, i), Tags: tags}, address)...)
	}
	s.nomad.Run(job)
}

func TestTheFileAlwaysFitsTheDescriptorLimit(t *testing.T) {
	t.Parallel()
	s := stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{}))
	s.startLimited(1024)
	s.start()
	address := s.origin().address
	s.runMany("default", "fits", 300, address, "haproxy.check.interval=1h")
	s.eventually("each has a backend", func() error { return same(s.storedCount(address), 300) })
	s.waitForProblem("room for about", "connections instead of")
	if output, _ := s.finish(s.command("check")); !strings.Contains(output, "connections instead of") {
		t.Errorf("check says:\n%s", output)
	}

	// What is refused stays so while HAProxy is down, also for a daemon that has never seen it.
	s.runMany("default", "more", 800, address, "haproxy.check.interval=1h")
	s.waitForProblem("default/more-", "file descriptor limit")
	s.haproxy.Stop()
	s.daemon.Stop()
	s.start()
	s.waitForProblem("default/more-", "file descriptor limit")
	s.daemon.Stop()
	s.startLimited(1024)
	s.serves(backendOf("default", "fits-299"), address)
}

// unanswered gives so many addresses at which nothing listens.
func unanswered(count int) (addresses []string) {
	for i := range count {
		addresses = append(addresses, fmt.Sprintf("127.0.9.9:%d", 1+i))
	}
	return addresses
}

func TestTheFileFitsALimitThatTheOperatorsLinesSet(t *testing.T) {
	t.Parallel()
	nomad := testbed.StartNomad(t, testbed.NomadOptions{})
	nomad.Run(testbed.Job{ID: "web", Services: testbed.At(tagged("web", "check.interval=1h"), unanswered(400)...)})
	for _, global := range []string{"fd-hard-limit 600", "fd-hard-limit 600\nmaxconn 200", ".if defined(PATH)\nmaxconn 400\n.else\nmaxconn 50\n.endif"} {
		s := stackOn(t, nomad)
		s.writeOperatorConfig("global\n" + global + "\n")
		s.startLimited(1024)
		s.start()
		s.waitForProblem("default/web", "file descriptor limit")
		s.daemon.Stop()
		s.haproxy.Stop()
	}
}

// A worker whose table of descriptors is full can crash, and only a reload enlarges it.
func TestManyChecksThatAreAddedAtRunTimeGetTheirDescriptors(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	s.start()
	address := s.origin().address
	s.web(address)
	s.waitForOneWorker()
	sound := testbed.ReadFile(t, s.haproxy.ConfigFile)
	testbed.WriteFile(t, s.haproxy.ConfigFile, sound+"\nno-such-keyword\n")
	const added = 350
	s.register("default", testbed.Service{Name: "web"}, append(unanswered(added), address)...)
	s.waitForProblem("default/web", "waits for a reload")
	inUse := func() int {
		servers, _ := s.haproxy.Servers(webBackend)
		return len(slices.DeleteFunc(servers, func(server testbed.Server) bool { return !server.Enabled }))
	}
	if count := inUse(); count > added {
		t.Errorf("the worker was given %d checked servers, with no reload in sight", count)
	}
	testbed.WriteFile(t, s.haproxy.ConfigFile, sound)
	s.daemon.WaitForLog("more file descriptors")
	s.eventually("all have a slot", func() error { return same(inUse(), added+1) })
	s.serves(webBackend, address)
}

func TestOneNamespaceCannotUseUpTheSpareSlots(t *testing.T) {
	t.Parallel()
	s := stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{}))
	s.nomad.CreateNamespace("greedy")
	s.startLimited(1024)
	s.start("--spare-slots-per-namespace", "1500")
	address := s.origin().address
	s.runMany("greedy", "grows", 10, address, "haproxy.slots=1000")
	s.runMany("greedy", "fixed", 9, address, "haproxy.slots=1000", "haproxy.balance=static-rr")
	s.eventually("each has a backend", func() error { return same(s.storedCount(address), 19) })
	if free := s.storedCount(convention.FreeAddress().String() + " "); free > 1500 {
		t.Errorf("%d free slots", free)
	}
	s.web(address)
	if _, slots := s.stored(webBackend); slots != 10 {
		t.Errorf("another namespace's backend has %d slots", slots)
	}
}

func TestSpareSlotsGiveTheirDescriptorsToAnInstance(t *testing.T) {
	t.Parallel()
	s := stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{}))
	s.nomad.CreateNamespace("greedy")
	s.startLimited(400)
	s.start()
	addresses := s.addresses(125)
	s.register("greedy", tagged("fixed", "slots=1000", "balance=static-rr"), addresses[0])
	s.serves(backendOf("greedy", "fixed"), addresses[0])
	s.web(addresses[0])
	_, before := s.stored(backendOf("greedy", "fixed"))
	s.web(addresses...)
	s.eventually("the other backend has fewer slots", func() error {
		_, after := s.stored(backendOf("greedy", "fixed"))
		return same(after < before, true)
	})
}

func TestAServerMadeAtRunTimeHasAnInheritedCookie(t *testing.T) {
	t.Parallel()
	s := stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{}))
	s.rig().WriteInheritedLines("", "mode http\ncookie SID insert indirect dynamic\ndynamic-cookie-key k")
	s.haproxy.Start()
	s.start("--http-bind", s.ingress)
	for _, address := range s.addresses(2) {
		s.register("default", routed("web", "web.test"), address)
		if cookie := s.waitForAnswer("web.test", "/", http.StatusOK, address).header.Get("Set-Cookie"); !regexp.MustCompile(`^SID=\w`).MatchString(cookie) {
			t.Errorf("the cookie is %q", cookie)
		}
	}
}

func TestAReloadChangesNothingInServersMadeAtRunTime(t *testing.T) {
	t.Parallel()
	s := stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{}))
	s.writeOperatorConfig("\ndefaults\n  mode http\n  timeout connect 2s\n  timeout client 1m\n  timeout server 1m\n  default-server maxqueue 7 init-addr none\n")
	s.haproxy.Start()
	s.configure("", "server_slots_base: 2", "server_slots_growth_type: exponential")
	s.start()
	addresses := s.addresses(9)
	service := testbed.Service{
		Name: "web", Checks: testbed.HTTPCheck("/health", time.Second), Tags: []string{"haproxy.cookie=true", "haproxy.balance=uri", "haproxy.maxconn=33"},
	}
	s.register("default", service, addresses[0])
	s.serves(webBackend, addresses[0])
	unreloaded := s.noReload()
	s.register("default", service, addresses...)
	s.serves(webBackend, addresses...)
	unreloaded()
	if _, slots := s.stored(webBackend); slots != 16 {
		t.Errorf("%d slots are stored, want 16", slots)
	}

	describe := func() (lines []string) {
		for line := range strings.Lines(s.haproxy.Command("show stat " + webBackend + " 4 -1 typed")) {
			// The start of a line holds the server's id.
			if regexp.MustCompile(`\.(slim|qlimit|weight|cookie|check_rise|check_fall)\.`).MatchString(line) && len(strings.Split(line, ".")[2]) == 1 {
				lines = append(lines, strings.SplitN(line, ".", 3)[2])
			}
		}
		for i := range 30 {
			lines = append(lines, fmt.Sprint("path ", i, " ", ask(s.entrance, webBackend, fmt.Sprint("/", i)).body, "\n"))
		}
		return slices.Sorted(slices.Values(lines))
	}
	before := describe()
	s.haproxy.Reload()
	s.eventually("the new worker is as the old one was", func() error { return same(fmt.Sprint(describe()), fmt.Sprint(before)) })
	if text := fmt.Sprint(before); strings.Count(text, "cookie") != 9 || strings.Count(text, ":33\n") != 9 || strings.Count(text, ":7\n") != 9 {
		t.Errorf("the servers lack options:\n%s", text)
	}
}

func TestDynamicBackends(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	s.start("--http-bind", s.ingress, "--dynamic-backends")
	s.waitForProbe("/readyz")
	reloads, o := s.haproxy.Reloads(), s.origin()
	o.only.Store(new(func(r *http.Request) bool { return r.URL.Path == "/health/web" }))
	tags := []string{"haproxy.domain=web.test", "haproxy.path=/a", "haproxy.strip-path", "haproxy.check.interval=100ms"}
	s.register("default", testbed.Service{Name: "web", Tags: tags, Checks: testbed.HTTPCheck("/health/web", time.Second)}, o.address)
	if got := s.waitForAnswer("web.test", "/a/b", http.StatusOK, o.address); got.header.Get("Seen-URI") != "/b" {
		t.Errorf("the instance saw %s", got.header.Get("Seen-URI"))
	}
	s.eventually("HAProxy has checked it", func() error { return same(o.checks.Load() > 10, true) })
	s.serves(webBackend, o.address)
	if !s.haproxyIsAtLeast("3.4") {
		s.daemon.WaitForLog("the new backend takes a reload: that needs HAProxy 3.4 or later")
		return
	}
	testbed.Must(t, same(s.haproxy.Reloads(), reloads))
	s.register("default", testbed.Service{Name: "sticky", Tags: []string{"haproxy.cookie=true"}}, o.address)
	s.daemon.WaitForLog("the new backend takes a reload: it has a cookie")
	s.serves(backendOf("default", "sticky"), o.address)
	s.waitForAnswer("web.test", "/a/b", http.StatusOK, o.address)
}

func TestOldWorkersAreBoundedOrCheckSaysHow(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	output, status := s.finish(s.command("check"))
	if status != 0 || !strings.Contains(output, "add `mworker-max-reloads 16` and `hard-stop-after 1h` to the global section") {
		t.Errorf("check exits with %d and says:\n%s", status, output)
	}
}

func TestProfilesAreServedOnlyOnRequest(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", filepath.Join(s.stateDir, "status.sock"))
	}}}
	for _, step := range []struct {
		flag string
		want int
	}{{"--log-level=info", http.StatusNotFound}, {"--pprof", http.StatusOK}} {
		s.start(step.flag)
		s.eventually("the route answers", func() error {
			reply, err := client.Get("http://daemon/debug/pprof/heap")
			if err != nil {
				return err
			}
			return errors.Join(reply.Body.Close(), same(reply.StatusCode, step.want))
		})
		s.daemon.Stop()
	}
}

func TestAnInstanceThatJoinsLaterKeepsItsConnections(t *testing.T) {
	s := newRoutingStack(t)
	s.start()
	for _, proto := range []string{"h1", "h2"} {
		service := tagged(proto, "domain="+proto+".test", "proto="+proto)
		for range 2 {
			o := s.unstartedOrigin("127.0.0.1")
			o.Config.Protocols = new(http.Protocols)
			o.Config.Protocols.SetHTTP1(true)
			o.Config.Protocols.SetUnencryptedHTTP2(true)
			o.Start()
			s.register("default", service, o.address)
			s.waitForAnswer(proto+".test", "/", http.StatusOK, o.address)
		}
		client, peers := &http.Client{Transport: &http.Transport{}}, map[string]bool{}
		for range 30 {
			peers[send(client, "http://"+s.ingress, proto+".test", nil).header.Get("Seen-Peer")] = true
		}
		if client.CloseIdleConnections(); len(peers) > 10 {
			t.Errorf("%s: 30 requests took %d connections", proto, len(peers))
		}
	}
}

func TestAnInstanceThatJoinsLaterIsCheckedOverItsLink(t *testing.T) {
	s := newRoutingStack(t)
	s.start()
	for name, tags := range map[string][]string{
		"tls": {"ssl=noverify"}, "proxy": {"send-proxy"}, "both": {"ssl=noverify", "send-proxy"}, "h2": {"proto=h2"}, "h2-tls": {"proto=h2", "ssl=noverify"},
	} {
		// The interval also bounds a check's TLS handshake, which is slow on a busy machine.
		service := tagged(name, append(tags, "domain="+name+".test", "check.path=/health", "check.interval=500ms")...)
		for range 2 {
			o := s.unstartedOrigin("127.0.0.1")
			if slices.Contains(tags, "send-proxy") {
				o.Listener = rig.AfterProxyHeader{Listener: o.Listener}
			}
			if o.EnableHTTP2 = slices.Contains(tags, "proto=h2"); slices.Contains(tags, "ssl=noverify") {
				o.StartTLS()
			} else {
				o.Config.Protocols = new(http.Protocols)
				o.Config.Protocols.SetHTTP1(!o.EnableHTTP2)
				o.Config.Protocols.SetUnencryptedHTTP2(true)
				o.Start()
			}
			s.register("default", service, o.address)
			s.waitForAnswer(name+".test", "/", http.StatusOK, o.address)
			// The daemon probes it once. The other checks are HAProxy's.
			s.eventually("HAProxy's checks reach "+name, func() error { return same(o.checks.Load() > 4, true) })
			s.check(visit{url: "http://" + name + ".test", status: 200, body: o.address})
		}
	}
}
