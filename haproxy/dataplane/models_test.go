package dataplane

import (
	"strings"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/section"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func everyOption() plan.Config {
	tuned := backendNamed("tuned", serving(1001), plan.Slot{State: plan.Held, Address: serving(1002).Address, CheckPort: 1003},
		plan.Slot{Link: plan.Link{TLS: true, H2: true}})
	tuned.Settings = plan.Settings{
		Mode: plan.ModeHTTP, ForceMode: true, Balance: "uri", MaxConn: 25, ServerTimeout: time.Minute, TunnelTimeout: time.Hour, Cookie: "visit",
		Check: plan.Check{Kind: plan.CheckHTTP, Method: "HEAD", Path: "/up?a=1", Host: "example.com", Interval: time.Minute, Timeout: time.Second, Direct: true, TLS: true},
	}
	linked := backendNamed("linked",
		plan.Slot{Link: plan.Link{Backup: true, ProxyProtocol: 1}}, plan.Slot{Link: plan.Link{H2: true, ProxyProtocol: 2}},
		plan.Slot{Link: plan.Link{TLS: true, H2: true, CAFile: "/ca.pem"}})
	linked.Settings.Check = plan.Check{Kind: plan.CheckHTTP, Method: "GET", Path: "/", Interval: 300 * time.Millisecond, Timeout: time.Second}
	stream := backendNamed("stream")
	stream.Settings = plan.Settings{Defaults: "stream", Mode: plan.ModeTCP, Balance: "leastconn", Check: plan.Check{Kind: plan.CheckTCP, Interval: time.Second, Timeout: time.Second}}
	return plan.Config{Backends: []*plan.Backend{linked, backendNamed("plain"), stream, tuned}, Frontends: []plan.Frontend{
		{Name: "nomad-http", Bind: "127.0.0.1:8080", RoutesMap: "/routes.map"},
		{Name: "nomad-https", Bind: "[::1]:8443", RoutesMap: "/routes.map", CertDir: "/certs"},
		{Name: "nomad-tcp", Bind: ":5432", Backend: stream.Name},
	}}
}

func TestTheAPIWritesFromTheModelsWhatWeDo(t *testing.T) {
	onEveryAPI(t, func(t *testing.T, start startAPI) {
		h := startHAProxy(t, strings.Replace(operatorConfig(t), "defaults\n", "defaults stream\n  mode tcp\n\ndefaults main\n", 1))
		target := connect(t, start(t, h))
		doc, err := target.read(t.Context())
		testbed.Must(t, err)
		edits, err := target.editor.edits(doc, everyOption())
		testbed.Must(t, err)
		d, err := target.api.dialect(t.Context())
		testbed.Must(t, err)

		id, err := target.stage(t.Context(), doc.version, d.calls(edits, "main"))
		testbed.Must(t, err)
		defer target.abandon(t.Context(), id)
		get := request{path: rawPath}.with("transaction_id", id)
		body, err := target.api.do(t.Context(), get)
		staged := string(body)
		if d == v2 {
			var reply struct{ Data string }
			reply, err = fetch[struct{ Data string }](t.Context(), target.api, get)
			staged = reply.Data
		}
		testbed.Must(t, err)

		left, err := section.NewPrinter().Edits(haproxycfg.Scan(staged), everyOption())
		for _, difference := range section.Differences(left) {
			t.Errorf("the transaction holds\n%s\nwant\n%s", difference.Stored, difference.Planned)
		}
		testbed.Must(t, err)
	})
}

func TestAReadOnlyTargetUploadsNothing(t *testing.T) {
	f := startFake(t, startHAProxy(t, operatorConfig(t)), v2)
	target, err := New(Options{URL: f.url, User: testUser, Password: testPassword, ReadOnly: true})
	testbed.Must(t, err)
	defer target.Close()
	_, _, err = target.Load(t.Context())
	testbed.Must(t, err)
	surroundings, err := target.Surroundings(t.Context())
	testbed.Must(t, err)
	frontend := plan.Frontend{Name: "nomad-http", Bind: testbed.Loopback(testbed.Port(t)), RoutesMap: surroundings.RoutesMap}
	testbed.Must(t, target.Check(t.Context(), plan.Config{Frontends: []plan.Frontend{frontend}}))
	if uploads := f.count("POST storage"); uploads != 0 {
		t.Errorf("%d uploads", uploads)
	}
}
