package test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

type aclToken struct{ AccessorID, SecretID string }

// grant sets what the tests' tokens may read.
func (s *stack) grant(namespaces ...string) {
	rules := `node { policy = "read" }` + "\n"
	for _, namespace := range namespaces {
		rules += fmt.Sprintf("namespace %q { capabilities = [\"read-job\"] }\n", namespace)
	}
	s.nomad.Call(http.MethodPost, "/v1/acl/policy/reader", map[string]string{"Name": "reader", "Rules": rules}, nil)
}

// issueToken writes a new token to the file that the daemon reads.
func (s *stack) issueToken(lifetime time.Duration) (token aclToken) {
	request := map[string]any{"Type": "client", "Policies": []string{"reader"}}
	if lifetime > 0 {
		request["ExpirationTTL"] = lifetime.String()
	}
	s.nomad.Call(http.MethodPost, "/v1/acl/token", request, &token)
	file := filepath.Join(s.haproxy.Dir, "token")
	testbed.WriteFile(s, file, token.SecretID+"\r\n")
	s.configure("", "secret_id_file: "+file)
	return token
}

// waitForErrors waits until the daemon has failed n more times.
func (s *stack) waitForErrors(n int64) {
	s.Helper()
	target := s.status().Errors + n
	s.eventually("the daemon has retried", func() error { return same(s.status().Errors >= target, true) })
}

func TestTheTokenRevokedExpiredAndReplaced(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{ACL: true, Config: `acl { token_min_expiration_ttl = "1s" }`})
	s.grant("*")
	token := s.issueToken(0)
	s.underLoad(func(addresses []string) {
		s.nomad.Call(http.MethodDelete, "/v1/acl/token/"+token.AccessorID, nil, nil)
		s.waitForProblem("read-job", "default")
		s.waitForErrors(3)
		s.serves(webBackend, addresses...)
		if n := strings.Count(s.daemon.Log(), `read-job in namespace \"*\"`); n != 1 {
			t.Errorf("logged %d times, want once", n)
		}
		status, _ := json.Marshal(s.status())
		if strings.Contains(string(status)+s.daemon.Log(), token.SecretID) {
			t.Error("the token is in the status or the log")
		}

		s.issueToken(0)
		s.waitForNoProblem()
		s.issueToken(2 * time.Second)
		s.waitForProblem("read-job")
		s.serves(webBackend, addresses...)
		s.issueToken(0)
	})
}

func TestTheTokenStrippedOfNamespaces(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{ACL: true})
	s.nomad.CreateNamespace("shop")
	s.grant("*")
	s.issueToken(0)
	s.underLoad(func(addresses []string) {
		s.register("shop", testbed.Service{Name: "cart"}, addresses[0])
		s.serves(backendOf("shop", "cart"), addresses[0])
		for _, left := range [][]string{{"shop"}, {}} {
			s.grant(left...)
			for _, restart := range []bool{false, true} {
				if restart {
					s.daemon.Stop()
					s.start()
				}
				s.waitForProblem(`read-job in namespace "default"`)
				s.waitForErrors(3)
				s.serves(webBackend, addresses...)
				if n := strings.Count(s.daemon.Log(), `read-job in namespace \"default\"`); n != 1 {
					t.Errorf("logged %d times, want once", n)
				}
			}
			if len(left) > 0 {
				// The namespace that is left goes on.
				s.register("shop", testbed.Service{Name: "cart"}, addresses...)
			}
			s.serves(backendOf("shop", "cart"), addresses...)
		}
		s.grant("*")
	})
}

func TestMutualTLSWithACertificateReplaced(t *testing.T) {
	ca, stranger := testbed.NewCA(t), testbed.NewCA(t)
	s := newStack(t, testbed.NomadOptions{TLS: ca})
	certFile, keyFile := ca.Issue("cli.global.nomad")
	replace := func(from *testbed.CA) {
		cert, key := from.Issue("cli.global.nomad")
		testbed.WriteFile(t, certFile, testbed.ReadFile(t, cert))
		testbed.WriteFile(t, keyFile, testbed.ReadFile(t, key))
	}
	s.configure("", "ca_file: "+ca.File, "cert_file: "+certFile, "key_file: "+keyFile, "tls_server_name: server.global.nomad")
	s.underLoad(func(addresses []string) {
		replace(stranger)
		// Only a new connection shows the certificate.
		s.nomad.Stop()
		s.nomad.Restart()
		s.waitForProblem("tls:")
		s.serves(webBackend, addresses...)
		replace(ca)
	})
}

func TestATokenThatReadsNothingIsNotReady(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{ACL: true})
	s.start("--http-bind", s.ingress)
	s.waitForProblem("lacks capability read-job")
	s.waitForAnswer("any.test", "/", http.StatusNotFound, "")
	s.daemon.WaitForLog("reloaded HAProxy")
	s.rest(http.MethodGet, "/readyz", "", http.StatusServiceUnavailable)

	s.configure("", "secret_id: "+s.nomad.Token)
	s.daemon.Signal(syscall.SIGHUP)
	s.waitForProbe("/readyz")
}
