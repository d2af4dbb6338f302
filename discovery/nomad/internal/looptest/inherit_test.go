package looptest

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// Each case runs a service of its own name under some inherited lines.
func TestInheritedLines(t *testing.T) {
	t.Parallel()
	const httpMode = "mode http\n"
	for name, test := range map[string]struct {
		global, lines   string
		tags            []string
		dynamicBackends bool
		// tls and proxy say what the instances speak, and sick that they fail any check.
		tls, proxy, sick bool
		warning          string
	}{
		"state":       {global: "server-state-file STATE", lines: httpMode + "load-server-state-from-file global"},
		"check":       {lines: httpMode + "option httpchk GET /health\ndefault-server check inter 50ms fall 1", tags: []string{"haproxy.check=off"}, sick: true},
		"expect":      {lines: httpMode + "option httpchk\nhttp-check expect status 418", tags: []string{"haproxy.check.path=/health"}},
		"template":    {lines: httpMode + "option httpchk\nhttp-check send meth GET uri /x\nhttp-check expect status 418", dynamicBackends: true},
		"proxy":       {lines: httpMode + "default-server send-proxy", tags: []string{"haproxy.check.path=/health"}, proxy: true},
		"ssl":         {lines: httpMode + "default-server ssl verify none", tags: []string{"haproxy.check.path=/health"}, tls: true},
		"sni":         {lines: httpMode + "default-server ssl verify none sni str(a.test)", tls: true},
		"backup":      {lines: httpMode + "default-server backup disabled agent-check agent-port 1"},
		"unaddable":   {lines: httpMode + "default-server max-reuse 10"},
		"conditional": {lines: ".if defined(NO_SUCH_VARIABLE)\nmode http\n.endif"},
		"source":      {lines: httpMode + "balance hdr(x-none)", tags: []string{"haproxy.balance=inherit", "haproxy.weight=7"}},
		"static":      {lines: httpMode + "balance static-rr", tags: []string{"haproxy.balance=inherit", "haproxy.weight=7"}, warning: "static-rr ignores weight"},
		"monitor":     {lines: httpMode + "monitor-uri /up", warning: "`monitor-uri`"},
	} {
		t.Run(name, func(t *testing.T) {
			s := prepareStack(t)
			state := filepath.Join(testbed.Dir(t), "state")
			testbed.WriteFile(t, state, "1\n")
			s.WriteInheritedLines(strings.ReplaceAll(test.global, "STATE", state), test.lines)
			s.HAProxy.Start()
			s.flags.HTTPBind, s.targetOptions.DynamicBackends = s.Ingress, test.dynamicBackends
			s.start()
			var addresses []string
			for range 3 {
				o := s.UnstartedOrigin("127.0.0.1")
				o.Only.Store(new(func(*http.Request) bool { return !test.sick }))
				if test.proxy {
					o.Listener = rig.AfterProxyHeader{Listener: o.Listener}
				}
				if test.tls {
					o.StartTLS()
				} else {
					o.Start()
				}
				addresses = append(addresses, o.Address)
			}
			service, backend := testbed.Service{Name: name, Tags: append(test.tags, "haproxy.domain=a.test")}, rig.BackendOf("default", name)
			for _, some := range [][]string{addresses[:2], addresses[1:]} {
				testbed.WriteFile(t, state, s.HAProxy.Command("show servers state"))
				s.register("default", service, some...)
				s.Serves(backend, some...)
				s.AnswersOnly("a.test", some...)
			}
			if test.warning != "" {
				s.WaitForProblem(test.warning)
			} else {
				s.WaitForNoProblem()
			}
			if log := s.log(); strings.Contains(log, "level=error") {
				t.Errorf("the loop logs:\n%s", log)
			}
			s.stop()
			s.HAProxy.Reload()
			s.AnswersOnly("a.test", addresses[1:]...)
			if strings.Contains(s.HAProxy.Log(), "is DOWN, reason") {
				t.Errorf("HAProxy logs:\n%s", s.HAProxy.Log())
			}
		})
	}
}

func TestAReplacementLosesNothingWhereOnlyHAProxyChecks(t *testing.T) {
	s := prepareStack(t)
	s.WriteInheritedLines("", "mode http\nsource 127.0.0.1")
	s.HAProxy.Start()
	s.flags.HTTPBind = s.Ingress
	s.start()
	addresses := s.Addresses(3)
	s.register("default", rig.Routed("web", "web.test"), addresses[0])
	s.AnswersOnly("web.test", addresses[0])
	s.WaitForNoProblem()
	traffic := s.StartLoad(s.Ingress, "web.test")
	s.register("default", rig.Routed("web", "web.test"), addresses[1])
	s.AnswersOnly("web.test", addresses[1])
	// This version has other settings. After their reload, its first check would be far away.
	s.register("default", rig.Tagged("web", "domain=web.test", "check.interval=10m", "timeout.server=70s"), addresses[2])
	s.AnswersOnly("web.test", addresses[2])
	s.Eventually("it has its settings", func() error { return rig.Same(s.StoredCount("timeout server 70000"), 1) })
	traffic.LostNothing()
}

func TestTheRelayWorksUnderInheritedServerLines(t *testing.T) {
	s := prepareStack(t)
	s.WriteInheritedLines("", `mode http
  default-server weight 0 minconn 1
  http-send-name-header X-Server
  option forwardfor
  option originalto
  cookie SID insert indirect dynamic
  dynamic-cookie-key k`)
	s.configure("haproxy_nomad:\n  policies: {packed: {compress: true}}\n")
	if !s.HAProxyIsAtLeast("3.3") {
		// Later ones refuse this header.
		testbed.WriteFile(t, s.HAProxy.ConfigFile, strings.Replace(testbed.ReadFile(t, s.HAProxy.ConfigFile), "X-Server", "Host", 1))
	}
	s.HAProxy.Start()
	s.flags.HTTPBind = s.Ingress
	s.start()
	// A compressed route takes the relay with each request.
	addresses, slow := s.Addresses(3), s.Origin()
	s.register("default", rig.Tagged("web", "domain=web.test", "policies=packed"), addresses...)
	s.register("default", rig.Tagged("slow", "domain=slow.test", "policies=packed"), slow.Address)
	s.AnswersOnly("web.test", addresses...)
	s.AnswersOnly("slow.test", slow.Address)
	go rig.Ask(s.Ingress, "slow.test", "/hold")
	<-slow.Held
	defer close(slow.Release)

	first := s.Try(visit{URL: "http://web.test"})
	cookie, _, _ := strings.Cut(first.Header.Get("Set-Cookie"), ";")
	for range 6 {
		s.Check(visit{URL: "http://web.test", Sends: rig.Headers("Cookie: " + cookie), Status: 200, Body: first.Body,
			Wants: rig.Headers("Seen-For: 127.0.0.1", "Got-X-Original-To: 127.0.0.1")})
	}
	if seen := first.Header.Get("Seen-Headers"); strings.Contains(seen, "Relay") {
		t.Errorf("the instance sees %s", seen)
	}
}

func TestAFolderOfConfigFilesIsReadAnew(t *testing.T) {
	s := prepareStack(t)
	// HAProxy takes only .cfg files from a folder.
	apart := filepath.Join(s.HAProxy.Dir, "backends.conf")
	testbed.WriteFile(t, apart, "backend mine\n  mode http\n")
	s.WriteOperatorConfig("  default_backend mine\n")
	s.HAProxy.Start(s.HAProxy.Dir, apart)
	s.start()
	address := s.Origin().Address
	s.web(address)
	testbed.WriteFile(t, filepath.Join(s.HAProxy.Dir, "more.cfg"), "frontend early\n  bind "+s.Ingress+"\n  default_backend "+rig.BackendOf("default", "grafana")+"\n")
	s.register("default", testbed.Service{Name: "other"}, address)
	s.Serves(rig.BackendOf("default", "other"), address)
}

func TestDefaultsWithRules(t *testing.T) {
	t.Parallel()
	for name, user := range map[string]string{
		"backends": "backend mine\n", "frontends": "frontend mine\n  bind ENTRANCE\n",
		"stats": "  stats enable\nfrontend mine\n  bind ENTRANCE\n", "condition": ".if defined(PATH)\n  option dontlognull\n.endif\nbackend mine\n",
	} {
		t.Run(name, func(t *testing.T) {
			s := prepareStack(t)
			testbed.WriteFile(t, s.HAProxy.ConfigFile, strings.Replace(testbed.BaseConfig, "defaults\n", "defaults base\n", 1)+
				"  http-request deny if { path /secret }\n"+strings.ReplaceAll(user, "ENTRANCE", s.Entrance))
			s.addGlobalLines("  stats socket " + filepath.Join(s.HAProxy.Dir, "stats"))
			s.HAProxy.Start()
			s.flags.HTTPBind = s.Ingress
			s.start()
			address := s.Origin().Address
			s.register("default", rig.Routed("web", "web.test"), address)
			s.WaitForAnswer("web.test", "/", http.StatusOK, address)
			s.WaitForAnswer("web.test", "/secret", http.StatusForbidden, "")
			s.stop()
			unreloaded := s.NoReload()
			s.start()
			s.waitUntilReady()
			unreloaded()
		})
	}
}

func TestZeroWarning(t *testing.T) {
	s := prepareStack(t)
	write := func(lines string) {
		testbed.WriteFile(t, s.HAProxy.ConfigFile, strings.Replace(testbed.BaseConfig, "global\n", "global\n  zero-warning\n  uid 65534\n  log stderr local0\n", 1)+
			"  log global\n"+lines+"\nuserlist controller\n  user admin insecure-password letmein\nfrontend mine\n  bind "+s.Entrance+"\n")
		if os.Geteuid() != 0 {
			testbed.WriteFile(t, s.HAProxy.ConfigFile, strings.Replace(testbed.ReadFile(t, s.HAProxy.ConfigFile), "  uid 65534\n", "", 1))
		}
	}
	write("  option httplog")
	s.HAProxy.Start()
	port, address := s.Listener(), s.Origin().Address
	s.configure("haproxy_nomad:\n  tcp: [{bind: '" + port + "', service: default/web}]\n")
	s.flags.HTTPBind = s.Ingress
	s.start()
	s.web(address)
	s.Eventually("the TCP port serves", func() error { return rig.Same(rig.Ask(port, "any", "/").Body, address) })

	write("  option httplog\n  option forwardfor")
	s.register("default", testbed.Service{Name: "other"}, address)
	s.WaitForProblem("forwardfor")
}

func TestABackendThatTheOperatorNamesEarlyStopsNothing(t *testing.T) {
	s := newStack(t)
	s.start()
	s.waitUntilReady()
	grafana, address := rig.BackendOf("default", "grafana"), s.Origin().Address
	s.WriteOperatorConfig("frontend early\n  bind " + s.Ingress + "\n  default_backend " + grafana + "\n")
	s.web(address)
	s.WaitForAnswer("any", "/", http.StatusServiceUnavailable, "")
	s.WaitForProblem(grafana, "no service has yet")
	s.restart()
	s.register("default", testbed.Service{Name: "grafana"}, address)
	s.WaitForAnswer("any", "/", http.StatusOK, address)
	s.WaitForNoProblem()
}
