package configuration

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/models"
)

const token = "5ec2e7aa-0000-4000-8000-00000000c0de"

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		g, _ := json.Marshal(got)
		w, _ := json.Marshal(want)
		t.Errorf("got  %s\nwant %s", g, w)
	}
}

// load reads content from a file named f in a new working folder.
func load(t *testing.T, content string) (*File, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	must(t, os.WriteFile("f", []byte(content), 0o600))
	return Load("f")
}

func sources(t *testing.T, content string) []models.Nomad {
	t.Helper()
	file, err := load(t, content)
	must(t, err)
	return file.Sources
}

// source puts its first line on line 3.
func source(lines ...string) string {
	return "service_discovery:\n  nomads:\n    - " + strings.Join(lines, "\n      ") + "\n"
}

func everyField() models.Nomad {
	return models.Nomad{
		ID: "b40eb63b-2fb2-4996-b870-20f50ca173de", Name: "prod", Description: "Zürich, rack #2", Enabled: new(false),
		Address: "https://nomad.example.com", Port: new(int64(4747)),
		Namespace: "shop", Region: "eu", Datacenters: []string{"dc1", "dc2"},
		SecretIDFile: "/run/secrets/token", CAFile: "/etc/nomad/ca.pem",
		CertFile: "/etc/nomad/cli.pem", KeyFile: "/etc/nomad/cli.key", TLSServerName: "server.eu.nomad",
		RetryTimeout: new(int64(30)), Allowlist: []string{"shop/*"}, Denylist: []string{"shop-admin"},
		ServerSlotsBase: new(int64(4)), ServerSlotsGrowthType: models.GrowthExponential, ServerSlotsGrowthIncrement: new(int64(2)),
		Defaults: "web", Balance: "leastconn", AllowedNetworks: []string{"10.0.0.0/8"},
		TagPrefix: "edge", ExposedByDefault: new(false),
	}
}

func TestEveryFormatGivesTheSameFile(t *testing.T) {
	local := models.Nomad{ID: "5ca199c0-38b3-5efb-85f9-b8d16446e62a", Name: "local", Enabled: new(true), Address: "unix:///run/nomad.sock", SecretID: token}
	for format, lines := range map[string][2]int{"yaml": {42, 43}, "json": {54, 55}, "hcl": {57, 58}} {
		clean := read(t, "testdata/full."+format)
		for name, content := range map[string]string{
			"clean":        clean,
			"BOM and CRLF": "\uFEFF" + strings.ReplaceAll(clean, "\n", "\r\n"),
		} {
			t.Run(format+" "+name, func(t *testing.T) {
				got, err := load(t, content)
				must(t, err)
				equal(t, got, &File{
					Path:    "f",
					Sources: []models.Nomad{everyField(), local.WithDefaults()},
					Options: []Option{{"http_bind", ":80", lines[0]}, {"port", "5557", lines[1]}},
					TCP:     []TCPPort{{":5432", "prod", "shop", "postgres"}, {"[::1]:6379", "", "shop", "redis"}},
					Domains: []Domain{{"my-shop.example.com", "shop"}, {"*.team.example.com", "team"}},
				})
			})
		}
	}
}

func TestOneLineHCLWhateverTheExtension(t *testing.T) {
	want := models.Nomad{
		ID: "b40eb63b-2fb2-4996-b870-20f50ca173de", Name: "my-nomad-service", Description: "Nomad test system",
		Enabled: new(true), Address: "http://127.0.0.1",
	}.WithDefaults()
	for _, name := range []string{"a.hcl", "a.yaml", "a.json", "a"} {
		path := filepath.Join(t.TempDir(), name)
		must(t, os.WriteFile(path, []byte(read(t, "testdata/one-line.hcl")), 0o600))
		file, err := Load(path)
		must(t, err)
		equal(t, file.Sources, []models.Nomad{want})
	}
}

func TestEveryModelFieldHasAKey(t *testing.T) {
	var want []string
	for field := range reflect.TypeFor[models.Nomad]().Fields() {
		if name := strings.TrimSuffix(field.Tag.Get("json"), ",omitempty"); name != "-" {
			want = append(want, name)
		}
	}
	slices.Sort(want)
	equal(t, slices.Sorted(maps.Keys(new(decoder).sourceSetters(&models.Nomad{}))), want)
}

func TestOtherSpellingsGiveTheCleanResult(t *testing.T) {
	bomb := "m0: &m0 {retry_timeout: 5}\n"
	for i := 1; i <= 60; i++ {
		bomb += fmt.Sprintf("m%d: &m%[1]d {<<: [*m%d, *m%[2]d]}\n", i, i-1)
	}
	tests := map[string]struct{ typed, clean string }{
		"key spellings":   {source("ADDRESS: a", "Retry-Timeout: 5"), "retry_timeout: 5"},
		"quoted number":   {source("address: a", `port: " 80 "`), "port: 80"},
		"float":           {source("address: a", "port: 80.0"), "port: 80"},
		"quoted boolean":  {source("address: a", `enabled: "No"`), "enabled: false"},
		"enum case":       {source("address: a", "balance: LeastConn"), "balance: leastconn"},
		"null":            {source("address: a", "port:", "enabled: ~", "denylist: null"), ""},
		"lone list entry": {source("address: a", "denylist: a/b"), "denylist: [a/b]"},
		"block scalar":    {source("address: a", "secret_id: |", "  t"), "secret_id: t"},
		"document marks":  {"---\n" + source("address: a") + "---\n", ""},
		"flow YAML":       {"{service_discovery: {nomads: [{address: a}]}}", ""},
		"alias":           {"x: &x {address: a}\n" + source("*x"), ""},
		"merge order": {
			"x: &x {Port: 1, RetryTimeout: 5}\ny: &y {retry_timeout: 6}\n" + source("<<: [*x, *y]", "address: a", "port: 80"),
			"port: 80\n      retry_timeout: 5",
		},
		"merge cycle":       {source("&x {<<: *x, address: a}"), ""},
		"merge bomb":        {bomb + source("<<: *m60", "address: a"), "retry_timeout: 5"},
		"JSON escapes":      {`{"service_discovery":{"nomads":[{"address":"a","description":"\/\ud83d\ude00\"\\"}]}}`, `description: /😀"\`},
		"JSON with comment": {"// c\n{\"service_discovery\":{\"nomads\":[{\"address\":\"a\",\"port\":null},]}}", ""},
		"no-break spaces":   {"service_discovery\u00a0{ nomads { address\u00a0=\u00a0\"a\" } }", ""},
		"HCL with CR alone": {"// c\rservice_discovery {\rnomads { address = \"a\" } }", ""},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			got := sources(t, tc.typed)
			equal(t, len(got), 1)
			equal(t, got, sources(t, source("address: a", tc.clean)))
		})
	}
}

func TestNoSources(t *testing.T) {
	for _, content := range []string{"{}", "name: x", "service_discovery:", "service_discovery: {nomads: []}", "service_discovery {}"} {
		equal(t, sources(t, content), nil)
	}
}

func TestRelativePathsStartAtTheFile(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/f", []byte(source("address: a", "secret_id_file: t", "ca_file: x/a", "cert_file: c", "key_file: /k")), 0o600))
	file, err := Load(dir + "/f")
	must(t, err)
	n := file.Sources[0]
	equal(t, []string{n.SecretIDFile, n.CAFile, n.CertFile, n.KeyFile}, []string{dir + "/t", dir + "/x/a", dir + "/c", "/k"})
}

func TestGeneratedIDs(t *testing.T) {
	id := func(lines ...string) string { return sources(t, source(lines...))[0].ID }
	equal(t, id("name: local", "address: elsewhere"), "5ca199c0-38b3-5efb-85f9-b8d16446e62a")
	equal(t, id("address: a"), "d7f439f2-11b8-5b48-b303-27f5ed2f8c97")
	equal(t, id("address: HTTP://a:4646/", "secret_id: t"), id("address: a"))
	distinct := map[string]bool{id("address: a"): true, id("address: b"): true, id("address: a", "namespace: x"): true, id("address: a", "region: x"): true}
	equal(t, len(distinct), 4)
}

func TestOptionIs(t *testing.T) {
	equal(t, Option{Key: "HTTP_Bind"}.Is("http-bind"), true)
	equal(t, Option{Key: "http"}.Is("http-bind"), false)
}

func TestASizeIsTakenAsItIsWrittenOrRefused(t *testing.T) {
	for text, want := range map[string]int64{"10737418240": 10 << 30, "10g": 10 << 30, "999999999999g": 0} {
		file, err := load(t, "haproxy_nomad: {policies: {big: {max_body: "+text+"}}}")
		if (err != nil) != (want == 0) || err == nil && file.Edge.Policies["big"].MaxBody != want {
			t.Errorf("%s: got %+v (%v)", text, file, err)
		}
	}
}
