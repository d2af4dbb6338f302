package test

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// inheriting is a stack whose last defaults section has more lines, and whose global one may.
func inheriting(t *testing.T, nomad *testbed.Nomad, global, lines string) *stack {
	s := stackOn(t, nomad)
	base := strings.Replace(testbed.BaseConfig, "global\n", "global\n"+global+"\n", 1)
	testbed.WriteFile(t, s.haproxy.ConfigFile,
		strings.Replace(strings.Replace(base, "  mode http\n", "", 1), "defaults\n", "defaults base\n", 1)+lines+"\n"+
			"listen other\n  mode tcp\n  bind "+s.entrance+"\nuserlist controller\n  user admin insecure-password letmein\n")
	return s
}

// Each case runs a service of its own name under some inherited lines.
func TestInheritedLines(t *testing.T) {
	t.Parallel()
	nomad := testbed.StartNomad(t, testbed.NomadOptions{})
	const httpMode = "mode http\n"
	for name, test := range map[string]struct {
		global, lines string
		tags, flags   []string
		// tls and proxy say what the instances speak, and sick that they fail any check.
		tls, proxy, sick bool
		warning          string
	}{
		"state":       {global: "server-state-file STATE", lines: httpMode + "load-server-state-from-file global"},
		"check":       {lines: httpMode + "option httpchk GET /health\ndefault-server check inter 50ms fall 1", tags: []string{"haproxy.check=off"}, sick: true},
		"expect":      {lines: httpMode + "option httpchk\nhttp-check expect status 418", tags: []string{"haproxy.check.path=/health"}},
		"template":    {lines: httpMode + "option httpchk\nhttp-check send meth GET uri /x\nhttp-check expect status 418", flags: []string{"--dynamic-backends"}},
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
			state := filepath.Join(testbed.Dir(t), "state")
			testbed.WriteFile(t, state, "1\n")
			s := inheriting(t, nomad, strings.ReplaceAll(test.global, "STATE", state), test.lines)
			s.haproxy.Start()
			s.configure("", "allowlist: [default/"+name+"]")
			s.start(append(test.flags, "--http-bind", s.ingress)...)
			var addresses []string
			for range 3 {
				o := s.unstartedOrigin("127.0.0.1")
				o.only.Store(new(func(*http.Request) bool { return !test.sick }))
				if test.proxy {
					o.Listener = afterProxyHeader{o.Listener}
				}
				if test.tls {
					o.StartTLS()
				} else {
					o.Start()
				}
				addresses = append(addresses, o.address)
			}
			service, backend := testbed.Service{Name: name, Tags: append(test.tags, "haproxy.domain=a.test")}, backendOf("default", name)
			for _, some := range [][]string{addresses[:2], addresses[1:]} {
				testbed.WriteFile(t, state, s.haproxy.Command("show servers state"))
				s.register("default", service, some...)
				s.serves(backend, some...)
				s.answersOnly("a.test", some...)
			}
			if test.warning != "" {
				s.waitForProblem(test.warning)
			} else {
				s.waitForNoProblem()
			}
			if log := s.daemon.Log(); strings.Contains(log, "level=error") {
				t.Errorf("the daemon logs:\n%s", log)
			}
			s.daemon.Stop()
			s.haproxy.Reload()
			s.answersOnly("a.test", addresses[1:]...)
			if strings.Contains(s.haproxy.Log(), "is DOWN, reason") {
				t.Errorf("HAProxy logs:\n%s", s.haproxy.Log())
			}
		})
	}
}

func TestAReplacementLosesNothingWhereOnlyHAProxyChecks(t *testing.T) {
	t.Parallel()
	s := inheriting(t, testbed.StartNomad(t, testbed.NomadOptions{}), "", "mode http\nsource 127.0.0.1")
	s.haproxy.Start()
	s.start("--http-bind", s.ingress)
	addresses := s.addresses(3)
	s.register("default", routed("web", "web.test"), addresses[0])
	s.answersOnly("web.test", addresses[0])
	s.waitForNoProblem()
	traffic := s.startLoad(s.ingress, "web.test")
	s.register("default", routed("web", "web.test"), addresses[1])
	s.answersOnly("web.test", addresses[1])
	// This version has other settings. After their reload, its first check would be far away.
	s.register("default", tagged("web", "domain=web.test", "check.interval=10m", "timeout.server=70s"), addresses[2])
	s.answersOnly("web.test", addresses[2])
	s.eventually("it has its settings", func() error { return same(s.storedCount("timeout server 70000"), 1) })
	traffic.lostNothing()
}

func TestTheRelayWorksUnderInheritedServerLines(t *testing.T) {
	t.Parallel()
	s := inheriting(t, testbed.StartNomad(t, testbed.NomadOptions{}), "", `mode http
  default-server weight 0 minconn 1
  http-send-name-header X-Server
  option forwardfor
  option originalto
  cookie SID insert indirect dynamic
  dynamic-cookie-key k`)
	s.configure("haproxy_nomad:\n  policies: {packed: {compress: true}}\n")
	if !s.haproxyIsAtLeast("3.3") {
		// Later ones refuse this header.
		testbed.WriteFile(t, s.haproxy.ConfigFile, strings.Replace(testbed.ReadFile(t, s.haproxy.ConfigFile), "X-Server", "Host", 1))
	}
	s.haproxy.Start()
	s.start("--http-bind", s.ingress)
	// A compressed route takes the relay with each request.
	addresses, slow := s.addresses(3), s.origin()
	s.register("default", tagged("web", "domain=web.test", "policies=packed"), addresses...)
	s.register("default", tagged("slow", "domain=slow.test", "policies=packed"), slow.address)
	s.answersOnly("web.test", addresses...)
	s.answersOnly("slow.test", slow.address)
	go ask(s.ingress, "slow.test", "/hold")
	<-slow.held
	defer close(slow.release)

	first := s.try(visit{url: "http://web.test"})
	cookie, _, _ := strings.Cut(first.header.Get("Set-Cookie"), ";")
	for range 6 {
		s.check(visit{url: "http://web.test", sends: headers("Cookie: " + cookie), status: 200, body: first.body,
			wants: headers("Seen-For: 127.0.0.1", "Got-X-Original-To: 127.0.0.1")})
	}
	if seen := first.header.Get("Seen-Headers"); strings.Contains(seen, "Relay") {
		t.Errorf("the instance sees %s", seen)
	}
}

func TestAFolderOfConfigFilesIsReadAnew(t *testing.T) {
	t.Parallel()
	s := stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{}))
	// HAProxy takes only .cfg files from a folder.
	apart := filepath.Join(s.haproxy.Dir, "backends.conf")
	testbed.WriteFile(t, apart, "backend mine\n  mode http\n")
	s.writeOperatorConfig("  default_backend mine\n")
	s.haproxy.Start(s.haproxy.Dir, apart)
	s.start()
	address := s.origin().address
	s.web(address)
	testbed.WriteFile(t, filepath.Join(s.haproxy.Dir, "more.cfg"), "frontend early\n  bind "+s.ingress+"\n  default_backend "+backendOf("default", "grafana")+"\n")
	s.register("default", testbed.Service{Name: "other"}, address)
	s.serves(backendOf("default", "other"), address)

	testbed.WriteFile(t, filepath.Join(s.haproxy.Dir, "site.cfg"), testbed.ReadFile(t, s.haproxy.ConfigFile))
	testbed.WriteFile(t, s.haproxy.ConfigFile, "")
	if output, _ := s.finish(s.command("check")); !strings.Contains(output, "inherit no timeouts") {
		t.Errorf("check says:\n%s", output)
	}
}

// afterProxyHeader is a listener that serves only connections which start with a PROXY line.
type afterProxyHeader struct{ net.Listener }

func (l afterProxyHeader) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		var line []byte
		for next := make([]byte, 1); err == nil && !bytes.HasSuffix(line, []byte("\n")); line = append(line, next[0]) {
			_, err = conn.Read(next)
		}
		if bytes.HasPrefix(line, []byte("PROXY ")) {
			return conn, nil
		}
		conn.Close()
	}
}

func TestDefaultsWithRules(t *testing.T) {
	t.Parallel()
	nomad := testbed.StartNomad(t, testbed.NomadOptions{})
	for name, user := range map[string]string{
		"backends": "backend mine\n", "frontends": "frontend mine\n  bind ENTRANCE\n",
		"stats": "  stats enable\nfrontend mine\n  bind ENTRANCE\n", "condition": ".if defined(PATH)\n  option dontlognull\n.endif\nbackend mine\n",
	} {
		t.Run(name, func(t *testing.T) {
			s := stackOn(t, nomad)
			testbed.WriteFile(t, s.haproxy.ConfigFile, strings.Replace(strings.Replace(testbed.BaseConfig, "defaults\n", "defaults base\n", 1),
				"global\n", "global\n  stats socket "+filepath.Join(s.haproxy.Dir, "stats")+"\n", 1)+
				"  http-request deny if { path /secret }\n"+strings.ReplaceAll(user, "ENTRANCE", s.entrance))
			s.haproxy.Start()
			s.start("--http-bind", s.ingress)
			address := s.origin().address
			s.register("default", routed("web", "web.test"), address)
			s.waitForAnswer("web.test", "/", http.StatusOK, address)
			s.waitForAnswer("web.test", "/secret", http.StatusForbidden, "")
			s.daemon.Stop()
			unreloaded := s.noReload()
			s.start()
			s.waitForProbe("/readyz")
			unreloaded()
		})
	}
}

func TestZeroWarning(t *testing.T) {
	t.Parallel()
	s := stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{}))
	write := func(lines string) {
		testbed.WriteFile(t, s.haproxy.ConfigFile, strings.Replace(testbed.BaseConfig, "global\n", "global\n  zero-warning\n  uid 65534\n  log stderr local0\n", 1)+
			"  log global\n"+lines+"\nuserlist controller\n  user admin insecure-password letmein\nfrontend mine\n  bind "+s.entrance+"\n")
		if os.Geteuid() != 0 {
			testbed.WriteFile(t, s.haproxy.ConfigFile, strings.Replace(testbed.ReadFile(t, s.haproxy.ConfigFile), "  uid 65534\n", "", 1))
		}
	}
	write("  option httplog")
	s.haproxy.Start()
	port, address := testbed.Loopback(testbed.Port(t)), s.origin().address
	s.configure("haproxy_nomad:\n  tcp: [{bind: '" + port + "', service: default/web}]\n")
	s.start("--http-bind", s.ingress)
	s.web(address)
	s.eventually("the TCP port serves", func() error { return same(ask(port, "any", "/").body, address) })

	write("  option httplog\n  option forwardfor")
	s.register("default", testbed.Service{Name: "other"}, address)
	s.waitForProblem("forwardfor")
}

func TestValidationSeesWhatHAProxySees(t *testing.T) {
	t.Parallel()
	s := stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{}))
	vip, seen := testbed.Loopback(testbed.Port(t)), filepath.Join(s.haproxy.Dir, "environment")
	testbed.WriteFile(t, filepath.Join(s.haproxy.Dir, "relative.acl"), "/x\n")
	s.writeOperatorConfig("global\n  tune.bufsize 4096\nfrontend vip\n  bind \"$VIP\"\n  http-request deny if { path -f relative.acl }\n  http-request set-header Token \"$NOMAD_TOKEN\"\n")
	script := func(name, lines string) string {
		path := filepath.Join(s.haproxy.Dir, name)
		testbed.Must(t, os.WriteFile(path, fmt.Appendf(nil, "#!/bin/sh\n%s\nexec %s \"$@\"\n", lines, s.haproxy.Binary), 0o700))
		s.eventually("the script can be run", func() error { return exec.Command(path, "-v").Run() })
		return path
	}
	validator := script("validator", "env >>"+seen)
	s.haproxy.Binary = script("service", "export NOMAD_TOKEN=its-own VIP="+vip+"; cd "+s.haproxy.Dir)
	s.haproxy.Start()
	s.haproxy.Binary = validator
	cmd := s.command("run", "--http-bind", s.ingress, "--https-bind", vip, "--cert-dir", s.haproxy.Dir, "--reload-cmd", "env >>"+seen+"; kill -USR2 "+strconv.Itoa(s.haproxy.Pid()))
	cmd.Env = append(cmd.Env, "NOMAD_TOKEN=hush", "HAPROXY_NOMAD_DATAPLANE_PASSWORD=hush")
	s.startCommand(cmd)
	s.waitForProblem("overlaps", "frontend vip")
	address := s.origin().address
	s.register("default", routed("web", "web.test"), address)
	s.waitForAnswer("web.test", "/", http.StatusOK, address)

	unreloaded := s.noReload()
	var hosts []string
	for i := range 250 {
		hosts = append(hosts, fmt.Sprintf("host-number-%d.test", i))
	}
	s.register("default", routed("web", hosts...), address)
	for _, host := range hosts {
		s.waitForAnswer(host, "/", http.StatusOK, address)
	}
	unreloaded()
	if text := testbed.ReadFile(t, seen); strings.Contains(text, "hush") || !strings.Contains(text, "VIP=") {
		t.Errorf("our commands got:\n%s", text)
	}
}

func TestABackendThatTheOperatorNamesEarlyStopsNothing(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	s.start()
	s.waitForProbe("/readyz")
	grafana, address := backendOf("default", "grafana"), s.origin().address
	s.writeOperatorConfig("frontend early\n  bind " + s.ingress + "\n  default_backend " + grafana + "\n")
	s.web(address)
	s.waitForAnswer("any", "/", http.StatusServiceUnavailable, "")
	s.waitForProblem(grafana, "no service has yet")
	s.daemon.Stop()
	s.start()
	s.register("default", testbed.Service{Name: "grafana"}, address)
	s.waitForAnswer("any", "/", http.StatusOK, address)
	s.waitForNoProblem()
}

func TestTheDropInAddsOnlyWhatIsMissing(t *testing.T) {
	dir := testbed.Dir(t)
	ours := filepath.Join(dir, "nomad.cfg")
	for given, want := range map[string]string{
		"-f /h.cfg -S /m.sock -L peer": "-f /h.cfg -S /m.sock -L peer -f " + ours,
		"-f " + dir + "/":              "-f " + dir + "/ -S /run/haproxy-master.sock",
		"-f /h.cfg -S /m -f " + ours:   "-f /h.cfg -S /m -f " + ours,
	} {
		cmd := exec.Command("../deploy/systemd/with-nomad", append([]string{"echo"}, strings.Fields(given)...)...)
		cmd.Env = testbed.Environment("NOMAD_BACKENDS_FILE=" + ours)
		output, err := cmd.CombinedOutput()
		testbed.Must(t, errors.Join(err, same(strings.TrimSpace(string(output)), want)))
	}
	testbed.Must(t, same(testbed.ReadFile(t, ours)+testbed.ReadFile(t, filepath.Join(dir, "nomad.map")), ""))
}
