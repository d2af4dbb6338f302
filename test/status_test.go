package test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
	"github.com/haproxynomad/haproxy-nomad/models"
)

func TestAServerThatIsDownSaysWhy(t *testing.T) {
	s := newRoutingStack(t)
	s.start()
	app := s.unstartedOrigin("127.0.0.1")
	app.Listener.Close()
	s.register("default", tagged("web", "domain=web.test", "check.path=/health", "check.interval=200ms"), app.address)
	s.waitForProblem("default/web", "connection refused")
	// The daemon's own probes end a second after the check's interval, and HAProxy's go on.
	began := time.Now()
	s.eventually("the probes have ended", func() error { return same(time.Since(began) > 2*time.Second, true) })

	var err error
	app.Listener, err = net.Listen("tcp", app.address)
	testbed.Must(t, err)
	app.sick.Store(true)
	app.Start()
	s.waitForProblem("default/web", "HTTP 503")
	s.expectSoon(s.command("check"), 1, "FAIL  service default/web", "HTTP 503")
	app.sick.Store(false)
	s.waitForNoProblem()
	app.sick.Store(true)
	s.waitForProblem("default/web", "HTTP 503")
	if server := s.status().Services[0].Servers[0]; server.Health != models.HealthDown || !strings.Contains(server.Detail, "HTTP 503") {
		t.Errorf("the server is %+v", server)
	}
}

func TestAHostThatFailsIsNeverGreen(t *testing.T) {
	s := newRoutingStack(t)
	s.configure("haproxy_nomad:\n  policies: {sso: {forward_auth: {url: 'http://" + closedPort + "/'}}, login: {forward_auth: {service: auth/none}}}\n")
	s.start()
	plain, sick, secure := s.origin().address, s.origin(), s.unstartedOrigin("127.0.0.1")
	sick.sick.Store(true)
	secure.StartTLS()
	cutting := s.unstartedOrigin("127.0.0.1")
	cutting.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "100000")
		_, _ = w.Write(make([]byte, 50000))
	})
	cutting.Start()
	cases := []struct{ name, address, tag, cause string }{
		{"weightless", plain, "weight=0", "weight 0"}, {"sick", sick.address, "enable", "answer 5xx"},
		{"nottls", plain, "ssl=noverify,check=off", "Remove the tag ssl"}, {"tls", secure.address, "enable", "the tag ssl"},
		{"noth2", plain, "proto=h2,check=off", "proto"}, {"closed", closedPort, "check=off", "can't connect"},
		{"cutting", cutting.address, "enable", "no valid reply"},
		{"guarded", plain, "policy=sso", "policy sso lets nobody in"}, {"unguarded", plain, "policy=login", "auth/none has no instance"},
	}
	job := testbed.Job{ID: "all"}
	for _, c := range cases {
		job.Services = append(job.Services, testbed.At(tagged(c.name, append(strings.Split(c.tag, ","), "domain="+c.name+".test")...), c.address)...)
	}
	s.nomad.Run(job)
	gone := s.register("default", tagged("gone", "domain=gone.test"), plain)
	s.waitForAnswer("gone.test", "/", http.StatusOK, plain)
	s.nomad.StopJob(gone)
	s.waitForProblem("default/gone", "no instance, so its routes answer 503")

	ctx, stop := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	for _, c := range cases {
		clients.Go(func() {
			for pace := time.Tick(50 * time.Millisecond); ctx.Err() == nil; <-pace {
				ask(s.ingress, c.name+".test", "/")
			}
		})
	}
	for _, c := range cases {
		s.waitForProblem("default/"+c.name+":", c.cause)
	}
	metrics := s.rest(http.MethodGet, "/metrics", "", http.StatusOK)
	for _, want := range []string{`service_errors{namespace="default",service="gone"`, `errors_per_second{proxy="nomad-backend-default-sick"`} {
		if !strings.Contains(metrics, want) {
			t.Errorf("the metrics lack %s", want)
		}
	}
	s.expectSoon(s.command("explain", "sick.test"), 0, "Served, but its last requests have all failed", "answer 5xx")
	s.expectSoon(s.command("explain", "closed.test"), 1, "Not served", "can't connect")
	sick.sick.Store(false)
	s.eventually("it is served again", func() error {
		return same(slices.ContainsFunc(s.status().Problems, func(p models.Problem) bool { return p.Service == "sick" }), false)
	})
}

func TestMisspeltTagsAndLostConflicts(t *testing.T) {
	s := newRoutingStack(t)
	s.nomad.CreateNamespace("other")
	app := s.origin().address
	s.register("default", tagged("winner", "domain=web.test"), app)
	s.waitForRegistrations("default", "winner", 1)
	loser := s.register("other", tagged("loser", "domain=web.test"), app)
	s.waitForRegistrations("other", "loser", 1)
	s.expect(s.command("check"), 1, "FAIL  service other/loser", "claimed it first")
	s.start()
	s.waitForProblem("other/loser", "claimed it first")
	s.nomad.StopJob(loser)
	s.waitForNoProblem()
	s.expectSoon(s.command("check"), 0)

	job := testbed.Job{ID: "typos"}
	for i := range 5 {
		job.Services = append(job.Services, testbed.At(testbed.Service{Name: fmt.Sprint("t", i), Tags: []string{[]string{"haprxy.domain=t.test", "haproxy_domain=t.test"}[i%2]}}, app)...)
	}
	s.nomad.Run(job)
	for _, service := range job.Services {
		s.waitForProblem("default/"+service.Name, "did you mean haproxy.domain")
	}
	s.expectSoon(s.command("status"), 0, "and 4 like it")
}

func TestExplain(t *testing.T) {
	s := newRoutingStack(t)
	second, inner, scrape := s.listener(), s.listener(), s.listener()
	s.configure("haproxy_nomad:\n  entrypoints: {inner: {bind: '" + inner + "', default: false}}\n  policies: {slow: {rate_limit: {requests: 99, per: 1s}}}\n")
	s.start("--http-bind", second, "--metrics-bind", scrape)
	site, api := s.origin().address, s.origin().address
	s.register("default", tagged("private", "domain=private.test", "entrypoint=inner"), site)
	s.register("default", tagged("off", "domain=nowhere.test", "enable=false"), site)
	s.register("default", tagged("site", "domain=*.shop.test"), site)
	s.register("default", tagged("api", "route=www.shop.test/api", "strip-path", "policy=slow", "allow=127.0.0.1"), api)
	s.await(visit{url: "http://www.shop.test/api", status: 200, body: api}, visit{to: second, url: "http://www.shop.test/apiary", status: 200, body: site},
		visit{to: inner, url: "http://private.test", status: 200}, visit{to: scrape, url: "http://any/metrics", status: 200})

	s.expectSoon(s.command("explain", urlOn(s.ingress, "WWW.shop.test", "/api/x")), 0, "Served", "http, on", "slow: rate limit", "127.0.0.1/32", "/api is stripped", api+" is up")
	s.expectSoon(s.command("explain", urlOn(second, "www.shop.test", "/apiary")), 0, "*.shop.test", site+" is up")
	s.expectSoon(s.command("explain", urlOn(s.ingress, "private.test", "/")), 1, "404", "on entrypoint inner")
	s.expectSoon(s.command("explain", urlOn(s.ingress, "nowhere.test", "/")), 1, "default/off is left out")
	s.expectSoon(s.command("explain", urlOn(s.ingress, "www.shop.test", "/api/%2e%2e/x")), 1, "400")
	s.expect(s.command("explain", "https://www.shop.test"), 1, "none takes this scheme")
	s.expect(s.command("explain", "ftp://a"), 1, "expected a URL")
	s.rest(http.MethodGet, "/v3/explain?url=private.test", "", http.StatusOK)
}
