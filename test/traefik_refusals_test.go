package test

import (
	"cmp"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func TestARouterThatCannotBeHonouredOpensNothing(t *testing.T) {
	s := newRoutingStack(t)
	s.configure("", "traefik_tags: true", "allowed_networks: [127.0.0.1/32]")
	s.start()
	app, job := s.origin().address, testbed.Job{ID: "all"}
	const guarded = "r.admin.middlewares=m"
	cases := map[string][]string{
		"no running service":         {guarded},
		`no policy "sso"`:            {"r.admin.middlewares=sso@file"},
		"plugin is not supported":    {guarded, "m.m.plugin.geoblock.allow=NL"},
		"can't check one of its":     {guarded, "m.m.basicauth.users=ann:$apr1$H6uskkkW$IgXLP6ewTrSuBkTrqE8wj/"},
		"outside allowed_networks":   {guarded, "m.m.forwardauth.address=http://127.0.0.2:1/"},
		"trusted_proxies":            {guarded, "m.m.ipallowlist.sourcerange=10.0.0.0/8", "m.m.ipallowlist.ipstrategy.depth=2"},
		"holds itself":               {guarded, "m.m.chain.middlewares=m"},
		"from host to host":          {guarded, "m.m.redirectregex.regex=^http://x/(a|b)", "m.m.redirectregex.replacement=/"},
		`"middleware" is not`:        {"r.admin.middleware=typo"},
		"regular expressions":        {guarded, "m.m.ipallowlist.sourcerange=10.0.0.0/8", "r.admin.rule=PathRegexp('^/by-pattern.*')", "r.admin.priority=99"},
		"its rule: regular":          {"r.admin.rule=Host('HOST') && PathRegexp('^/admin.*')", "r.admin.service=noop@internal"},
		"needs the operator's grant": {guarded, "m.m.ipallowlist.sourcerange=10.0.0.0/8", "r.admin.rule=PathPrefix('/by-prefix')", "r.admin.priority=99"},
		"holds a line break":         {guarded, "m.m.basicauth.users=" + annsBcrypt(t), "m.m.basicauth.realm=a\nb"},
		"printable ASCII":            {guarded, "m.m.headers.customrequestheaders.A=b\nc"},
		"Header is not supported":    {"r.admin.rule=Host('HOST') && PathPrefix('/admin') && Header('A', 'b')", "haproxy.allow=127.0.0.1"},
	}
	// A router without a host closes its path on all, so each has its own.
	hostless := map[string]string{"regular expressions": "/by-pattern", "needs the operator's grant": "/by-prefix"}
	names := map[string]string{}
	for reason, tags := range cases {
		name := fmt.Sprint("s", len(names))
		tags = append([]string{"r.open.rule=Host('" + name + ".test')", "r.admin.rule=Host('" + name + ".test') && PathPrefix('/admin')"}, tags...)
		for i := range tags {
			tags[i] = strings.NewReplacer("HOST", name+".test", "m.m.", "m."+name+".", "middlewares=m", "middlewares="+name).Replace(tags[i])
		}
		names[reason], job.Services = name, append(job.Services, testbed.At(traefikTagged(name, tags...), app)...)
	}
	s.nomad.Run(job)
	for reason, name := range names {
		s.waitForProblem("default/"+name+":", "router admin", reason)
		site, path := "http://"+name+".test", cmp.Or(hostless[reason], "/admin")
		s.await(visit{url: site + "/", status: 200})
		s.check(visit{url: site + path + "/x", status: 404}, visit{url: fmt.Sprintf("%s/%%%x%s", site, path[1], path[2:]), status: 400}, visit{url: site + "/" + path, status: 400})
	}
}

func TestALineBreakInATagOpensNothing(t *testing.T) {
	s := newRoutingStack(t)
	s.configure(officePolicy)
	s.start()
	app := s.origin().address
	s.register("default", tagged("site", "domain=site.test"), app)
	s.register("default", tagged("ours", "route=site.test/ours", "policies=office", "note=two\nlines"), app)
	s.register("default", tagged("open", "domain=open.test", "note=two\nlines"), app)
	s.waitForProblem("default/ours", "no route", "line break")
	s.waitForProblem("default/open", "no instance that can be a server", "line break")
	s.await(visit{url: "http://site.test/", status: 200}, visit{url: "http://site.test/ours", status: 404})
}

func TestABlockThatRedirectsStillBlocksOverHTTPS(t *testing.T) {
	d := newDuel(t)
	d.add("site", "r.site.rule=Host('site.test')", "r.block.rule=Host('site.test') && PathPrefix('/admin')", "r.block.service=noop@internal",
		"r.block.middlewares=up", "m.up.redirectscheme.scheme=https", "r.other.rule=Host('other.test')", "r.other.tls=true", "r.other.entrypoints=webSecure")
	d.begin()
	d.agree(visit{url: "http://site.test/admin", status: 302}, visit{url: "http://site.test/", status: 200})
	if theirs, ours := d.outcomes(visit{to: "webSecure", url: "https://site.test/admin"}); theirs != "404" || ours != "418" {
		t.Errorf("Traefik gives %s, and we give %s", theirs, ours)
	}
}

func TestARefusedGuardClosesWhatItGuardsOnOtherServices(t *testing.T) {
	s := newRoutingStack(t)
	s.configure("", "traefik_tags: true")
	s.start()
	s.nomad.CreateNamespace("other")
	app := s.origin().address
	s.register("default", traefikTagged("app", "r.app.rule=Host('app.test') || Host('free.test')"), app)
	s.register("other", traefikTagged("stranger", "r.stranger.rule=Host('app.other')"), app)
	guard := s.register("default", traefikTagged("guard", "m.near.ipallowlist.sourcerange=10.0.0.0/8",
		"r.admin.rule=HostRegexp('^app[.]') && PathPrefix('/admin')", "r.admin.middlewares=near",
		"r.metrics.rule=PathRegexp('^/metrics')", "r.metrics.priority=999", "r.metrics.middlewares=near",
		"r.last.rule=PathRegexp('^/last')", "r.last.priority=1", "r.last.middlewares=near"), app)
	s.waitForProblem("default/app", "app.test/admin is closed", "guard may be meant")
	s.await(visit{url: "http://app.test/", status: 200}, visit{url: "http://app.other/admin", status: 200}, visit{url: "http://app.other/metrics", status: 200})
	s.check(visit{url: "http://app.test/admin", status: 404}, visit{url: "http://free.test/metrics", status: 404},
		visit{url: "http://free.test/admin", status: 200}, visit{url: "http://app.test/last", status: 200})
	s.nomad.StopJob(guard)
	s.await(visit{url: "http://app.test/admin", status: 200})
}

func TestARefusedRouterLeavesAloneWhatItCannotMatch(t *testing.T) {
	s := newRoutingStack(t)
	s.configure("", "traefik_tags: true")
	s.start()
	app := s.origin().address
	s.register("default", tagged("shop", "domain=shop.test,*.apps.test,pr.preview.test"), app)
	tags := []string{"m.near.ipallowlist.sourcerange=10.0.0.0/8", "m.gzip.compress=true", "r.packed.rule=PathRegexp('.')", "r.packed.priority=999", "r.packed.middlewares=gzip"}
	for name, rule := range map[string]string{
		"bracket": "Host('new.test') && PathPrefix('/api'", "bare": "Host(new.test)",
		"two": "HostRegexp('{sub:[a-z]+}.preview.test')", "three": "HostRegexp('^pr-[0-9]{1,5}[.]preview[.]test$')",
	} {
		tags = append(tags, "r."+name+".rule="+rule, "r."+name+".priority=999", "r."+name+".middlewares=near")
	}
	s.register("default", traefikTagged("new", tags...), app)
	s.waitForProblem("default/shop", "pr.preview.test is closed")
	s.await(visit{url: "http://pr.preview.test/", status: 404}, visit{url: "http://shop.test/", status: 200}, visit{url: "http://a.apps.test/", status: 200})
}

func TestADynamicBackendIsNeverOpenUnderARefusedGuard(t *testing.T) {
	s := newRoutingStack(t, "--dynamic-backends")
	s.configure("", "traefik_tags: true")
	s.start()
	app := s.origin().address
	s.register("default", traefikTagged("guard", "m.near.ipallowlist.sourcerange=10.0.0.0/8", "r.admin.rule=HostRegexp('^app') && PathPrefix('/admin')", "r.admin.middlewares=near"), app)
	s.serves(backendOf("default", "guard"), app)
	defer s.keepVisiting(visit{url: "http://app.test/admin"}, 0, 404)()
	s.register("default", tagged("app", "domain=app.test"), app)
	s.await(visit{url: "http://app.test/", status: 200})
}

func TestMiddlewaresAreSharedWithinANamespace(t *testing.T) {
	s := newRoutingStack(t)
	s.configure("", "traefik_tags: true")
	s.start()
	s.nomad.CreateNamespace("other")
	app := s.origin().address
	s.register("default", traefikTagged("user", "r.user.rule=Host('user.test')", "r.user.middlewares=sso"), app)
	s.register("other", traefikTagged("stranger", "r.stranger.rule=Host('stranger.test')", "r.stranger.middlewares=sso"), app)
	s.waitForProblem("default/user", "no running service")
	address := strings.Replace(s.authService().URL, "127.0.0.1", "localhost", 1)
	lender := s.register("default", traefikTagged("lender", "r.lender.rule=Host('lender.test')", "m.sso.forwardauth.address="+address), app)
	asked, admitted := visit{url: "http://user.test/", status: 302}, visit{url: "http://user.test/", sends: headers("Cookie: session=good"), status: 200}
	s.await(asked, admitted, visit{url: "http://lender.test/", status: 200})
	s.check(visit{url: "http://stranger.test/", status: 404})

	unreloaded := s.noReload()
	s.daemon.Stop()
	s.start()
	s.waitForProbe("/readyz")
	s.check(asked, admitted)
	unreloaded()

	s.nomad.StopJob(lender)
	admitted.status = 404
	s.await(admitted)
}

func TestTraefiksTagsThatHaveNoEffectAreNamed(t *testing.T) {
	s := newRoutingStack(t)
	s.start()
	app := s.origin().address
	s.register("default", traefikTagged("only", "r.only.rule=Host('only.test')"), app)
	s.register("default", traefikTagged("both", "r.both.rule=Host('old.test')", "r.both.middlewares=login", "r.both.entrypoints=inner", "haproxy.domain=new.test"), app)
	s.waitForProblem("default/only", "traefik_tags: true")
	s.waitForProblem("default/both", "middlewares login")
	s.waitForProblem("default/both", "entrypoints inner")

	s.configure("", "traefik_tags: true")
	s.daemon.Signal(syscall.SIGHUP)
	s.await(visit{url: "http://only.test/", status: 200}, visit{url: "http://new.test/", status: 200})
	s.check(visit{url: "http://old.test/", status: 404})
}

func TestATraefikCanaryStaysDarkUntilItIsPromoted(t *testing.T) {
	s := newRoutingStack(t)
	s.configure("", "traefik_tags: true")
	s.start()
	service := traefikTagged("web", "r.web.rule=Host('shop.test')", "r.web.middlewares=cut", "m.cut.stripprefix.prefixes=/a")
	service.CanaryTags = traefikTagged("web", "traefik.nomad.canary=true", "r.next.rule=Host('next.test')").Tags
	service.Checks = testbed.HTTPCheck("/health", time.Second)
	job := appJob("web", 1, service)
	job.ShutdownDelay, job.Update = 2*time.Second, &testbed.Update{MaxParallel: 1, Canary: 1, MinHealthyTime: time.Second}
	s.nomad.Run(job)
	s.waitForVersion(s.ingress, "shop.test", "v1", 1)
	traffic := s.startLoad(s.ingress, "shop.test")
	job.Env = map[string]string{"VERSION": "v2"}
	s.nomad.Run(job)
	s.waitForVersion(s.ingress, "next.test", "v2", 1)
	if main, own := s.share("shop.test", "v2"), s.share("next.test", "v2"); main != 0 || own != 100 {
		t.Errorf("the canary has %d%% of the service's host and %d%% of its own", main, own)
	}
	s.promote("web")
	s.waitForVersion(s.ingress, "shop.test", "v2", 1)
	traffic.lostNothing()
}
