package embedded_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi2"
	"github.com/getkin/kin-openapi/openapi2conv"
	"github.com/getkin/kin-openapi/openapi3"
	"github.com/haproxytech/client-native/v5/configuration"
	"github.com/sirupsen/logrus"
	"go.yaml.in/yaml/v3"

	nomadconfig "github.com/haproxynomad/haproxy-nomad/configuration"
	"github.com/haproxynomad/haproxy-nomad/embedded"
	"github.com/haproxynomad/haproxy-nomad/embedded/acme"
	"github.com/haproxynomad/haproxy-nomad/haproxy/native"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// hostConfig is what a host's configuration struct gains.
type hostConfig struct {
	Nomads   *nomadconfig.Nomads   `yaml:"nomads,omitempty"`
	Settings *nomadconfig.Settings `yaml:"haproxy_nomad,omitempty"`
}

// readAsHost reads a config, writes it back as a host does at its start, and reads that.
func readAsHost(t *testing.T, text string) (config hostConfig) {
	var first hostConfig
	testbed.Must(t, yaml.Unmarshal([]byte(text), &first))
	written, err := yaml.Marshal(first)
	testbed.Must(t, err)
	testbed.Must(t, yaml.Unmarshal(written, &config))
	return config
}

func get(handler http.Handler, path, user string) *httptest.ResponseRecorder {
	request, reply := httptest.NewRequest(http.MethodGet, path, nil), httptest.NewRecorder()
	if user != "" {
		request.SetBasicAuth(user, "any")
	}
	handler.ServeHTTP(reply, request)
	return reply
}

func TestAHostHasTheWholeEdge(t *testing.T) {
	testbed.OptionalProgram(t, "PEBBLE_BIN", "pebble")
	nomad, h := testbed.StartNomad(t, testbed.NomadOptions{}), startHAProxy(t)
	r := &rig.Rig{T: t, HAProxy: h}
	secure, port := r.Listener(), r.Listener()
	r.Ingress = r.Listener()
	pebble := testbed.NewPebble(t, testbed.PebbleOptions{HTTPPort: int(netip.MustParseAddrPort(r.Ingress).Port())})
	trust, users, app := pebble.Start(), filepath.Join(h.Dir, "staff.users"), r.Origin().Address
	testbed.WriteFile(t, users, rig.AnnsLine+"\n")
	nomad.Run(testbed.Job{ID: "web", Services: testbed.At(rig.Tagged("web", "domain=web.test,taken.test", "policies=staff"), app)})
	nomad.Run(testbed.Job{ID: "db", Services: testbed.At(rig.Tagged("db"), app)})

	config := readAsHost(t, fmt.Sprintf(`
nomads: [{address: %q}]
haproxy_nomad:
  acme_email: ops@example.com
  ACME-Directory: %s
  acme_ca_file: %s
  entrypoints: {web: {bind: %q}, secure: {bind: %q, tls: yes}}
  policies: {staff: {basic_auth: {users_file: staff.users}}}
  domains: {taken.test: others}
  tcp: [{bind: %q, service: default/db}]
`, nomad.Address, pebble.Directory, pebble.CAFile, r.Ingress, secure, port))
	discovery, err := embedded.Start(t.Context(), embedded.Options{
		ConfigFile: filepath.Join(h.Dir, "dataplaneapi.yaml"), Nomads: config.Nomads, Settings: config.Settings, StateDir: h.Dir,
		Host: hostOptions(t, h), Authenticate: func(user, _ string) bool { return user == "admin" }, ACME: acme.Client(),
	})
	testbed.Must(t, err)
	defer discovery.Stop()

	ann := rig.Visit{To: secure, TLS: trust, URL: "https://web.test", Sends: rig.Headers(rig.AnnsLogin), Status: http.StatusOK}
	r.Await(ann, rig.Visit{URL: "http://web.test", Status: http.StatusUnauthorized}, rig.Visit{URL: "http://taken.test", Status: http.StatusNotFound},
		rig.Visit{To: port, URL: "http://any", Status: http.StatusOK})

	handler := discovery.Wrap(http.NotFoundHandler())
	for end, want := range map[string]string{
		"metrics": "haproxy_nomad_", "readyz": `"ok"`, "explain?url=" + "https://web.test:" + strings.TrimPrefix(secure, "127.0.0.1:"): "staff: basic auth",
		"ui/": "<script>", "ui": "<script>", "ui/v3/service_discovery/nomad": nomad.Address, "ui//readyz": `"ok"`,
	} {
		path := "/v2/service_discovery/nomad/" + end
		r.Eventually(path+" answers", func() error {
			if reply := get(handler, path, "admin"); !strings.Contains(reply.Body.String(), want) {
				return fmt.Errorf("got %d %.200s", reply.Code, reply.Body)
			}
			return nil
		})
		if reply := get(handler, path, ""); reply.Code != http.StatusUnauthorized {
			t.Errorf("without a login, %s gives %d", path, reply.Code)
		}
	}

	testbed.WriteFile(t, users, "bob"+strings.TrimPrefix(rig.AnnsLine, "ann")+"\n")
	ann.Status = http.StatusUnauthorized
	r.Await(ann)
}

// startIdle starts a provider without sources, on an HAProxy that is not running.
func startIdle(t *testing.T, config string) (*embedded.Discovery, error) {
	dir := t.TempDir()
	host := native.HostOptions{
		Configuration: func() (configuration.Configuration, error) { return nil, errors.New("not yet") }, ReloadAgent: reloadAgent{}, Socket: filepath.Join(dir, "none"),
	}
	log := logrus.New()
	log.Out = io.Discard
	discovery, err := embedded.Start(t.Context(), embedded.Options{ConfigFile: "host.yaml", Settings: readAsHost(t, config).Settings, StateDir: dir, Host: host, Logger: log})
	if err == nil {
		t.Cleanup(discovery.Stop)
	}
	return discovery, err
}

func TestAFaultInTheBlockStopsTheStartAndIsNamed(t *testing.T) {
	for block, want := range map[string]string{
		"{start_haproxy: true}":                           "host.yaml: haproxy_nomad: start_haproxy: only the daemon",
		"{https_redirect: maybe}":                         "https_redirect: should be true or false",
		"{policies: {a: {alow: [10.0.0.0/8]}}}":           "host.yaml: haproxy_nomad: alow",
		"{policies: {a: {allow: []}}}":                    "allow",
		"{https_bind: ':443', acme_email: a@example.com}": "built without ACME",
		"{entrypoints: {a: {bind: ':80', policies: b}}}":  `"b"`,
		"[a, b]": "haproxy_nomad",
	} {
		if _, err := startIdle(t, "haproxy_nomad: "+block); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", block, err, want)
		}
	}
}

func TestOurRoutesAreInTheHostsSpecification(t *testing.T) {
	discovery, err := startIdle(t, "")
	testbed.Must(t, err)
	const rest = `"info":{"title":"host","version":"1"},"paths":{"/info":{"get":{"operationId":"getInfo","responses":{"200":{"description":"ok"}}}}}}`
	handler := discovery.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch _, _, hasLogin := r.BasicAuth(); {
		case !hasLogin:
			w.WriteHeader(http.StatusUnauthorized)
		case strings.HasSuffix(r.URL.Path, "openapiv3"):
			_, _ = io.WriteString(w, `{"openapi":"3.0.3",`+rest)
		default:
			_, _ = io.WriteString(w, `{"swagger":"2.0",`+rest)
		}
	}))
	if reply := get(handler, "/v2/specification", ""); reply.Code != http.StatusUnauthorized || reply.Body.Len() > 0 {
		t.Errorf("without a login: %d %s", reply.Code, reply.Body)
	}
	for _, path := range []string{"/v2/specification", "/v3/specification", "/v2/specification_openapiv3"} {
		body := get(handler, path, "admin").Body.Bytes()
		if !strings.HasSuffix(path, "openapiv3") {
			var old openapi2.T
			testbed.Must(t, json.Unmarshal(body, &old))
			converted, err := openapi2conv.ToV3(&old)
			testbed.Must(t, err)
			body, err = json.Marshal(converted)
			testbed.Must(t, err)
		}
		document, err := openapi3.NewLoader().LoadFromData(body)
		testbed.Must(t, err)
		testbed.Must(t, document.Validate(t.Context()))
		for _, route := range []string{"/info", "/service_discovery/nomad/{id}/status", "/service_discovery/nomad/metrics", "/service_discovery/nomad/explain"} {
			if document.Paths.Value(route) == nil {
				t.Errorf("%s lacks %s", path, route)
			}
		}
		if document.Paths.Value("/service_discovery/nomad").Post.RequestBody == nil {
			t.Errorf("in %s, a POST has no body", path)
		}
	}
}

func TestAHostWithoutACMELinksNoneOfIt(t *testing.T) {
	output, err := exec.Command("go", "list", "-deps", ".").Output()
	testbed.Must(t, err)
	for _, library := range []string{"certmagic", "acmez", "miekg/dns", "go.uber.org/zap", "kong"} {
		if strings.Contains(string(output), library) {
			t.Errorf("the package embedded imports %s", library)
		}
	}
}
