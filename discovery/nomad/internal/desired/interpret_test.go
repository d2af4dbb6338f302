package desired

import (
	"fmt"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
	"github.com/haproxynomad/haproxy-nomad/models"
)

func TestFilters(t *testing.T) {
	for name, c := range map[string]struct {
		source models.Nomad
		want   bool
	}{
		"no list":                 {models.Nomad{}, true},
		"denied by a glob":        {models.Nomad{Denylist: []string{"*/w*"}}, false},
		"denied with a hyphen":    {models.Nomad{Denylist: []string{"shop-web"}}, false},
		"not on the allowlist":    {models.Nomad{Allowlist: []string{"shop/api"}}, false},
		"the allowlist wins":      {models.Nomad{Allowlist: []string{"shop/*"}, Denylist: []string{"shop/web"}}, true},
		"a lone star":             {models.Nomad{Denylist: []string{"*"}}, false},
		"in another namespace":    {models.Nomad{Namespace: "default"}, false},
		"the name's case matters": {models.Nomad{Denylist: []string{"shop/Web"}}, true},
	} {
		if got := policyOf(c.source).Wants(client.ServiceID{Namespace: "shop", Name: "web"}); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
	if out := interpret(policyOf(models.Nomad{Datacenters: []string{"dc2"}}), nil, instanceAt(1)); out.Main != nil || !out.LeftOut[0].Filtered {
		t.Errorf("an instance in another datacenter: %+v", out)
	}
}

// The guard is a pure function, so nothing is sent to these addresses.
func TestTheDefaultAddressGuard(t *testing.T) {
	for address, want := range map[string]bool{
		"169.254.169.254": false, "fe80::1": false, "224.0.0.1": false, "ff02::1": false, "0.0.0.0": false, "::": false,
		"127.0.0.1": true, "::1": true, "192.0.2.1": true, "2001:db8::1": true,
	} {
		instance := instanceAt(80)
		instance.IP = netip.MustParseAddr(address)
		if got := interpret(policyOf(models.Nomad{}), nil, instance).Main != nil; got != want {
			t.Errorf("%s: allowed is %t", address, got)
		}
	}
}

func TestANameThatIsTakenGetsAStableSuffix(t *testing.T) {
	owner := plan.Owner{SourceID: "differs on each replica", Namespace: "a-b", Service: "c"}
	if got := BackendName(owner, func(name string) bool { return name == "nomad-backend-a-b-c" }); got != "nomad-backend-a-b-c-fc5561" {
		t.Errorf("got %s", got)
	}
}

func TestATagBeatsMetaAndCaseDoesNotMatter(t *testing.T) {
	instance := instanceAt(1, "LB.Balance = LeastConn", "haproxy.maxconn=1", "lb.timeout.server= 2 S")
	instance.Spec = &catalog.Spec{ServiceBlock: client.ServiceBlock{Meta: map[string]string{"lb.balance": "first", "LB_cookie": "Name"}}}
	got := interpret(policyOf(models.Nomad{TagPrefix: "lb"}), nil, instance).Main.Settings
	if want := (plan.Settings{Mode: plan.ModeHTTP, Balance: "leastconn", Cookie: "Name", ServerTimeout: 2 * time.Second, Check: tcpCheck()}); got != want {
		t.Errorf("got %+v", got)
	}
}

func TestTheJobsCheck(t *testing.T) {
	http := client.CheckBlock{Type: "http", Path: "/live", Interval: 5 * time.Second, Timeout: time.Second}
	with := func(change func(*client.CheckBlock)) client.CheckBlock {
		block := http
		change(&block)
		return block
	}
	for name, c := range map[string]struct {
		blocks    []client.CheckBlock
		want      string
		asksNomad bool
	}{
		"none":            {nil, "TCP every 2s", false},
		"HTTP before TCP": {[]client.CheckBlock{{Type: "tcp"}, http}, "GET /live every 2s", false},
		"readiness first": {[]client.CheckBlock{http, with(func(b *client.CheckBlock) { b.Path, b.OnUpdate = "ready", "ignore" })}, "GET /ready every 5s", false},
		"interpolated":    {[]client.CheckBlock{with(func(b *client.CheckBlock) { b.Path = "/h/${NOMAD_ALLOC_INDEX}" })}, "TCP every 2s", true},
		"a secret header": {[]client.CheckBlock{with(func(b *client.CheckBlock) { b.Header = map[string][]string{"Authorization": {"x"}} })}, "TCP every 2s", true},
		"an unknown port": {[]client.CheckBlock{with(func(b *client.CheckBlock) { b.PortLabel = "admin" })}, "TCP every 2s", true},
	} {
		instance := instanceAt(1)
		instance.Spec = &catalog.Spec{ServiceBlock: client.ServiceBlock{Checks: c.blocks}}
		if out := interpret(policyOf(models.Nomad{}), nil, instance); out.Main.Settings.Check.String() != c.want || (out.Main.Members[0].AskNomad != "") != c.asksNomad {
			t.Errorf("%s: got %s and %v", name, out.Main.Settings.Check, out.Problems)
		}
	}
}

func TestAJobThatCannotBeReadForNowKeepsItsCheck(t *testing.T) {
	policy, known, doubtful := policyOf(models.Nomad{}), instanceAt(1), instanceAt(2)
	known.Spec = &catalog.Spec{ServiceBlock: client.ServiceBlock{Checks: []client.CheckBlock{{Type: "http", Path: "/health"}}}}
	doubtful.SpecInDoubt = true
	before := interpret(policy, nil, known).Main
	if after := interpret(policy, before, doubtful).Main; after.Settings != before.Settings || after.Members[0].Check != before.Settings.Check {
		t.Errorf("got %+v, want %+v", after, before.Settings)
	}
}

func TestANameThatFailsAfterARestartKeepsItsSlot(t *testing.T) {
	stored := &plan.Backend{Settings: plan.Settings{Check: tcpCheck()}, Slots: []plan.Slot{{State: plan.Serving, Address: addressAt(1)}}}
	unresolved := instanceAt(1)
	unresolved.IP, unresolved.LookupFailure = netip.Addr{}, "no address"
	policy := policyOf(models.Nomad{})
	kept := interpret(policy, Inherit(stored, nil), unresolved).Main
	if kept.Member(addressAt(1)) == nil {
		t.Fatal("the last answer was dropped")
	}
	if gone := interpret(policy, kept).Main; len(gone.Members) != 0 {
		t.Errorf("without the registration: %v", gone.Members)
	}
}

func TestFitIsTheLeastAllowedSize(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g := Growth{rapid.IntRange(1, 50).Draw(t, "base"), rapid.IntRange(1, 50).Draw(t, "increment"), rapid.Bool().Draw(t, "exponential")}
		n := rapid.IntRange(0, 2000).Draw(t, "instances")
		got := g.Fit(n)
		smaller, allowed := got-g.Increment, (got-g.Base)%g.Increment == 0
		if g.Exponential {
			factor := got / g.Base
			smaller, allowed = got/2, got%g.Base == 0 && factor&(factor-1) == 0
		}
		if got < max(n, g.Base) || !allowed || got > g.Base && smaller >= n {
			t.Fatalf("Fit gives %d", got)
		}
	})
}

func TestTheOrderOfInstancesDoesNotMatter(t *testing.T) {
	tags := rapid.SliceOfN(rapid.SampledFrom([]string{
		"haproxy.domain=a.test", "haproxy.domain=b.test", "haproxy.balance=first", "haproxy.canary=10", "haproxy.backup", "haproxy.check.path=/x", "haproxy.slots=x",
	}), 0, 3)
	rapid.Check(t, func(t *rapid.T) {
		var instances []catalog.Instance
		for port := range rapid.IntRange(1, 6).Draw(t, "count") {
			instances = append(instances, instanceAt(1000+port, tags.Draw(t, "tags")...))
		}
		policy := policyOf(models.Nomad{})
		a, b := interpret(policy, nil, instances...), interpret(policy, nil, rapid.Permutation(instances).Draw(t, "order")...)
		if !reflect.DeepEqual(a, b) {
			t.Fatalf("%+v\n%+v", a.Main, b.Main)
		}
	})
}

func TestTheMessagesAboutOneServiceAreBounded(t *testing.T) {
	var instances []catalog.Instance
	for port := range 100 {
		instances = append(instances, instanceAt(1000+port, fmt.Sprint("haproxy.unknown", port)))
	}
	if out := interpret(policyOf(models.Nomad{}), nil, instances...); len(out.Problems) != maxProblems || len(out.Main.Members) != 100 {
		t.Errorf("%d problems, %d members", len(out.Problems), len(out.Main.Members))
	}
}

// An update reaches the registrations one by one, so for a moment two blocks may ask for different routes.
func TestASplitThatEndsBeforeItsReloadLeavesTheRoutesWhereTheyAre(t *testing.T) {
	policy := policyOf(models.Nomad{Address: "nomad"})
	site := Site{Mode: plan.ModeHTTP, IsLoaded: func(v Variant) bool { return v == Variant{} }}
	step := func(last []*Wanted, tags ...string) []*Wanted {
		service := &catalog.Service{ID: client.ServiceID{Namespace: "default", Name: "web"}}
		for i, tag := range tags {
			instance := instanceAt(8000+i, tag)
			instance.ID += fmt.Sprint("-block", i)
			service.Instances = append(service.Instances, instance)
		}
		return policy.Interpret(service, site, last).Backends
	}
	before := step(nil, "haproxy.domain=a.test,b.test")
	split := step(before, "haproxy.domain=a.test,b.test", "haproxy.domain=a.test")
	if main := variantNamed(step(split, "haproxy.domain=a.test", "haproxy.domain=a.test"), ""); len(split) != 2 || len(main.Members) != 2 {
		t.Errorf("after a split into %d, the main backend has %d members", len(split), len(main.Members))
	}
}

// canaryOf makes an instance a canary of a job that has some tags.
func canaryOf(instance catalog.Instance, jobTags ...string) catalog.Instance {
	instance.Allocation = &client.Allocation{}
	instance.Allocation.DeploymentStatus.Canary = true
	instance.Spec = &catalog.Spec{ServiceBlock: client.ServiceBlock{Tags: jobTags, CanaryTags: instance.Tags}}
	return instance
}

func TestACanaryWithAConditionNeverGetsOrdinaryTraffic(t *testing.T) {
	const domain, chosen = "haproxy.domain=shop.test", "haproxy.match.cookie=canary:1"
	for _, more := range []string{"haproxy.weight=abc", "haproxy.domain=shop.test,next.test"} {
		out := interpret(policyOf(models.Nomad{}), nil, instanceAt(1, domain), canaryOf(instanceAt(2, chosen, more), domain))
		if out.Main.Member(addressAt(2)) != nil {
			t.Errorf("with %s, it is in the main backend", more)
		}
	}
}

func TestACanaryWithAConditionKeepsItsJobsInterpolatedPath(t *testing.T) {
	stable := instanceAt(1, "haproxy.domain=apps.test", "haproxy.path=/shop")
	stable.Allocation = &client.Allocation{}
	out := interpret(policyOf(models.Nomad{}), nil, stable,
		canaryOf(instanceAt(2, "haproxy.match.cookie=canary:1"), "haproxy.domain=apps.test", "haproxy.path=/${NOMAD_JOB_NAME}"))
	if apart := out.Backends[len(out.Backends)-1]; !apart.Variant.Canary || len(apart.Routes) != 1 || apart.Routes[0].Path != "/shop" {
		t.Errorf("got %+v", apart)
	}
}

func TestInstancesInConsulKeepTheirRoutesAndRestrictionsUntilItIsRead(t *testing.T) {
	policy, native := policyOf(models.Nomad{}), instanceAt(1, "haproxy.domain=shop.test", "haproxy.allow=192.0.2.0/24")
	inConsul := instanceAt(2, "haproxy.domain=shop.test", "haproxy.allow=192.0.2.1")
	inConsul.Consul.IsRegistered = true
	last := interpret(policy, nil, native, inConsul).Main
	incomplete := &catalog.Service{ID: client.ServiceID{Namespace: "default", Name: "web"}, Incomplete: true, Instances: []catalog.Instance{native}}
	next := policy.Interpret(incomplete, Site{Mode: plan.ModeHTTP}, []*Wanted{last}).Backends[0]
	if len(next.Members) != 2 || len(next.Routes) != 1 || next.Routes[0].Allow.String() != "192.0.2.1/32" {
		t.Errorf("got %+v", next)
	}
}

func TestNewRestrictionsApplyAndMistakesPassWhileConsulIsUnread(t *testing.T) {
	const router, marked = "traefik.http.routers.a.rule=Host(`shop.test`)", "traefik.http.middlewares.mark.headers.customresponseheaders.X-Mark=a"
	const near = "traefik.http.middlewares.near.ipallowlist.sourcerange=192.0.2.1"
	policy, inConsul := policyOf(models.Nomad{TraefikTags: true}), instanceAt(2, router, marked, "traefik.http.routers.a.middlewares=mark")
	inConsul.Consul.IsRegistered = true
	site := Site{Mode: plan.ModeHTTP, Edge: edge.NewSite(models.Edge{Entrypoints: []models.Entrypoint{{Name: "web"}}}, plan.Surroundings{Lacks: map[string]string{}}, nil)}
	id := client.ServiceID{Namespace: "default", Name: "web"}
	last := policy.Interpret(&catalog.Service{ID: id, Instances: []catalog.Instance{inConsul}}, site, nil).Backends
	routesWith := func(tags ...string) []route.Rule {
		native := instanceAt(1, append(tags, router, marked, near)...)
		last = policy.Interpret(&catalog.Service{ID: id, Incomplete: true, Instances: []catalog.Instance{native}}, site, last).Backends
		return last[0].Routes
	}
	if got := routesWith("traefik.http.routers.a.middlewares=mark,near"); len(got) != 1 || got[0].Allow == nil && len(got[0].Middlewares) != 2 {
		t.Errorf("with a new guard: %+v", got)
	}
	admin := []string{"traefik.http.routers.b.rule=Host(`shop.test`) && PathPrefix(`/admin`)", "traefik.http.routers.b.middlewares=near"}
	if got := routesWith(admin...); len(got) != 2 || got[1].Closed == nil {
		t.Errorf("with a new guarded router: %+v", got)
	}
	routesWith("haproxy.policies=mistyped")
	if got := routesWith(); len(got) != 1 || got[0].Closed != nil {
		t.Errorf("after a mistake: %+v", got)
	}
}
