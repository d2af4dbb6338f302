package migrate

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/models"
)

const web = "entryPoints: {web: {address: ':80'}}\n"

func untagged(namespace, name string, tags ...string) Service {
	return Service{ServiceID: client.ServiceID{Namespace: namespace, Name: name}, Tags: [][]string{tags}}
}

func TestWhatNarrowsTraefikNarrowsTheSource(t *testing.T) {
	services := []Service{untagged("default", "a", "public"), untagged("default", "b"), untagged("prod", "c", "traefik.enable=true", "public")}
	for provider, want := range map[string]string{
		"nomad: {}":                             "namespace: default\n      traefik_tags",
		"nomad: {namespaces: [prod, default]}":  "allowlist: [prod/*, default/*]",
		"nomad: {constraints: 'Tag(`public`)'}": "allowlist: [default/a]",
		"consulCatalog: {}":                     "denylist: [prod/c]",
	} {
		expect(t, reportOn(t, services, web+"providers: {"+provider+"}"), want)
	}
}

func TestWhatCannotBeNarrowedFails(t *testing.T) {
	for provider, want := range map[string]string{
		"nomad: {prefix: edge}":                  `the tags "edge.*"`,
		"nomad: {constraints: 'Label(`a`,`b`)'}": "constraints can't be read",
		"nomad: {exposedByDefault: nein}":        "should be true or false",
		"consulCatalog: {namespaces: [a]}":       "Consul Enterprise",
	} {
		_, err := Report(traefikOf(t, web+"providers: {"+provider+"}"), Cluster{Source: models.Nomad{}.WithDefaults()})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", provider, err, want)
		}
	}
}

func TestEachSettingIsCarriedOverHarmlessOrReported(t *testing.T) {
	report := reportOn(t, nil, `
entryPoints:
  web: {address: ":80", transport: {respondingTimeouts: {readTimeout: 10m}}, http: {encodedCharacters: {allowEncodedSlash: false}}}
  secure: {address: ":443", http3: {}}
providers: {docker: {}, consulCatalog: {defaultRule: "Host(`+"`{{ lower .Name }}.a.test`, `{{ .Name }}.b.test`"+`)", endpoint: {token: s3cret}}}
log: {level: DEBUG}
accessLog: {filePath: /var/log/access}
tracing: {otlp: {}}
somethingNew: {key: s3cret}
certificatesResolvers: {le: {acme: {email: a@example.com, tlsChallenge: {}, caCertificates: [/ca.pem], keyType: EC256}}}
`)
	expect(t, report, "entryPoints.web.transport.respondingTimeouts.readTimeout. The timeouts", "FIRST: Not carried over: entryPoints.web.http.encodedCharacters",
		"entryPoints.secure.http3", "providers.docker", "accessLog.filePath", "tracing.otlp", "somethingNew.key", "le.acme.tlsChallenge", "acme.keyType",
		"acme_ca_file: /ca.pem", "default_host: ['{service}.a.test', '{service}.b.test']")
	if strings.Contains(report, "s3cret") || strings.Contains(report, "log.level") {
		t.Errorf("it shows a value, or a harmless key:\n%s", report)
	}
}

func TestAVerdictIsOpenWhileSomethingIsGuessed(t *testing.T) {
	services := []Service{routed("a", "rule=Host(`a.test`)")}
	for static, want := range map[string]string{
		"providers: {nomad: {}}":                                                  "the entrypoints are guessed",
		web + "providers: {nomad: {}, file: {directory: /d}}":                     "dynamic files were not given",
		"entryPoints: {web: {address: ':80', proxyProtocol: {insecure: true}}}\n": "speaks the PROXY protocol",
	} {
		expect(t, reportOn(t, services, static), "0 of 1 services", "default/a: may work", want, "# Assumed: ")
	}
}

func TestTheMiddlewaresOfTraefiksOwnJobStay(t *testing.T) {
	own := routed("traefik", "rule=Host(`traefik.test`)", "service=api@internal")
	own.Job, own.Tags[0] = "proxy", append(own.Tags[0], "traefik.http.middlewares.sso.forwardauth.address=http://127.0.0.1:4180/")
	report := reportOn(t, []Service{routed("app", "rule=Host(`app.test`)", "middlewares=sso@nomad"), own}, web+"providers: {nomad: {}}")
	expect(t, report, "would go when that job is stopped", "traefik_middlewares: [sso]", "denylist: [default/traefik]", "1 of 1 services")
}

func TestNamesThatDifferOnlyInCaseAreRefused(t *testing.T) {
	path := writeFile(t, "http: {middlewares: {Auth: {compress: {}}, auth: {basicAuth: {usersFile: /u}}}}")
	if _, err := ReadTraefik(t.Context(), []string{path}, ""); err == nil || !strings.Contains(err.Error(), "differ only in letter case") {
		t.Errorf("got %v", err)
	}
}

func TestAnAddressThatIsNotTraefiksAPIGetsAClearError(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasPrefix(r.URL.Path, "/locked"):
			w.WriteHeader(http.StatusUnauthorized)
		case strings.HasPrefix(r.URL.Path, "/page"):
			_, _ = w.Write([]byte("<html>"))
		default:
			http.NotFound(w, r)
		}
	}))
	defer server.Close()
	withLogin := strings.Replace(server.URL, "//", "//ann:s3cret@", 1)
	for address, want := range map[string]string{
		"127.0.0.1:1": "should be a URL", withLogin + "/locked": "asks for a login", server.URL + "/page": "not Traefik's JSON", withLogin + "/dashboard/#/": "/api/entrypoints answers 404",
	} {
		if _, err := ReadTraefik(t.Context(), nil, address); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s gives %v, want %q", address, err, want)
		}
	}
}
