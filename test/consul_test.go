package test

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// consulStack is a routing stack whose Nomad has a Consul.
type consulStack struct {
	*stack
	consul *testbed.Consul
}

// newConsulStack gives the source that Consul, without a token. The test starts the daemon.
func newConsulStack(t *testing.T, options testbed.ConsulOptions) *consulStack {
	testbed.OptionalProgram(t, "CONSUL_BIN", "consul")
	t.Parallel()
	consul := testbed.StartConsul(t, options)
	s := &consulStack{stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{Consul: consul})), consul}
	s.haproxy.Start()
	s.flags = []string{"--http-bind", s.ingress}
	s.configure("", s.consulField())
	return s
}

func (s *consulStack) consulField(more ...string) string {
	return "consul: {" + strings.Join(append(more, "address: '"+s.consul.Address+"'"), ", ") + "}"
}

func (s *consulStack) awaitInConsul(name string, count int) (ids []string) {
	s.Helper()
	s.eventually(fmt.Sprintf("Consul has %d instances of %s", count, name), func() (err error) {
		ids, err = s.consul.IDs(name)
		return errors.Join(err, same(len(ids), count))
	})
	return ids
}

// awaitDeployment waits until a job's newest version has been rolled out.
func (s *stack) awaitDeployment(job string) {
	s.Helper()
	s.eventually(job+" is deployed", func() error {
		var newest struct{ Version int }
		var deployment struct {
			JobVersion int
			Status     string
		}
		s.nomad.Call(http.MethodGet, "/v1/job/"+job, nil, &newest)
		s.nomad.Call(http.MethodGet, "/v1/job/"+job+"/deployment", nil, &deployment)
		return errors.Join(same(deployment.JobVersion, newest.Version), same(deployment.Status, "successful"))
	})
}

func inConsul(name string, tags ...string) testbed.Service {
	return testbed.InConsul(tagged(name, tags...))
}

func TestAJobInConsulIsServedLikeAnyOther(t *testing.T) {
	s := newConsulStack(t, testbed.ConsulOptions{})
	s.nomad.CreateNamespace("shop")
	first, second, native, theirs := s.origin().address, s.origin().address, s.origin().address, s.origin().address
	s.register("shop", inConsul("web", "domain=shop.test"), theirs)
	s.awaitInConsul("web", 1)
	s.start()
	s.waitForProbe("/readyz")
	s.check(visit{url: "http://shop.test/", status: 200, body: theirs})

	job := s.register("default", inConsul("web", "domain=web.test,shop.test"), first)
	s.waitForProblem("default/web", "shop.test")
	s.answersOnly("web.test", first)
	s.answersOnly("shop.test", theirs)

	s.register("default", inConsul("web", "domain=web.test"), first)
	s.waitForNoProblem()
	s.register("default", inConsul("web", "domain=web.test"), first, second)
	s.serves(webBackend, first, second)
	s.nomad.Run(testbed.Job{ID: "other", Services: testbed.At(routed("web", "web.test"), native)})
	s.serves(webBackend, first, second, native)
	s.register("default", inConsul("web", "domain=web.test"), second)
	s.serves(webBackend, second, native)
	s.expectSoon(s.command("status", "default/web"), 0, second, "web", "node-")
	s.expectSoon(s.command("check"), 0, "Consul: reachable")

	s.nomad.StopJob(job)
	s.serves(webBackend, native)
	s.waitForNoProblem()
}

func TestOnlyWhatNomadVouchesForIsTakenFromConsul(t *testing.T) {
	s := newConsulStack(t, testbed.ConsulOptions{})
	s.start()
	app, intruder := s.origin().address, s.origin().address
	s.register("default", inConsul("web", "domain=web.test"), app)
	s.nomad.Run(testbed.Job{ID: "native", Services: testbed.At(routed("native", "native.test"), app)})
	ended := s.register("default", inConsul("ended", "domain=ended.test"), app)
	s.answersOnly("web.test", app)
	webID, endedID := s.awaitInConsul("web", 1)[0], s.awaitInConsul("ended", 1)[0]
	s.nomad.StopJob(ended)
	s.awaitInConsul("ended", 0)
	s.eventually("the allocation has ended", func() error { return same(s.nomad.Allocations("default", "ended")[0].ClientStatus, "complete") })

	mesh := inConsul("mesh", "domain=mesh.test")
	mesh.Connect = &testbed.Connect{Native: true}
	s.register("default", mesh, app)
	s.waitForProblem("default/mesh", "Consul Connect")

	// Nomad would remove such ids from its own agent, so they go straight into the catalog.
	_, appPort, _ := strings.Cut(app, ":")
	nativeID := "_nomad-task-" + s.nomad.Allocations("default", "native")[0].ID + "-group-group-native-" + appPort
	for i, c := range []struct{ name, id, reason string }{
		{"web", "by-hand", "no Nomad job has registered it"},
		{"web", "_nomad-task-00000000-0000-0000-0000-000000000000-group-group-web-1", "no such allocation"},
		{"other", strings.Replace(webID, "-web-", "-other-", 1), "has no such service"},
		{"native", nativeID, "has no such service"},
		{"ended", endedID, "lost or finished"},
		{"web", webID, ""},
	} {
		s.consul.Call(http.MethodPut, "/v1/catalog/register", map[string]any{"Node": fmt.Sprint("stranger", i), "Address": "127.0.0.1", "Service": map[string]any{
			"ID": c.id, "Service": c.name, "Port": netip.MustParseAddrPort(intruder).Port(), "Tags": []string{"haproxy.domain=web.test,stolen.test"},
		}}, nil)
		if c.reason != "" {
			s.waitForProblem("/"+c.name, c.reason)
		}
	}
	s.register("default", inConsul("last", "domain=last.test"), app)
	s.answersOnly("last.test", app)
	s.serves(webBackend, app)
	s.check(visit{url: "http://stolen.test/", status: 404}, visit{url: "http://mesh.test/", status: 404}, visit{url: "http://native.test/", status: 200, body: app})
}

func TestConsulsChecksDecide(t *testing.T) {
	s := newConsulStack(t, testbed.ConsulOptions{})
	s.start()
	mark, app := filepath.Join(testbed.Dir(t), "healthy"), s.origin().address
	scripted := inConsul("scripted", "domain=scripted.test")
	scripted.Checks = []testbed.Check{{Type: "script", TaskName: "task", Command: "/bin/sh", Args: []string{"-c", "test -e " + mark + " || { echo unwell; exit 2; }"}, Interval: time.Second, Timeout: time.Second}}
	// The origin takes connections, and speaks no gRPC.
	grpc := inConsul("grpc", "domain=grpc.test")
	grpc.Checks = []testbed.Check{{Type: "grpc", Interval: time.Second, Timeout: time.Second}}
	// Consul makes its first check at a random time within the interval.
	quick := inConsul("quick", "domain=quick.test")
	quick.Checks = testbed.HTTPCheck("/health", time.Hour)
	for _, service := range []testbed.Service{scripted, grpc, quick} {
		s.register("default", service, app)
	}
	s.answersOnly("quick.test", app)
	s.await(visit{url: "http://scripted.test/", status: 503}, visit{url: "http://grpc.test/", status: 503})
	s.expectSoon(s.command("status", "scripted"), 0, "by Consul's check")
	s.expectSoon(s.command("status", "grpc"), 0, "by Consul's check")
	s.check(visit{url: "http://scripted.test/", status: 503}, visit{url: "http://grpc.test/", status: 503})

	testbed.WriteFile(t, mark, "")
	s.answersOnly("scripted.test", app)
	testbed.Must(t, os.Remove(mark))
	s.await(visit{url: "http://scripted.test/", status: 503})
	// Consul shows a check's output only from its first change of status.
	s.expectSoon(s.command("status", "scripted"), 0, "unwell")

	for _, maintenance := range []string{"/v1/agent/service/maintenance/" + s.awaitInConsul("quick", 1)[0], "/v1/agent/maintenance"} {
		s.consul.Call(http.MethodPut, maintenance+"?enable=true", nil, nil)
		s.await(visit{url: "http://quick.test/", status: 503})
		s.consul.Call(http.MethodPut, maintenance+"?enable=false", nil, nil)
		s.answersOnly("quick.test", app)
	}
}

func TestAJobChangesItsProviderAndHasACanaryWithNoLoss(t *testing.T) {
	s := newConsulStack(t, testbed.ConsulOptions{})
	s.start()
	service := routed("web", "web.test")
	service.PortLabel, service.Checks = "http", testbed.HTTPCheck("/health", time.Second)
	job := testbed.Job{
		ID: "web", Command: program("app"), Ports: []string{"http"}, ShutdownDelay: time.Second,
		Update: &testbed.Update{MaxParallel: 1, MinHealthyTime: time.Second},
	}
	// A new version replaces the allocations. Another provider alone is an update in place.
	deploy := func(provider, version string, count int) {
		t.Helper()
		service.Provider = provider
		job.Services, job.Count, job.Env = []testbed.Service{service}, count, map[string]string{"VERSION": version, "WARMUP": "500ms"}
		s.nomad.Run(job)
		s.awaitDeployment(job.ID)
		s.awaitInConsul("web", map[string]int{"consul": count}[provider])
		s.awaitHealthy(count)
	}
	deploy("consul", "v1", 1)
	patrol := s.rig().StartPatrol(rig.Visit{URL: "http://web.test/", Status: http.StatusOK})
	unreloaded := s.noReload()
	deploy("nomad", "v1", 1)
	deploy("consul", "v1", 1)
	deploy("consul", "v1", 2)
	deploy("nomad", "v2", 2)
	deploy("consul", "v3", 2)
	unreloaded()

	service.CanaryTags, job.Update.Canary = []string{"haproxy.domain=canary.test"}, 1
	job.Services, job.Env["VERSION"] = []testbed.Service{service}, "v4"
	s.nomad.Run(job)
	s.eventually("the canary has its own host", func() error { return same(strings.HasPrefix(ask(s.ingress, "canary.test", "/").body, "v4"), true) })
	for body := range s.tally(s.ingress, "web.test", 12) {
		testbed.Must(t, same(strings.HasPrefix(body, "v3"), true))
	}
	s.promote(job.ID)
	s.awaitDeployment(job.ID)
	s.eventually("the new version has taken over", func() (err error) {
		for body := range s.tally(s.ingress, "web.test", 12) {
			err = errors.Join(err, same(strings.HasPrefix(body, "v4"), true))
		}
		return err
	})
	patrol.Stop()
}

func TestWithoutConsulItsJobsAreNamed(t *testing.T) {
	s := newConsulStack(t, testbed.ConsulOptions{})
	s.configure("")
	s.start()
	s.waitForProbe("/readyz")
	app := s.origin().address
	s.register("default", inConsul("database"), app)
	s.register("default", inConsul("web", "domain=web.test"), app)
	s.register("default", testbed.InConsul(traefikTagged("wiki")), app)
	const named = "does not read: default/web, default/wiki"
	s.waitForProblem(named, "--consul")
	s.expect(s.command("check"), 0, named)
	s.expect(s.command("status", "web"), 0, "it registers in Consul")
	migrate := s.command("migrate")
	migrate.Env = append(migrate.Env, "CONSUL_HTTP_ADDR="+s.listener())
	s.expect(migrate, 0, "FIRST: Check the address and the token under consul", "default/wiki: may work", "its tags are those of its job")
	s.daemon.Stop()

	run := s.command("run", "--file=", "--consul")
	run.Env = append(run.Env, "NOMAD_ADDR="+s.nomad.Address, "CONSUL_HTTP_ADDR="+s.consul.Address)
	s.startCommand(run)
	s.answersOnly("web.test", app)
}

func TestASourcesFiltersApplyToConsul(t *testing.T) {
	s := newConsulStack(t, testbed.ConsulOptions{})
	s.configure("", s.consulField("exposed_by_default: false"), "datacenters: [dc1]")
	s.start()
	app := s.origin().address
	s.register("default", inConsul("private", "domain=private.test"), app)
	s.register("default", inConsul("web", "domain=web.test", "enable=true"), app)
	s.waitForProblem("default/private", "enable=true")
	s.waitForHealth(app, models.HealthUp)
	s.daemon.Stop()
	s.configure("", s.consulField(), "datacenters: [dc2]")
	s.start()
	s.waitForProblem("default/web", `datacenter "dc1"`)
}
