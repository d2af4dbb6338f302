package sections

import (
	"net/netip"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
)

// The files in testdata are format 1 as it was released. They never change:
// every later release must read them as this.
func format1() (plan.Config, []plan.Route) {
	const name = "nomad-backend-prod-shop-web"
	link := plan.Link{TLS: true, CAFile: "/etc/ca.pem", H2: true, ProxyProtocol: 2}
	config := plan.Config{
		Frontends: []plan.Frontend{
			{Name: "nomad-https", Bind: "[::]:443", CertDir: "/etc/certs", RoutesMap: "/etc/haproxy/nomad.map"},
			{Name: "nomad-tcp-5432", Bind: ":5432", Backend: name},
		},
		Backends: []*plan.Backend{{
			Name:  name,
			Owner: plan.Owner{SourceID: "b40eb63b-2fb2-4996-b870-20f50ca173de", SourceName: "prod", Namespace: "shop", Service: "web", Canary: true},
			Settings: plan.Settings{
				Defaults: "web", Mode: plan.ModeHTTP, ForceMode: true, Balance: "source", MaxConn: 7,
				ServerTimeout: time.Minute, TunnelTimeout: time.Hour, Cookie: "SERVERID",
				Check: plan.Check{
					Kind: plan.CheckHTTP, Method: "HEAD", Path: "/h?a=%20&b", Host: "a.test:80", Interval: 5 * time.Second, Timeout: time.Second, Direct: true, TLS: true,
				},
			},
			Slots: []plan.Slot{
				{State: plan.Serving, Address: netip.MustParseAddrPort("[::1]:8080"), CheckPort: 9090, Weight: 256, Link: link},
				{State: plan.Held, Address: netip.MustParseAddrPort("127.0.0.1:8081"), Link: plan.Link{Backup: true, ProxyProtocol: 1}},
				{Weight: 1, Link: link},
			},
		}},
	}
	return config, []plan.Route{
		{Host: "*.a.test", Backend: name}, {Host: "b.a.test"}, {Host: "b.a.test", Path: "/api", Strip: true, Backend: name},
		{Host: "old.test", Backend: name, Held: true},
	}
}

func fixture(t testing.TB, name string) string {
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestFormat1IsReadWholeHoweverItWasSaved(t *testing.T) {
	wantConfig, wantRoutes := format1()
	for name, save := range map[string]func(string) string{
		"as written":        func(text string) string { return text },
		"CRLF":              func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") },
		"a byte-order mark": func(text string) string { return "\ufeff" + text },
		"blank lines":       func(text string) string { return strings.ReplaceAll(text, "\n", "\n \n") },
	} {
		if got, err := Read(haproxycfg.Scan(save(fixture(t, "format1.cfg")))); err != nil || !reflect.DeepEqual(got, wantConfig) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
		if got, err := ReadRoutes(save(fixture(t, "format1.map"))); err != nil || !slices.Equal(got, wantRoutes) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestDamageIsNamed(t *testing.T) {
	for want, damage := range map[string]*strings.Replacer{
		"upgrade haproxy-nomad":     strings.NewReplacer("haproxy-nomad/1", "haproxy-nomad/2"),
		"cookie in its description": strings.NewReplacer("cookie=SERVERID", "cookie=a%0Ab"),
		"expected server SRV_00002": strings.NewReplacer("SRV_00002", "mine"),
		"not an IP address":         strings.NewReplacer("127.0.0.1:8081", "db.test:8081"),
	} {
		if _, err := Read(haproxycfg.Scan(damage.Replace(fixture(t, "format1.cfg")))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := ReadRoutes("a.test/ mine\n"); err == nil {
		t.Error("someone else's map was taken for ours")
	}
}

func FuzzRead(f *testing.F) {
	f.Add(fixture(f, "format1.cfg"))
	f.Fuzz(func(t *testing.T, text string) {
		config, err := Read(haproxycfg.Scan(text))
		if err != nil {
			return
		}
		for _, written := range Texts(config) {
			if strings.ContainsAny(written, "#;\"'$\r") && strings.HasPrefix(written, "backend") || len(haproxycfg.Scan(written)) != 1 {
				t.Errorf("a stored file got text into\n%s", written)
			}
		}
	})
}

func FuzzReadRoutes(f *testing.F) {
	f.Add(fixture(f, "format1.map"))
	f.Fuzz(func(t *testing.T, text string) {
		routes, err := ReadRoutes(text)
		if err != nil {
			return
		}
		if again, err := ReadRoutes(RoutesText(routes)); err != nil || !slices.Equal(again, routes) {
			t.Errorf("%v reads back as %v (%v)", routes, again, err)
		}
	})
}
