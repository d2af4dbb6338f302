package looptest

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func TestARouterThatCannotBeHonouredOpensNothing(t *testing.T) {
	s := newRoutingStack(t)
	s.configure("", "traefik_tags: true", "allowed_networks: [127.0.0.1/32]")
	s.start()
	app, job := s.Origin().Address, testbed.Job{ID: "all"}
	const guarded = "r.admin.middlewares=m"
	cases := map[string][]string{
		"no running service":          {guarded},
		`no policy "sso"`:             {"r.admin.middlewares=sso@file"},
		"plugin is not supported":     {guarded, "m.m.plugin.geoblock.allow=NL"},
		"can't check one of its":      {guarded, "m.m.basicauth.users=ann:$apr1$H6uskkkW$IgXLP6ewTrSuBkTrqE8wj/"},
		"outside allowed_networks":    {guarded, "m.m.forwardauth.address=http://127.0.0.2:1/"},
		"trusted_proxies":             {guarded, "m.m.ipallowlist.sourcerange=10.0.0.0/8", "m.m.ipallowlist.ipstrategy.depth=2"},
		"holds itself":                {guarded, "m.m.chain.middlewares=m"},
		"(a+|b)+":                     {guarded, "m.m.redirectregex.regex=^http://x/(a+|b)+", "m.m.redirectregex.replacement=/"},
		`"middleware" is not`:         {"r.admin.middleware=typo"},
		"its rule: PathRegexp(\"^/by": {guarded, "m.m.ipallowlist.sourcerange=10.0.0.0/8", "r.admin.rule=PathRegexp('^/by-pattern(/.+)*')", "r.admin.priority=99"},
		"its rule: PathRegexp":        {"r.admin.rule=Host('HOST') && PathRegexp('^/admin(/.+)*')", "r.admin.service=noop@internal"},
		"needs the operator's grant":  {guarded, "m.m.ipallowlist.sourcerange=10.0.0.0/8", "r.admin.rule=PathPrefix('/by-prefix')", "r.admin.priority=99"},
		"holds a line break":          {guarded, "m.m.basicauth.users=" + rig.AnnsBcrypt(t), "m.m.basicauth.realm=a\nb"},
		"printable ASCII":             {guarded, "m.m.headers.customrequestheaders.A=b\nc"},
		"HeaderRegexp":                {"r.admin.rule=Host('HOST') && PathPrefix('/admin') && HeaderRegexp('A', 'b')", "haproxy.allow=127.0.0.1"},
	}
	// A router without a host closes its path on all, so each has its own.
	hostless := map[string]string{"its rule: PathRegexp(\"^/by": "/by-pattern", "needs the operator's grant": "/by-prefix"}
	names := map[string]string{}
	for reason, tags := range cases {
		name := fmt.Sprint("s", len(names))
		tags = append([]string{"r.open.rule=Host('" + name + ".test')", "r.admin.rule=Host('" + name + ".test') && PathPrefix('/admin')"}, tags...)
		for i := range tags {
			tags[i] = strings.NewReplacer("HOST", name+".test", "m.m.", "m."+name+".", "middlewares=m", "middlewares="+name).Replace(tags[i])
		}
		names[reason], job.Services = name, append(job.Services, testbed.At(rig.TraefikTagged(name, tags...), app)...)
	}
	s.run(job)
	for reason, name := range names {
		s.WaitForProblem("default/"+name+":", "router admin", reason)
		site, path := "http://"+name+".test", cmp.Or(hostless[reason], "/admin")
		s.Await(visit{URL: site + "/", Status: 200})
		s.Check(visit{URL: site + path + "/x", Status: 404}, visit{URL: fmt.Sprintf("%s/%%%x%s", site, path[1], path[2:]), Status: 400}, visit{URL: site + "/" + path, Status: 400})
	}
}

func TestALineBreakInATagOpensNothing(t *testing.T) {
	s := newRoutingStack(t)
	s.configure(rig.OfficePolicy)
	s.start()
	app := s.Origin().Address
	s.register("default", rig.Tagged("site", "domain=site.test"), app)
	s.register("default", rig.Tagged("ours", "route=site.test/ours", "policies=office", "note=two\nlines"), app)
	s.register("default", rig.Tagged("open", "domain=open.test", "note=two\nlines"), app)
	s.WaitForProblem("default/ours", "no route", "line break")
	s.WaitForProblem("default/open", "no instance that can be a server", "line break")
	s.Await(visit{URL: "http://site.test/", Status: 200}, visit{URL: "http://site.test/ours", Status: 404})
}

func TestARefusedGuardClosesWhatItGuardsOnOtherServices(t *testing.T) {
	s := newRoutingStack(t)
	s.configure("", "traefik_tags: true")
	s.start()
	app := s.Origin().Address
	s.register("default", rig.TraefikTagged("app", "r.app.rule=Host('app.test') || Host('free.test')"), app)
	s.register("other", rig.TraefikTagged("stranger", "r.stranger.rule=Host('app.other')"), app)
	guard := s.register("default", rig.TraefikTagged("guard", "m.near.ipallowlist.sourcerange=10.0.0.0/8",
		"r.admin.rule=HostRegexp('^app[.]') && PathPrefix('/admin')", "r.admin.middlewares=near",
		"r.metrics.rule=PathRegexp('^/metrics')", "r.metrics.priority=999", "r.metrics.middlewares=near",
		"r.last.rule=PathRegexp('^/last')", "r.last.priority=1", "r.last.middlewares=near"), app)
	s.WaitForProblem("default/app", "app.test/admin is closed", "guard may be meant")
	s.Await(visit{URL: "http://app.test/", Status: 200}, visit{URL: "http://app.other/admin", Status: 200}, visit{URL: "http://app.other/metrics", Status: 200})
	s.Check(visit{URL: "http://app.test/admin", Status: 404}, visit{URL: "http://free.test/metrics", Status: 404},
		visit{URL: "http://free.test/admin", Status: 200}, visit{URL: "http://app.test/last", Status: 200})
	s.stopJob(guard)
	s.Await(visit{URL: "http://app.test/admin", Status: 200})
}

func TestARefusedRouterLeavesAloneWhatItCannotMatch(t *testing.T) {
	s := newRoutingStack(t)
	s.configure("", "traefik_tags: true")
	s.start()
	app := s.Origin().Address
	s.register("default", rig.Tagged("shop", "domain=shop.test,*.apps.test,pr.preview.test"), app)
	tags := []string{"m.near.ipallowlist.sourcerange=10.0.0.0/8", "m.gzip.compress=true", "r.packed.rule=PathRegexp('.')", "r.packed.priority=999", "r.packed.middlewares=gzip"}
	for name, rule := range map[string]string{
		"bracket": "Host('new.test') && PathPrefix('/api'", "bare": "Host(new.test)",
		"two": "HostRegexp('{sub:(?:[a-z]+-?)+}.preview.test')", "three": "HostRegexp('^pr(-[0-9]+)+[.]preview[.]test$')",
	} {
		tags = append(tags, "r."+name+".rule="+rule, "r."+name+".priority=999", "r."+name+".middlewares=near")
	}
	s.register("default", rig.TraefikTagged("new", tags...), app)
	s.WaitForProblem("default/shop", "pr.preview.test is closed")
	s.Await(visit{URL: "http://pr.preview.test/", Status: 404}, visit{URL: "http://shop.test/", Status: 200}, visit{URL: "http://a.apps.test/", Status: 200})
}

func TestADynamicBackendIsNeverOpenUnderARefusedGuard(t *testing.T) {
	s := newRoutingStack(t)
	s.targetOptions.DynamicBackends = true
	s.configure("", "traefik_tags: true")
	s.start()
	app := s.Origin().Address
	s.register("default", rig.TraefikTagged("guard", "m.near.ipallowlist.sourcerange=10.0.0.0/8", "r.admin.rule=HostRegexp('^app') && PathPrefix('/admin')", "r.admin.middlewares=near"), app)
	s.Serves(rig.BackendOf("default", "guard"), app)
	defer s.KeepVisiting(visit{URL: "http://app.test/admin"}, 0, 404)()
	s.register("default", rig.Tagged("app", "domain=app.test"), app)
	s.Await(visit{URL: "http://app.test/", Status: 200})
}

func TestMiddlewaresAreSharedWithinANamespace(t *testing.T) {
	s := newRoutingStack(t)
	s.configure("", "traefik_tags: true")
	s.start()
	app := s.Origin().Address
	s.register("default", rig.TraefikTagged("user", "r.user.rule=Host('user.test')", "r.user.middlewares=sso"), app)
	s.register("other", rig.TraefikTagged("stranger", "r.stranger.rule=Host('stranger.test')", "r.stranger.middlewares=sso"), app)
	s.WaitForProblem("default/user", "no running service")
	address := strings.Replace(s.AuthService().URL, "127.0.0.1", "localhost", 1)
	lender := s.register("default", rig.TraefikTagged("lender", "r.lender.rule=Host('lender.test')", "m.sso.forwardauth.address="+address), app)
	asked, admitted := visit{URL: "http://user.test/", Status: 302}, visit{URL: "http://user.test/", Sends: rig.Headers("Cookie: session=good"), Status: 200}
	s.Await(asked, admitted, visit{URL: "http://lender.test/", Status: 200})
	s.Check(visit{URL: "http://stranger.test/", Status: 404})

	unreloaded := s.NoReload()
	s.restart()
	s.waitUntilReady()
	s.Check(asked, admitted)
	unreloaded()

	s.stopJob(lender)
	admitted.Status = 404
	s.Await(admitted)
}

func TestTraefiksTagsThatHaveNoEffectAreNamed(t *testing.T) {
	s := newRoutingStack(t)
	s.start()
	app := s.Origin().Address
	s.register("default", rig.TraefikTagged("only", "r.only.rule=Host('only.test')"), app)
	s.register("default", rig.TraefikTagged("both", "r.both.rule=Host('old.test')", "r.both.middlewares=login", "r.both.entrypoints=inner", "haproxy.domain=new.test"), app)
	s.WaitForProblem("default/only", "traefik_tags: true")
	s.WaitForProblem("default/both", "middlewares login")
	s.WaitForProblem("default/both", "entrypoints inner")

	s.configure("", "traefik_tags: true")
	s.Await(visit{URL: "http://only.test/", Status: 200}, visit{URL: "http://new.test/", Status: 200})
	s.Check(visit{URL: "http://old.test/", Status: 404})
}
