package test

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
	"github.com/haproxynomad/haproxy-nomad/models"
)

func (s *stack) explain(address string) models.Explanation {
	s.Helper()
	var all []models.Explanation
	testbed.Must(s, json.Unmarshal([]byte(s.rest(http.MethodGet, "/v3/explain?url="+url.QueryEscape(address), "", http.StatusOK)), &all))
	return all[0]
}

// foreseenReply picks the reply for a client on 127.0.0.1 that has no credentials and is within each rate limit.
func foreseenReply(e models.Explanation) models.Reply {
	holds := func(r models.Reply) bool {
		return !strings.HasPrefix(r.When, "past the rate limit") && !strings.Contains(r.When, "outside 127.0.0.1")
	}
	return e.Replies[slices.IndexFunc(e.Replies, holds)]
}

// agreesWithExplain makes a request. isForeseen is false if explain has said that it can't know.
func (s *stack) agreesWithExplain(address string) (isForeseen bool, err error) {
	explanation := s.explain(address)
	got, want := s.try(visit{url: address}), foreseenReply(explanation)
	switch {
	case want.Status == 0 && want.Instances == nil:
		return false, nil
	case want.Status != 0 && got.status == want.Status && got.header.Get("Seen-URI") == "":
	case want.Instances != nil && slices.Contains(want.Instances, got.body) && explanation.Served:
	default:
		return true, fmt.Errorf("%s gets %v, and is explained as %+v", address, got, explanation)
	}
	if got.status >= 400 && want.When == "" && explanation.Served {
		return true, fmt.Errorf("%s gets %v, and is called served: %+v", address, got, explanation)
	}
	return true, nil
}

const seededPolicies = `haproxy_nomad:
  namespace_policies: {default: [marked]}
  policies:
    marked: {response_headers: {X-Mark: a}}
    office: {allow: [127.0.0.6]}
    local: {allow: [127.0.0.1]}
    staff: {basic_auth: {users: ["` + annsLine + `"]}}
    fair: {rate_limit: {requests: 100000, per: 1s}}
    shut: {haproxy: ["http-request set-header A b", "http-request return status 503"]}
    picky: {haproxy: ["http-request deny if { path_end /x }"]}
    moved: {redirect_regex: {regex: "/old$", replacement: /new}}
    sso: {forward_auth: {service: default/absent, path: /}}
`

// seededService gives a service with some routes, restrictions and faults, and its instances.
func seededService(random *rand.Rand, name string, instances []string) []testbed.Service {
	pick := func(all ...string) string { return all[random.IntN(len(all))] }
	host, path := pick("a.test", "b.test", "c.test", "x.c.test", "*.c.test", "d.test", "e.test"), pick("", "", "/api", "/api/v2", "/old")
	service := tagged(name, slices.DeleteFunc([]string{
		"route=" + host + path,
		pick("", "", "", "", "policies=office", "policies=local", "policies=staff", "policies=fair,moved", "policies=shut", "policies=picky",
			"policies=sso", "policies=staff,shut", "policies=undefined", "allow=127.0.0.6"),
		pick("", "", "", "", "", "strip-path", "maintenance=true", "match.query=beta:1", "match.header=X-Beta:1", "redirect=/api/x /old", "timeout.server=30", "weight=0"),
	}, func(tag string) bool { return tag == "" })...)
	if random.IntN(4) == 0 && !strings.HasPrefix(host, "*") {
		service = traefikTagged(name, "r."+name+".rule=Host('"+host+"') && PathPrefix('"+path+"/')", "r."+name+".middlewares="+name, "m."+name+"."+pick(
			"stripprefix.prefixes=/api", "redirectscheme.scheme=https", "ipallowlist.sourcerange=10.0.0.0/8", "basicauth.users="+annsLine, "plugin.unknown.a=b"))
	}
	random.Shuffle(len(instances), func(i, j int) { instances[i], instances[j] = instances[j], instances[i] })
	return testbed.At(service, instances[:1+random.IntN(2)]...)
}

func TestExplainForeseesRealRequests(t *testing.T) {
	s := newRoutingStack(t)
	s.configure(seededPolicies, "traefik_tags: true")
	s.start()
	instances := append(s.addresses(5), closedPort)
	asked, foreseen := 0, 0
	for seed := range uint64(8) {
		random, job := rand.New(rand.NewPCG(seed, 1)), testbed.Job{ID: "seeded"}
		// Some names come again, so their backends change, and the others are left with no instance.
		for i := range uint64(12) {
			job.Services = append(job.Services, seededService(random, fmt.Sprint("s", i+2*seed), instances)...)
		}
		marker := fmt.Sprintf("seed%d", seed)
		job.Services = append(job.Services, testbed.At(routed(marker, marker+".test"), s.origin().address)...)
		s.nomad.Run(job)
		s.waitForAnswer(marker+".test", "/", http.StatusOK, "")
		for _, host := range []string{"a.test", "B.test", "c.test", "x.c.test", "y.c.test", "d.test", "e.test", "none.test"} {
			for _, path := range []string{"/", "/x", "/api", "/apiary", "/api/x", "/api/v2/old?beta=1", "/old", "/api/../x", "//api/x", "/?beta=1"} {
				var isForeseen bool
				// The two are read at different moments, so they may differ while the deploy settles.
				s.eventually(fmt.Sprint("explain agrees under seed ", seed), func() (err error) {
					isForeseen, err = s.agreesWithExplain(urlOn(s.ingress, host, path))
					return err
				})
				if asked++; isForeseen {
					foreseen++
				}
			}
		}
	}
	if t.Logf("%d of %d replies were foreseen", foreseen, asked); foreseen < asked*8/10 {
		t.Error("explain says too often that it can't know")
	}
}

func TestAProblemStaysWithItsOwnBackendAndPath(t *testing.T) {
	s := newRoutingStack(t)
	s.start()
	production, page := s.origin(), urlOn(s.ingress, "shop.test", "/")
	s.register("default", routed("shop", "shop.test"), production.address)
	s.waitForAnswer("shop.test", "/", http.StatusOK, production.address)
	s.nomad.Run(testbed.Job{ID: "staging", Services: testbed.At(routed("shop", "staging.test"), closedPort)})
	s.waitForProblem("none of its instances")
	if p := s.status().Problems[0]; p.Backend == "" || p.Backend == backendOf("default", "shop") {
		t.Errorf("the problem is %+v", p)
	}
	s.expect(s.command("explain", page), 0, "Served")

	production.sick.Store(true)
	for range 3 {
		ask(s.ingress, "shop.test", "/broken")
	}
	production.sick.Store(false)
	s.waitForProblem("its last requests have all failed")
	s.expect(s.command("explain", page), 0, "Served", "have all failed")

	s.register("default", tagged("shop", "domain=shop.test", "timeout.server=30"), production.address)
	s.waitForProblem("the last good settings")
	s.expect(s.command("explain", page), 0, "Served")
	s.waitForAnswer("shop.test", "/", http.StatusOK, production.address)
}

func TestExplainNamesLoginsDeadTargetsAndTakenPorts(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	taken, err := net.Listen("tcp", s.listener())
	testbed.Must(t, err)
	defer taken.Close()
	const edge = "haproxy_nomad:\n  policies: {staff: {basic_auth: {users: [%q]}}}\n  entrypoints:\n    web: {bind: %q}\n"
	s.configure(fmt.Sprintf(edge, annsLine, s.ingress))
	s.start()
	s.register("default", tagged("admin", "domain=admin.test", "policies=staff"), s.origin().address)
	s.register("default", tagged("dead", "domain=dead.test", "redirect-from=www.dead.test"), closedPort)
	s.await(visit{url: "http://admin.test", status: 401}, visit{url: "http://www.dead.test", status: 301})
	s.expectSoon(s.command("explain", urlOn(s.ingress, "admin.test", "/")), 0, "Served, but 401 without a password for staff")
	s.expectSoon(s.command("explain", urlOn(s.ingress, "www.dead.test", "/")), 1, "Not served: 301", "the reply is 503")
	s.expect(s.command("explain", "ftp://x"), 1, "expected a URL")

	s.configure(fmt.Sprintf(edge+"    other: {bind: %q}\n", annsLine, s.ingress, taken.Addr()))
	s.daemon.Signal(syscall.SIGHUP)
	s.waitForProblem(taken.Addr().String())
	s.expect(s.command("explain", urlOn(taken.Addr().String(), "admin.test", "/")), 1, "Not served", "does not listen on "+taken.Addr().String())
	s.expect(s.command("status"), 0, "NOT LISTENING on "+taken.Addr().String())
	s.expectSoon(s.command("explain", urlOn(s.ingress, "admin.test", "/")), 0, "Served")
}

func TestAJobThatCannotBePlacedIsNamed(t *testing.T) {
	s := newRoutingStack(t)
	s.start()
	path := s.haproxy.Dir + "/job.hcl"
	testbed.WriteFile(t, path, `job "huge" {
  datacenters = ["dc1"]
  group "app" {
    network {
      port "http" {}
    }
    service {
      name     = "shop"
      provider = "nomad"
      port     = "http"
      tags     = ["haproxy.domain=shop.test"]
    }
    task "app" {
      driver = "raw_exec"
      config {
        command = "/bin/false"
      }
      resources {
        memory = 99000000
      }
    }
  }
}`)
	s.nomad.CLI("job", "run", "-detach", path)
	s.waitForProblem("default/shop", "Nomad can't place group app of job huge", "lack memory")
	s.expect(s.command("explain", urlOn(s.ingress, "shop.test", "/")), 1, "can't place")
	s.expect(s.command("status", "shop"), 0, "can't place")
	s.nomad.CLI("job", "stop", "-detach", "huge")
	s.waitForNoProblem()
}

func TestAFrozenWorkerIsOutOfDateBeforeItIsGivenUp(t *testing.T) {
	s := newRoutingStack(t)
	s.start()
	s.publish("shop", nil, s.origin().address)
	worker, err := strconv.Atoi(s.confirmedWorker())
	testbed.Must(t, err)
	testbed.Must(t, syscall.Kill(worker, syscall.SIGSTOP))
	defer syscall.Kill(worker, syscall.SIGCONT) //nolint:errcheck // It has had a signal before.
	s.eventually("the status says so", func() error {
		return same(strings.HasPrefix(s.status().Stale, "HAProxy's worker has not answered"), true)
	})
	testbed.Must(t, same(strings.HasPrefix(s.explain(urlOn(s.ingress, "shop.test", "/")).Verdict, "Not "), true))
}

func TestRequestsAreCountedAcrossReloadsAndRefusals(t *testing.T) {
	s := newRoutingStack(t)
	s.configure(officePolicy)
	s.start()
	app := s.origin().address
	s.register("default", tagged("inner", "domain=inner.test", "policies=office"), app)
	s.register("default", routed("shop", "shop.test"), app)
	s.serves(backendOf("default", "shop"), app)
	s.await(visit{url: "http://inner.test", status: 403}, visit{url: "http://shop.test", status: 200})
	sum := func(counts []int64) (all int) {
		for _, count := range counts {
			all += int(count)
		}
		return all
	}
	for i := range 4 {
		s.tally(s.ingress, "shop.test", 25)
		for range 25 {
			ask(s.ingress, "inner.test", "/")
		}
		// A cookie takes a reload on every HAProxy.
		s.publish(fmt.Sprint("more", i), []string{"cookie=true"}, app)
	}
	s.eventually("all are counted", func() error {
		status := s.status()
		shop, entrypoint := status.Services[len(status.Services)-1].Traffic, status.Entrypoints[0].Traffic
		if shop == nil || entrypoint == nil {
			return errors.New("there are no figures")
		}
		return errors.Join(same(sum(shop.Requests), 101), same(sum(entrypoint.Refusals) > 100, true))
	})
}

func TestTheJSONLogNamesEachRequestsAllocation(t *testing.T) {
	r, first := startShop(t)
	r.run("--access-log-format", "json")
	old := r.nomad.Allocations("default", "shop")[0].ID
	release := r.hold(first)
	// Another job takes over the service.
	second := r.origin()
	r.nomad.Run(testbed.Job{ID: "next", Services: testbed.At(routed("shop", "shop.test"), second.address)})
	r.nomad.CLI("job", "stop", "-detach", "shop")
	r.answersOnly("shop.test", second.address)
	release()
	logged := func(path string) (line map[string]any) {
		r.eventually("the log has "+path, func() error {
			for text := range strings.Lines(r.daemon.Log()) {
				if line = nil; json.Unmarshal([]byte(text), &line) == nil && line["path"] == path {
					return nil
				}
			}
			return errors.New("it has not")
		})
		return line
	}
	if line := logged("/hold"); line["allocation"] != old || line["job"] != "shop" || line["namespace"] != "default" || line["address"] != first.address {
		t.Errorf("the held request has the line %v", line)
	}
	const trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	got := r.try(visit{url: "http://shop.test/new?a=b", sends: []string{"Traceparent: " + trace}})
	if line := logged("/new?a=b"); line["job"] != "next" || line["id"] != got.header.Get("Got-X-Request-Id") || got.header.Get("Got-Traceparent") != trace {
		t.Errorf("the app got %v, and the line is %v", got.header, line)
	}
	r.try(visit{url: "http://nobody.test/lost", sends: []string{`X-Request-Id: a "b`}})
	if line := logged("/lost"); line["id"] != `a "b` || line["status"] != 404.0 || line["service"] != nil || line["host"] != "nobody.test" {
		t.Errorf("a request without a route has the line %v", line)
	}
}
