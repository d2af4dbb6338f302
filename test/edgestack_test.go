package test

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// edgeStack is the README's command: the daemon with an HAProxy of its own, on the built-in config. Its hosts are under example.com.
type edgeStack struct {
	*stack
	// secure is the address of --https-bind.
	secure string
	ca     *testbed.CA
	trust  *tls.Config
}

// newEdgeStack starts Nomad. The test calls run.
func newEdgeStack(t *testing.T) *edgeStack {
	t.Parallel()
	s := &edgeStack{stack: stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{})), ca: testbed.NewCA(t)}
	s.secure, s.trust = s.listener(), s.ca.Config("client")
	s.writeCertificate(s.ca, filepath.Join(s.haproxy.Dir, "certs", "all.pem"), "*.example.com")
	return s
}

// run starts the daemon. config holds further top-level blocks of its file.
func (s *edgeStack) run(config string) {
	s.Helper()
	s.configure(config)
	s.runAsConfigured()
}

func (s *edgeStack) runAsConfigured() {
	s.Helper()
	cmd := exec.Command(program("haproxy-nomad"), "run", "--start-haproxy", "--http-bind", s.ingress, "--https-bind", s.secure,
		"--cert-dir", filepath.Join(s.haproxy.Dir, "certs"), "-f", s.configFile, "-b", s.haproxy.Binary,
		"--userlist-file", s.haproxy.ConfigFile, "--state-dir", s.stateDir, "--port", strconv.Itoa(s.restPort))
	cmd.Env = testbed.Environment()
	s.startCommand(cmd)
}

// serve registers a service under the host NAME.example.com.
func (s *edgeStack) serve(name, address string, tags ...string) {
	s.Helper()
	s.register("default", tagged(name, append(tags, "domain="+name+".example.com")...), address)
}

// awaitStatus waits until a GET of a URL, over TLS, gets a status.
func (s *edgeStack) awaitStatus(url string, status int, headers ...string) {
	s.Helper()
	s.rig().Await(rig.Visit{To: s.secure, TLS: s.trust, URL: url, Sends: headers, Status: status})
}

// client sends each request to --https-bind.
func (s *edgeStack) client(http2 bool) *http.Client {
	transport := &http.Transport{
		TLSClientConfig: s.trust.Clone(), ForceAttemptHTTP2: http2,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", s.secure)
		},
	}
	s.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}
