package looptest

import (
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// sharedPort is a stack whose entrypoints "secure" and "streams" have one port. Both HAProxy's certificate and those
// of the instances that end TLS themselves are for *.x.test.
type sharedPort struct {
	*stack
	port  string
	ca    *testbed.CA
	trust *tls.Config
}

func newSharedPort(t *testing.T) *sharedPort {
	p := &sharedPort{stack: newStack(t), ca: testbed.NewCA(t)}
	p.port, p.trust = p.Listener(), p.ca.Config("client")
	p.WriteCertificate(p.ca, filepath.Join(p.HAProxy.Dir, "certs", "all.pem"), "*.x.test")
	return p
}

// configurePort takes more keys for the HTTPS entrypoint.
func (p *sharedPort) configurePort(isShared bool, httpsKeys string) {
	text := "haproxy_nomad:\n  cert_dir: certs\n  policies: {office: {allow: [127.0.0.0/8]}}\n  entrypoints:\n" +
		"    secure: {bind: '" + p.port + "', tls: true, " + httpsKeys + "}\n"
	if isShared {
		text += "    streams: {bind: '" + p.port + "', mode: tcp}\n"
	}
	p.configure(text)
}

// serveTLS registers an instance that ends TLS itself, and returns its address.
func (p *sharedPort) serveTLS(service testbed.Service) string {
	o := p.UnstartedOrigin("127.0.0.1")
	o.TLS = p.ca.Config("*.x.test")
	o.StartTLS()
	p.register("default", service, o.Address)
	return o.Address
}

func (p *sharedPort) reaches(url, instance string) visit {
	return visit{To: p.port, TLS: p.trust, URL: url, Status: http.StatusOK, Body: instance}
}

// get sends a request for one host over a TLS connection to another, and returns the whole reply.
func (p *sharedPort) get(conn net.Conn, serverName, host string) string {
	defer conn.Close()
	config := p.trust.Clone()
	config.ServerName = serverName
	secured := tls.Client(conn, config)
	_, _ = io.WriteString(secured, "GET / HTTP/1.0\r\nHost: "+host+"\r\n\r\n")
	reply, _ := io.ReadAll(secured)
	return string(reply)
}

func (p *sharedPort) dial(network, address string) net.Conn {
	conn, err := net.Dial(network, address)
	testbed.Must(p, err)
	return conn
}

func TestASharedPortGivesEachHostToOneEntrypoint(t *testing.T) {
	p := newSharedPort(t)
	p.configurePort(true, "")
	p.start()
	app := p.Origin().Address
	p.register("default", rig.Tagged("api", "route=api.x.test/v1"), app)
	vault := p.serveTLS(rig.Tagged("vault", "sni=vault.x.test", "entrypoints=secure", "allow=127.0.0.1"))
	p.Await(p.reaches("https://api.x.test/v1", app), p.reaches("https://vault.x.test", vault))
	p.Check(visit{To: p.port, TLS: p.trust, URL: "https://vault.x.test", From: "127.0.0.6"},
		visit{To: p.port, TLS: p.trust, URL: "https://other.x.test", Status: http.StatusNotFound})
	// A browser may use one host's connection for another.
	if reply := p.get(p.dial("tcp", p.port), "api.x.test", "vault.x.test"); !strings.Contains(reply, " 421 ") {
		t.Errorf("got %.100q", reply)
	}
}

func TestOnASharedPortTheNarrowerHostWinsAndThenHTTPS(t *testing.T) {
	p := newSharedPort(t)
	p.configurePort(true, "")
	p.start()
	app := p.Origin().Address
	cluster := p.serveTLS(rig.Tagged("cluster", "sni=*.x.test"))
	p.Await(p.reaches("https://api.x.test/v1", cluster))
	p.register("default", rig.Tagged("api", "route=api.x.test/v1"), app)
	p.Await(p.reaches("https://api.x.test/v1", app), p.reaches("https://other.x.test", cluster))

	vault := p.serveTLS(rig.Tagged("vault", "sni=vault.x.test"))
	p.register("default", rig.Tagged("rest", "domain=*.x.test"), app)
	p.WaitForProblem("TLS for *.x.test can't pass through, since nomad-backend-default-rest serves it over HTTPS")
	p.Await(p.reaches("https://other.x.test", app), p.reaches("https://vault.x.test", vault))
	if reply := p.get(p.dial("tcp", p.port), "api.x.test", "vault.x.test"); !strings.Contains(reply, " 421 ") {
		t.Errorf("the wildcard has taken a host that passes through: %.100q", reply)
	}
}

func TestPassThroughIsNoWayAroundTheHTTPSEntrypointsRestriction(t *testing.T) {
	p := newSharedPort(t)
	p.configurePort(true, "policies: [office]")
	p.start()
	p.serveTLS(rig.Tagged("vault", "sni=vault.x.test", "entrypoints=secure"))
	p.WaitForProblem("no entrypoint takes")
	p.Await(visit{To: p.port, TLS: p.trust, URL: "https://vault.x.test", Status: http.StatusNotFound})
}

func TestASharedPortKeepsTheClientsAddressAndNobodyCanForgeIt(t *testing.T) {
	p := newSharedPort(t)
	p.configurePort(true, "proxy_protocol_from: [127.0.0.9]")
	p.start()
	p.register("default", rig.Tagged("web", "domain=web.x.test"), p.Origin().Address)
	p.Await(visit{To: p.port, TLS: p.trust, URL: "https://web.x.test", From: "127.0.0.6", Status: http.StatusOK, Wants: rig.Headers("Got-X-Real-Ip: 127.0.0.6")})

	const header = "PROXY TCP4 198.51.100.7 127.0.0.1 1 443\r\n"
	balancer, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP("127.0.0.9")}}).Dial("tcp", p.port)
	testbed.Must(t, err)
	_, _ = io.WriteString(balancer, header)
	if reply := p.get(balancer, "web.x.test", "web.x.test"); !strings.Contains(reply, "198.51.100.7") {
		t.Errorf("through a load balancer: %.300q", reply)
	}

	// HAProxy pads an abstract socket's name with zeros.
	socket := regexp.MustCompile(`bind abns(@\S+-https-secure)`).FindStringSubmatch(testbed.ReadFile(t, p.HAProxy.BackendsFile))[1]
	local := p.dial("unix", socket+strings.Repeat("\x00", 108-len(socket)))
	_, _ = io.WriteString(local, header)
	if reply := p.get(local, "web.x.test", "web.x.test"); reply != "" {
		t.Errorf("a local process has chosen its address: %.300q", reply)
	}
}

func TestMoreClientsThanMaxconnDoNotStallASharedPort(t *testing.T) {
	p := newSharedPort(t)
	testbed.WriteFile(t, p.HAProxy.ConfigFile, strings.Replace(testbed.ReadFile(t, p.HAProxy.ConfigFile), "maxconn 500", "maxconn 8", 1))
	p.configurePort(true, "")
	p.start()
	app := p.Origin().Address
	p.register("default", rig.Tagged("web", "domain=web.x.test"), app)
	p.Await(p.reaches("https://web.x.test", app))
	// All connect before any begins its handshake, so that HAProxy accepts as many as it may.
	var conns []net.Conn
	for range 8 {
		conns = append(conns, p.dial("tcp", p.port))
	}
	var clients sync.WaitGroup
	for _, conn := range conns {
		testbed.Must(t, conn.SetDeadline(time.Now().Add(testbed.Patience)))
		clients.Go(func() {
			if reply := p.get(conn, "web.x.test", "web.x.test"); !strings.Contains(reply, app) {
				t.Errorf("got %.100q", reply)
			}
		})
	}
	clients.Wait()
}

func TestAPortIsSharedAndUnsharedUnderLoad(t *testing.T) {
	p := newSharedPort(t)
	// The sections must load without a warning under these lines, and with no maxconn.
	p.WriteInheritedLines("  zero-warning", "  mode http\n  option httplog\n  log stderr local0 emerg\n  default-server check")
	testbed.WriteFile(t, p.HAProxy.ConfigFile, strings.NewReplacer("  maxconn 500\n", "", "listen other\n", "listen other\n  option tcplog\n").
		Replace(testbed.ReadFile(t, p.HAProxy.ConfigFile)))
	p.configurePort(false, "")
	p.start()
	app := p.Origin().Address
	p.register("default", rig.Tagged("web", "domain=web.x.test"), app)
	p.Await(p.reaches("https://web.x.test", app))
	load := p.StartLoadWith("https://"+p.port+"/", "web.x.test", func() *http.Transport {
		config := p.trust.Clone()
		config.ServerName = "web.x.test"
		return &http.Transport{TLSClientConfig: config}
	})
	p.configurePort(true, "")
	vault := p.serveTLS(rig.Tagged("vault", "sni=vault.x.test"))
	p.Await(p.reaches("https://vault.x.test", vault))
	load.Run(50)
	second := p.serveTLS(rig.Tagged("second", "sni=second.x.test"))
	p.Await(p.reaches("https://second.x.test", second))
	load.Run(50)
	p.configurePort(false, "")
	p.Await(visit{To: p.port, TLS: p.trust, URL: "https://vault.x.test", Status: http.StatusNotFound})
	load.LostNothing()
}
