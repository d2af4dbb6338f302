package test

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// This test generates whole set-ups. For each it runs the real Traefik, then migrate, and then the daemon on the same ports with
// what migrate printed, unedited.

// site is one service of the cluster that the set-ups share.
type site struct {
	namespace, name, address string
	inConsul                 bool
}

type sharedCluster struct {
	*consulStack
	sites []site
	// legacy is a server that only Traefik's files know.
	legacy string
}

func newSharedCluster(t *testing.T) *sharedCluster {
	testbed.OptionalProgram(t, "TRAEFIK_BIN", "traefik")
	c := &sharedCluster{consulStack: newConsulStack(t, testbed.ConsulOptions{})}
	c.legacy = c.origin().address
	c.nomad.CreateNamespace("prod")
	for _, place := range []struct {
		namespace, prefix string
		inConsul          bool
	}{{"default", "n", false}, {"prod", "p", false}, {"default", "c", true}, {"prod", "q", true}} {
		var services []testbed.Service
		// In a tag, % stands for the service's name and # for the prefix. The tag "bare" takes traefik.enable=true away.
		add := func(kind string, tags ...string) {
			name := place.prefix + kind
			for i := range tags {
				tags[i] = strings.NewReplacer("%", name, "#", place.prefix).Replace(tags[i])
			}
			service := traefikTagged(name, tags...)
			if slices.Contains(tags, "bare") {
				service.Tags = service.Tags[1:]
			}
			if place.inConsul {
				service = testbed.InConsul(service)
			}
			address := c.origin().address
			services, c.sites = append(services, testbed.At(service, address)...), append(c.sites, site{place.namespace, name, address, place.inConsul})
		}
		const rule = "r.%.rule=Host('%.test')"
		add("untagged", "bare", "public")
		add("ruleless", "public")
		add("Cased", "public")
		add("private", rule)
		add("one", rule, "bare", "traefik.enable=1", "public")
		add("shouted", rule, "bare", "traefik.enable=TRUE", "public")
		add("secure", rule, "r.%.tls=true", "public")
		add("plain", rule, "r.%.tls=false", "r.%.tls.certresolver=none", "public")
		add("inner", rule, "r.%.entrypoints=inner", "public")
		add("near", rule, "r.%.middlewares=%", "m.%.ipallowlist.sourcerange=127.0.0.6", "public")
		add("filed", rule, "r.%.middlewares=office@file", "public")
		add("login", rule, "r.%.middlewares=staff", "public")
		add("twin1", "r.#twin.rule=Host('%.test')", "public")
		add("twin2", "r.#twin.rule=Host('%.test')", "public")
		add("shadowed", rule, "public")
		add("ready", rule, "r.%.entrypoints=inner", "public")
		c.nomad.Run(testbed.Job{ID: place.prefix, Namespace: place.namespace, Services: services})
	}
	own := traefikTagged("traefik", "r.api.rule=Host('dashboard.test')", "r.api.service=api@internal", "r.api.middlewares=staff", "m.staff.basicauth.users="+annsBcrypt(t), "public")
	c.register("default", own, c.origin().address)
	c.waitForRegistrations("default", "traefik", 1)
	for _, s := range c.sites {
		if s.inConsul {
			c.awaitInConsul(s.name, 1)
		} else {
			c.waitForRegistrations(s.namespace, s.name, 1)
		}
	}
	return c
}

// setup is one Traefik's files.
type setup struct {
	static, dynamic string
	// listeners are by entrypoint.
	listeners map[string]string
	// ready names a service of each provider and namespace that Traefik reads.
	ready []string
}

func (c *sharedCluster) generate(s *stack, random *rand.Rand) setup {
	pick := func(words ...string) string { return words[random.IntN(len(words))] }
	made := setup{listeners: map[string]string{"web": s.listener(), "websecure": s.listener(), "inner": s.listener(), "traefik": s.listener()}}
	lines := []string{"global: {checkNewVersion: false, sendAnonymousUsage: false}", "api: {insecure: true}", "entryPoints:"}
	asDefault := pick("", "asDefault: true, ")
	entrypoint := func(name, more string) {
		lines = append(lines, fmt.Sprintf("  %s: {address: %q, %s}", name, made.listeners[name], more))
	}
	trust := func() string {
		return pick("", "forwardedHeaders: {trustedIPs: [127.0.0.9]}, ", "proxyProtocol: {trustedIPs: [127.0.0.8/29]}, ", "proxyProtocol: {trustedIPs: [127.0.0.20]}, ")
	}
	entrypoint("web", asDefault+trust()+pick("", "", "http: {redirections: {entryPoint: {to: websecure}}}", "http: {middlewares: [marked@file]}"))
	entrypoint("websecure", asDefault+trust()+pick("", "http: {tls: {}}", "http: {tls: {}, middlewares: [office@file]}"))
	entrypoint("inner", trust())
	entrypoint("traefik", "")

	lines = append(lines, "providers:", "  providersThrottleDuration: 0s", "  file: {filename: dynamic.yaml}")
	provider := func(name, address, more string) {
		rule := pick("", "Host('{{ .Name }}.apps.test')", "Host('{{ lower .Name }}.apps.test') || Host('{{ normalize .Name }}.lan.test')")
		if rule != "" {
			more += fmt.Sprintf("defaultRule: %q, ", strings.ReplaceAll(rule, "'", "`"))
		}
		more += pick("", "exposedByDefault: false, ") + pick("", "", "", "constraints: \"Tag(`public`) && !TagRegex(`twin`)\", ")
		lines = append(lines, fmt.Sprintf("  %s: {%sendpoint: {address: %q}, refreshInterval: 1s}", name, more, address))
	}
	providers := pick("nomad", "consul", "nomad consul")
	if strings.Contains(providers, "nomad") {
		namespaces := pick("", "", "namespaces: [prod], ", "namespaces: [default, prod], ")
		provider("nomad", c.nomad.Address, namespaces)
		if namespaces == "" || strings.Contains(namespaces, "default") {
			made.ready = append(made.ready, "nready")
		}
		if namespaces != "" {
			made.ready = append(made.ready, "pready")
		}
	}
	if strings.Contains(providers, "consul") {
		provider("consulCatalog", strings.TrimPrefix(c.consul.Address, "http://"), "")
		made.ready = append(made.ready, "cready")
	}
	made.static = strings.Join(lines, "\n")
	made.dynamic = strings.ReplaceAll(fmt.Sprintf(`
http:
  middlewares:
    office: {ipAllowList: {sourceRange: [127.0.0.6]}}
    marked: {headers: {customResponseHeaders: {X-Mark: file}}}
  services:
    legacy: {loadBalancer: {servers: [{url: "http://%s"}]}}
  routers:
    legacy: {rule: "Host('legacy.test')", service: legacy, entryPoints: [inner]}
    guard: {rule: "Host('%s.test') && PathPrefix('/admin')", service: legacy, middlewares: [office]}
`, c.legacy, pick("nshadowed", "cshadowed", "nobody")), "'", "`")
	return made
}

// visits goes to each host that a service could have, on each entrypoint.
func (c *sharedCluster) visits(made setup) (visits []visit) {
	for _, s := range c.sites {
		hosts := []string{s.name + ".test"}
		if strings.Contains("untagged ruleless Cased", s.name[1:]) {
			hosts = []string{s.name, s.name + ".apps.test", s.name + ".lan.test"}
		}
		for _, host := range hosts {
			for _, entrypoint := range []string{"web", "websecure", "inner"} {
				v := visit{to: made.listeners[entrypoint], url: "http://" + host + "/admin", from: "127.0.0.6", sends: headers(annsLogin)}
				if entrypoint == "websecure" {
					v.url, v.tls = "https://"+host+"/admin", &tls.Config{InsecureSkipVerify: true}
				}
				// This neighbour of the load balancer claims an address that the allow-lists have.
				forger := v
				forger.from, forger.sends = "127.0.0.9", headers("X-Forwarded-For: 127.0.0.6")
				visits = append(visits, v, forger)
			}
		}
	}
	return visits
}

// reached gives the server that a visit comes to, or else its status.
func (s *stack) reached(v visit) string {
	got := s.try(v)
	if got.status == http.StatusOK {
		return got.body + " " + got.header.Get("X-Mark")
	}
	return strconv.Itoa(got.status)
}

func TestMigrateIsNeverMoreOpenAndItsVerdictsHold(t *testing.T) {
	// Set SEED and SETUPS to try others.
	first, err := strconv.ParseUint(cmp.Or(os.Getenv("SEED"), "1"), 10, 64)
	testbed.Must(t, err)
	count, err := strconv.ParseUint(cmp.Or(os.Getenv("SETUPS"), "6"), 10, 64)
	testbed.Must(t, err)
	c := newSharedCluster(t)
	for seed := first; seed < first+count; seed++ {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) { c.compareSetup(t, seed) })
	}
}

func (c *sharedCluster) compareSetup(t *testing.T, seed uint64) {
	s, dir := stackOn(t, c.nomad), testbed.Dir(t)
	made := c.generate(s, rand.New(rand.NewPCG(seed, 0)))
	testbed.WriteFile(t, filepath.Join(dir, "traefik.yaml"), made.static)
	testbed.WriteFile(t, filepath.Join(dir, "dynamic.yaml"), made.dynamic)
	inDir := func(path string, args ...string) *exec.Cmd {
		cmd := exec.Command(path, args...)
		cmd.Dir, cmd.Env = dir, append(testbed.Environment(), "NOMAD_ADDR="+c.nomad.Address, "CONSUL_HTTP_ADDR="+c.consul.Address)
		return cmd
	}
	traefik := testbed.Start(t, inDir(testbed.Program(t, "TRAEFIK_BIN", "traefik"), "--configfile", "traefik.yaml"))
	for _, name := range append(made.ready, "legacy") {
		s.await(visit{to: made.listeners["inner"], url: "http://" + name + ".test/", status: 200})
	}
	visits := c.visits(made)
	theirs := make([]string, len(visits))
	for i, v := range visits {
		theirs[i] = s.reached(v)
	}

	files, api := []string{"traefik.yaml", "dynamic.yaml"}, []string{"--traefik-api", "http://" + made.listeners["traefik"]}
	args := [][]string{files, api, slices.Concat(api, files)}[seed%3]
	printed, status := s.finish(inDir(program("haproxy-nomad"), append([]string{"migrate"}, args...)...))
	traefik.Kill()
	defer func() {
		if t.Failed() {
			t.Logf("Traefik's file:\n%s\n\nmigrate %v printed:\n%s", made.static, args, printed)
		}
	}()
	testbed.Must(t, same(status, 0))
	testbed.WriteFile(t, filepath.Join(dir, "ours.yaml"), printed)
	s.startCommand(inDir(program("haproxy-nomad"), "run", "--start-haproxy", "-f", "ours.yaml", "--no-access-log",
		"-b", s.haproxy.Binary, "--state-dir", s.stateDir, "--port", strconv.Itoa(s.restPort)))
	s.waitForProbe("/readyz")

	// promised has the addresses of the services that are said to work.
	var promised []string
	for _, site := range c.sites {
		if strings.Contains(printed, fmt.Sprintf("# %s/%s: works as it is", site.namespace, site.name)) ||
			strings.Contains(printed, fmt.Sprintf("# %s/%s: may work", site.namespace, site.name)) {
			promised = append(promised, site.address)
		}
	}
	if len(promised) < 5 {
		t.Errorf("only %d services are said to work", len(promised))
	}
	var moreOpen error
	s.eventually("each service that is said to work gets the same requests", func() (broken error) {
		for i, v := range visits {
			ours := s.reached(v)
			if ours == theirs[i] {
				continue
			}
			difference := fmt.Errorf("%s from %s to %s: Traefik gives %s, and we %s", v.url, v.from, v.to, theirs[i], ours)
			if server, _, _ := strings.Cut(theirs[i], " "); slices.Contains(promised, server) {
				broken = errors.Join(broken, difference)
			}
			if _, err := strconv.Atoi(ours); err != nil {
				moreOpen = errors.Join(moreOpen, difference)
			}
		}
		return broken
	})
	testbed.Must(t, moreOpen)
}
