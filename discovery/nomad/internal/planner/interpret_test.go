package planner

import (
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
	"github.com/haproxynomad/haproxy-nomad/internal/sections"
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

func TestBadValuesNameTheirKey(t *testing.T) {
	for tags, want := range map[string]string{
		"domain=http://a.test":                "without scheme or port",
		"domain=a.*.test":                     "haproxy.domain",
		"path=/api":                           "path needs a domain",
		"domain=a.test path=api":              "haproxy.path",
		"domain=a.test mode=tcp":              "mode=tcp does not go with",
		"timeout.server=30":                   "with a unit",
		"weight=257":                          "from 0 to 256",
		"balance=first balance=uri":           "also given as",
		"slots=1001":                          "from 1 to 1000",
		"cookie=" + strings.Repeat("x", 9000): "haproxy.cookie",
	} {
		_, _, err := parseTags(collect("haproxy", strings.Fields("haproxy."+strings.ReplaceAll(tags, " ", " haproxy."))), "haproxy", "")
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want %q", tags, err, want)
		}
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
		blocks  []client.CheckBlock
		want    string
		warning bool
	}{
		"none":            {nil, "TCP every 2s", false},
		"HTTP before TCP": {[]client.CheckBlock{{Type: "tcp"}, http}, "GET /live every 5s", false},
		"readiness first": {[]client.CheckBlock{http, with(func(b *client.CheckBlock) { b.Path, b.OnUpdate = "ready", "ignore" })}, "GET /ready every 5s", false},
		"interpolated":    {[]client.CheckBlock{with(func(b *client.CheckBlock) { b.Path = "/h/${NOMAD_ALLOC_INDEX}" })}, "TCP every 2s", true},
		"a secret header": {[]client.CheckBlock{with(func(b *client.CheckBlock) { b.Header = map[string][]string{"Authorization": {"x"}} })}, "TCP every 2s", true},
		"an unknown port": {[]client.CheckBlock{with(func(b *client.CheckBlock) { b.PortLabel = "admin" })}, "TCP every 2s", true},
	} {
		instance := instanceAt(1)
		instance.Spec = &catalog.Spec{ServiceBlock: client.ServiceBlock{Checks: c.blocks}}
		if out := interpret(policyOf(models.Nomad{}), nil, instance); out.Main.Settings.Check.String() != c.want || (len(out.Problems) > 0) != c.warning {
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
	if kept.member(addressAt(1)) == nil {
		t.Fatal("the last answer was dropped")
	}
	if gone := interpret(policy, kept).Main; len(gone.Members) != 0 {
		t.Errorf("without the registration: %v", gone.Members)
	}
}

// Whatever the tags, what is stored reads back the same and adds no word of its own to a line.
func FuzzTags(f *testing.F) {
	f.Add("haproxy.domain=a.test,*.b.test", "haproxy.path=/api", "haproxy.strip-path")
	f.Add("haproxy.check.path=/h?a=%20", "haproxy.check.host=a:80", "haproxy.cookie=a#b")
	f.Add("haproxy.ssl=verify", "haproxy.proto=h2", "haproxy.timeout.server=1.5ms")
	f.Fuzz(func(t *testing.T, a, b, c string) {
		wanted := interpret(policyOf(models.Nomad{}), nil, instanceAt(1, a, b, c)).Main
		if wanted == nil {
			return
		}
		pool := NewPool(wanted)
		backend := pool.Reshaped("nomad-backend-x", plan.Owner{Namespace: "n", Service: "s"}, pool.Ideal(), time.Now())
		routes := Route([]Claim{{Backend: backend.Name, Namespace: "n", Routes: wanted.Routes}}, nil, nil).Routes
		text, routesText := sections.Backend(backend), sections.RoutesText(routes)
		if strings.ContainsAny(text+routesText, "#;\"'$\\\r\t") {
			t.Fatalf("unsafe text:\n%s%s", text, routesText)
		}
		config, err := sections.Read(haproxycfg.Scan(text))
		if err != nil || sections.Backend(config.Backends[0]) != text || !reflect.DeepEqual(config.Backends[0].Settings, backend.Settings) {
			t.Fatalf("%s reads back as %+v (%v)", text, config.Backends, err)
		}
		if read, err := sections.ReadRoutes(routesText); err != nil || !slices.Equal(read, routes) {
			t.Fatalf("%s reads back as %v (%v)", routesText, read, err)
		}
	})
}
