package section

import (
	"cmp"
	"errors"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
)

// The file in testdata is format 1 as it was released. It never changes:
// every later release must read it as this.
func format1() plan.Config {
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
	return config
}

func fixture(t testing.TB) string {
	data, err := os.ReadFile("testdata/format1.cfg")
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestFormat1IsReadWholeHoweverItWasSaved(t *testing.T) {
	wantConfig := format1()
	for name, save := range map[string]func(string) string{
		"as written":        func(text string) string { return text },
		"CRLF":              func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") },
		"a byte-order mark": func(text string) string { return "\ufeff" + text },
		"blank lines":       func(text string) string { return strings.ReplaceAll(text, "\n", "\n \n") },
	} {
		if got, err := Read(haproxycfg.Scan(save(fixture(t)))); err != nil || !reflect.DeepEqual(got, wantConfig) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestDamageIsNamed(t *testing.T) {
	for want, damage := range map[string]*strings.Replacer{
		"upgrade haproxy-nomad":     strings.NewReplacer("haproxy-nomad/1", "haproxy-nomad/4"),
		"does not know the option":  strings.NewReplacer("&cookie=", "&o.novel=1&cookie="),
		"timeout.queue is damaged":  strings.NewReplacer("&cookie=", "&o.timeout.queue=a%0Ab&cookie="),
		"cookie in its description": strings.NewReplacer("cookie=SERVERID", "cookie=a%0Ab"),
		"expected a server such as": strings.NewReplacer("SRV_00002", "mine"),
		"not an IP address":         strings.NewReplacer("127.0.0.1:8081", "db.test:8081"),
	} {
		if _, err := Read(haproxycfg.Scan(damage.Replace(fixture(t)))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(fixture(f))
	f.Fuzz(func(t *testing.T, text string) {
		config, err := Read(haproxycfg.Scan(text))
		if err != nil {
			return
		}
		texts, _ := NewPrinter().Print(config)
		for _, printed := range texts {
			written := printed.Text
			if strings.ContainsAny(written, "#;\"'$\r") && strings.HasPrefix(written, "backend") || len(haproxycfg.Scan(written)) != 1 {
				t.Errorf("a stored file got text into\n%s", written)
			}
		}
	})
}

func TestSlotsAreReadByName(t *testing.T) {
	lines := strings.Split(fixture(t), "\n")
	first := slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line, "SRV_00001") })
	slices.Reverse(lines[first : first+3])
	if got, err := Read(haproxycfg.Scan(strings.Join(lines, "\n"))); err != nil || !reflect.DeepEqual(got, format1()) {
		t.Errorf("shuffled: got %+v, %v", got, err)
	}
	got, err := Read(haproxycfg.Scan(strings.Join(slices.Delete(lines, first+1, first+2), "\n")))
	if err != nil || len(got.Backends[0].Slots) != 3 || got.Backends[0].Slots[1].State != plan.Free {
		t.Errorf("with a line removed: got %+v, %v", got, err)
	}
}

func TestOnlyAChangeOfMeaningIsDrift(t *testing.T) {
	config := format1()
	texts, err := NewPrinter().Print(config)
	if err != nil {
		t.Fatal(err)
	}
	var file string
	for _, printed := range texts {
		file += printed.Text
	}
	for _, c := range []struct {
		name, from, to string
		drifted        bool
	}{
		{"another unit", "timeout server 60000", "timeout server 1m", false},
		{"another order", "rise 1", "  rise   1", false},
		{"a comment", "retries 3", "retries 3 # why", false},
		{"a line removed", "  retries 3\n", "", true},
		{"a line added", "  retries 3\n", "  retries 3\n  http-request deny\n", true},
		{"a value changed", "fall 3", "fall 30", true},
		{"a frontend's line removed", "  option forwardfor\n", "", true},
	} {
		if !strings.Contains(file, c.from) {
			t.Fatalf("%s: no %q in\n%s", c.name, c.from, file)
		}
		edits, err := NewPrinter().Edits(haproxycfg.Scan(strings.Replace(file, c.from, c.to, 1)), config)
		if err != nil || AnyDrifted(edits) != c.drifted || (len(edits) > 0) != c.drifted {
			t.Errorf("%s: got %+v, %v", c.name, Differences(edits), err)
		}
	}
	moved := format1()
	moved.Backends[0].Slots[0].Weight = 3
	if edits, err := NewPrinter().Edits(haproxycfg.Scan(file), moved); err != nil || len(edits) != 1 || AnyDrifted(edits) {
		t.Errorf("a new weight: got %+v, %v", Differences(edits), err)
	}
}

func TestAModelThatFailsItsValidationIsRefused(t *testing.T) {
	config := format1()
	config.Backends[0].Settings.Check.Method = "GET\n  http-request deny"
	if _, err := NewPrinter().Print(config); !errors.Is(err, plan.ErrInvalid) {
		t.Errorf("got %v", err)
	}
}

// Whatever the tags, what is stored reads back the same and adds no word of its own to a line.
func FuzzTags(f *testing.F) {
	f.Add("haproxy.timeout.queue=1.5s", "haproxy.balance=uri", "haproxy.maxconn=7")
	f.Add("haproxy.check.path=/h?a=%20", "haproxy.check.host=a:80", "haproxy.cookie=a#b")
	f.Add("haproxy.ssl=verify", "haproxy.proto=h2", "haproxy.timeout.server=1.5ms")
	f.Fuzz(func(t *testing.T, a, b, c string) {
		parser := options.NewParser("haproxy")
		tags := parser.Parse(parser.Collect([]string{a, b, c}), "/ca.pem").Tags
		backend := &plan.Backend{
			Name: "nomad-backend-x", Owner: plan.Owner{Namespace: "n", Service: "s"}, Slots: []plan.Slot{{Weight: 1, Link: tags.Link}},
			Settings: plan.Settings{
				MaxConn: tags.MaxConn, ServerTimeout: tags.ServerTimeout, TunnelTimeout: tags.TunnelTimeout, Cookie: tags.Cookie, Options: string(tags.Carried),
				Check: plan.Check{Kind: plan.CheckHTTP, Method: "GET", Path: cmp.Or(tags.CheckPath, "/"), Host: tags.CheckHost, Interval: tags.CheckInterval},
			},
		}
		texts, err := NewPrinter().Print(plan.Config{Backends: []*plan.Backend{backend}})
		if err != nil || strings.ContainsAny(texts[0].Text, "#;\"'$\\\r\t") {
			t.Fatalf("unsafe text (%v): %v", err, texts)
		}
		if config, err := Read(haproxycfg.Scan(texts[0].Text)); err != nil || !reflect.DeepEqual(config.Backends[0], backend) {
			t.Fatalf("%s reads back as %+v (%v)", texts[0].Text, config.Backends, err)
		}
	})
}
