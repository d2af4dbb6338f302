package migrate

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/configuration"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
	"github.com/haproxynomad/haproxy-nomad/models"
)

const static = `
[entryPoints.web]
address = ":80"
http.redirections.entryPoint.to = "secure"
[entryPoints.secure]
address = ":8443"
http.middlewares = ["hsts@file"]
[certificatesResolvers.le.acme]
email = "ops@example.com"
dnsChallenge.provider = "any"
`

const dynamic = `
http:
  middlewares:
    hsts: {headers: {stsSeconds: "60"}}
    slow: {rateLimit: {average: 10, burst: 20}}
    idle: {rateLimit: {average: 0}}
    geo: {plugin: {geoblock: {allow: NL}}}
`

func routed(name string, tags ...string) Service {
	for i, tag := range tags {
		tags[i] = "traefik.http.routers." + name + "." + tag
	}
	return Service{ServiceID: client.ServiceID{Namespace: "default", Name: name}, Job: name, Tags: [][]string{append(tags, "traefik.enable=true")}}
}

func writeFile(t *testing.T, content string) (path string) {
	path = filepath.Join(t.TempDir(), "traefik.yml")
	testbed.WriteFile(t, path, content)
	return path
}

func traefikOf(t *testing.T, content string) *Traefik {
	traefik, err := ReadTraefik(t.Context(), []string{writeFile(t, content)}, "")
	testbed.Must(t, err)
	return traefik
}

func reportOn(t *testing.T, services []Service, content string) string {
	t.Helper()
	report, err := reportOfFiles(t, services, []string{writeFile(t, content)})
	testbed.Must(t, err)
	return report
}

func reportOfFiles(t *testing.T, services []Service, files []string) (string, error) {
	traefik, err := ReadTraefik(t.Context(), files, "")
	if err != nil {
		return "", err
	}
	return Report(traefik, Cluster{Source: models.Nomad{Address: "http://127.0.0.1:4646"}.WithDefaults(), Services: services})
}

func expect(t *testing.T, report string, texts ...string) {
	t.Helper()
	for _, want := range texts {
		if !strings.Contains(report, want) {
			t.Errorf("want %q in:\n%s", want, report)
		}
	}
}

func TestTheReportLoadsAndSaysWhatIsMissing(t *testing.T) {
	dir := t.TempDir()
	files := []string{filepath.Join(dir, "traefik.TOML"), filepath.Join(dir, "dynamic.yml")}
	testbed.WriteFile(t, files[0], "\ufeff"+strings.ReplaceAll(static, "\n", "\r\n"))
	testbed.WriteFile(t, files[1], dynamic)
	report, err := reportOfFiles(t, []Service{
		routed("good", "rule=Host(`a.test`)", "middlewares=slow@file"), routed("fenced", "rule=Host(`b.test`)", "middlewares=geo@file"),
		routed("odd", "rule=Host(`c.test`)", "middlewares=x\ninjected: true"),
	}, files)
	testbed.Must(t, err)
	for _, want := range []string{"1 of 3 services", "default/good: works as it is", `no policy "geo"`, "plugin is not supported", "acme_dns_hook", "acme_email: ops@example.com"} {
		if !strings.Contains(report, want) || strings.Contains(report, "\ninjected") {
			t.Errorf("want %q in:\n%s", want, report)
		}
	}

	testbed.WriteFile(t, filepath.Join(dir, "ours.yaml"), report)
	file, err := configuration.Load(filepath.Join(dir, "ours.yaml"))
	testbed.Must(t, err)
	if secure, limit := file.Edge.Entrypoints[0], file.Edge.Policies["slow"].RateLimit; !secure.TLS || secure.Policies[0] != "hsts" || *limit != (models.RateLimit{Requests: 20, Per: 2 * time.Second}) {
		t.Errorf("got %+v and %+v", secure, limit)
	}
}

func TestWhatAHomeLabsFilesComeTo(t *testing.T) {
	path := filepath.Join(t.TempDir(), "traefik.yml")
	testbed.WriteFile(t, path, `
entryPoints:
  plain: {address: ":80", http: {redirections: {entryPoint: {to: ":443"}}}}
  secure: {address: ":443", http: {tls: {options: default}}}
  stats: {address: ":8082"}
  odd: {address: ":${NOMAD_PORT_odd}"}
metrics: {prometheus: {entryPoint: stats}}
ping: {entryPoint: plain}
providers: {nomad: {exposedByDefault: 0}}
http:
  serversTransports: {lax: {insecureSkipVerify: true}}
  middlewares:
    up: {redirectScheme: {scheme: https}}
    login: {basicAuth: {usersFile: /etc/users}}
    both: {chain: {middlewares: [up, login]}}
tcp:
  middlewares:
    up: {ipAllowList: {sourceRange: [10.0.0.0/8]}}
`)
	lax := routed("lax", "rule=Host(`b.test`)")
	lax.Tags[0] = append(lax.Tags[0], "traefik.http.services.lax.loadbalancer.server.scheme=https", "traefik.http.services.lax.loadbalancer.serverstransport=lax@file")
	report, err := reportOfFiles(t, []Service{routed("web", "rule=Host(`a.test`)", "entrypoints=plain,secure", "tls=true"), lax}, []string{path})
	testbed.Must(t, err)
	for _, want := range []string{
		"plain:\n      bind: :80\n      redirect_to: secure\n      health_path: /ping", "exposed_by_default: false", "stats is left out", "2 of 2 services",
		"FIRST: Give entrypoint odd a bind", "FIRST: The policy both runs login before up", "both named up", "users_file: /etc/users", "unverified_transports: [lax]",
	} {
		if !strings.Contains(report, want) {
			t.Errorf("want %q in:\n%s", want, report)
		}
	}
}

func TestCertificatesAndClientCertificatesComeAlong(t *testing.T) {
	dir := t.TempDir()
	path, clients := filepath.Join(dir, "traefik.yml"), testbed.NewCA(t).File
	testbed.WriteFile(t, path, `
entryPoints: {secure: {address: ":443"}}
certificatesResolvers:
  a-trial: {acme: {email: trial@example.com, storage: /data/trial.json, caServer: "https://acme-staging.test/directory"}}
  le: {acme: {email: ops@example.com, storage: /data/acme.json, profile: shortlived, dnsChallenge: {provider: Cloudflare, resolvers: ["192.0.2.1:53"]}}}
tls:
  options:
    partners: {clientAuth: {caFiles: [`+clients+`], clientAuthType: RequireAndVerifyClientCert}}
    lax: {clientAuth: {caFiles: [`+clients+`], clientAuthType: VerifyClientCertIfGiven}}
`)
	report, err := reportOfFiles(t, []Service{
		routed("strict", "rule=Host(`a.test`)", "tls.options=partners@file"), routed("lax", "rule=Host(`b.test`)", "tls.options=lax@file"),
	}, []string{path})
	testbed.Must(t, err)
	for _, want := range []string{
		"cert_dir: /data/acme.json", "acme_email: ops@example.com", "acme_dns: cloudflare", "acme_profile: shortlived", "192.0.2.1:53",
		"1 of 2 services", "default/strict: works as it is", "FIRST: The TLS options lax are not carried over",
	} {
		if !strings.Contains(report, want) {
			t.Errorf("want %q in:\n%s", want, report)
		}
	}
	testbed.WriteFile(t, filepath.Join(dir, "ours.yaml"), report)
	file, err := configuration.Load(filepath.Join(dir, "ours.yaml"))
	testbed.Must(t, err)
	if got := file.Edge.Policies["partners"].ClientCertificate; got == nil || got.CAFile != clients {
		t.Errorf("the policy partners has %+v", got)
	}
}

func TestPassThroughOnTheHTTPSPortGetsAnEntrypoint(t *testing.T) {
	tcp := func(name string, tags ...string) Service {
		service := routed(name, tags...)
		for i, tag := range service.Tags[0] {
			service.Tags[0][i] = strings.Replace(tag, ".http.", ".tcp.", 1)
		}
		return service
	}
	report := reportOn(t, []Service{
		routed("web", "rule=Host(`web.test`)", "entrypoints=secure", "tls=true"),
		tcp("vault", "rule=HostSNI(`vault.test`)", "entrypoints=secure", "tls.passthrough=true"),
		tcp("ssh", "rule=HostSNI(`*`)", "entrypoints=secure"),
	}, `entryPoints: {secure: {address: ":443"}}`)
	for _, want := range []string{"secure-passthrough:\n      bind: :443\n      mode: tcp", "2 of 3 services"} {
		if !strings.Contains(report, want) {
			t.Errorf("want %q in:\n%s", want, report)
		}
	}
}

func TestARoutersOwnTLSIgnoresItsEntrypointsOptions(t *testing.T) {
	required := "{clientAuth: {caFiles: [" + testbed.NewCA(t).File + "], clientAuthType: RequireAndVerifyClientCert}}"
	web := []Service{routed("web", "rule=Host(`a.test`)", "tls=true")}
	const secure = "entryPoints: {secure: {address: ':443', http: {tls: {options: chosen@file}}}}\n"
	expect(t, reportOn(t, web, secure+"tls: {options: {chosen: {minVersion: VersionTLS13}, default: "+required+"}}"),
		"has the default TLS options, which ask for a certificate", "default/web]")
	expect(t, reportOn(t, web, secure+"tls: {options: {chosen: "+required+"}}"), "has TLS options of its own", "0 of 1 services")
}

func TestANameWithAVariableIsNeverAPatternInTheAllowlist(t *testing.T) {
	unread := routed("web", "rule=Host(`a.test`)")
	unread.Namespace, unread.Name, unread.InConsul = "prod", "${NOMAD_JOB_NAME}", true
	report := reportOn(t, []Service{unread, routed("shop", "rule=Host(`b.test`)")}, "entryPoints: {web: {address: ':80'}}\nproviders: {nomad: {}, consulCatalog: {}}")
	if expect(t, report, "only Consul knows its name"); strings.Contains(report, "prod/*") {
		t.Errorf("the whole namespace is allowed:\n%s", report)
	}
}

func TestAFilesRouterThatCannotBeReadIsNamed(t *testing.T) {
	const web, server = "entryPoints: {web: {address: ':80'}}\n", "services: {s: {loadBalancer: {servers: [{url: 'http://192.0.2.1'}]}}}"
	expect(t, reportOn(t, nil, web+"http: {routers: {x: {service: s}}, "+server+"}"), "it has no rule")
	_, err := reportOfFiles(t, nil, []string{writeFile(t, web+"http: {routers: {shop.admin: {rule: 'Host(`a.test`)', service: s}}, "+server+"}")})
	if err == nil || !strings.Contains(err.Error(), "has a dot in its name") {
		t.Errorf("got %v", err)
	}
}

func TestAnEntrypointsHeaderThatWouldUndoALoginIsReported(t *testing.T) {
	expect(t, reportOn(t, []Service{routed("web", "rule=Host(`a.test`)", "middlewares=sso@file")}, `
entryPoints: {web: {address: ":80", http: {middlewares: [strip@file]}}}
http:
  middlewares:
    strip: {headers: {customRequestHeaders: {Remote-User: ""}}}
    sso: {forwardAuth: {address: "http://192.0.2.1/", authResponseHeaders: [Remote-User]}}
`), "the policy strip runs after sso", "0 of 1 services")
}

func TestATCPMiddlewareBecomesAPolicy(t *testing.T) {
	expect(t, reportOn(t, nil, "entryPoints: {db: {address: ':5432'}}\ntcp: {middlewares: {office: {ipAllowList: {sourceRange: [192.0.2.0/24]}}}}"),
		"office:\n      allow: [192.0.2.0/24]")
}
