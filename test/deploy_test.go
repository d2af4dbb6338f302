package test

import (
	"fmt"
	"net/http"
	"strconv"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/configuration"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func TestTheSystemJobWorksOverTheTaskAPIWithItsIdentity(t *testing.T) {
	t.Parallel()
	s := stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{ACL: true, Config: "client {\n meta {\n ingress = \"true\"\n }\n}"}))
	port := testbed.Port(t)
	s.ingress = testbed.Loopback(port)
	s.nomad.CreateNamespace("shop")
	service, addresses := tagged("web", "domain=shop.test"), s.addresses(2)
	s.register("shop", service, addresses[0])

	s.nomad.CLI("acl", "policy", "apply", "-namespace", "default", "-job", "haproxy-nomad", "haproxy-nomad", "../deploy/policy.hcl")
	s.nomad.CLI("job", "run", "-detach", "-var", "program="+program("haproxy-nomad"), "-var", "haproxy="+s.haproxy.Binary,
		"-var", "http_port="+strconv.Itoa(port), "-var", "api_port="+strconv.Itoa(s.restPort), "-var", "drain_seconds=1", "../deploy/haproxy-nomad.nomad.hcl")
	s.waitForAnswer("shop.test", "/", http.StatusOK, addresses[0])

	load := s.startLoad(s.ingress, "shop.test")
	s.register("shop", service, addresses...)
	s.waitForAnswer("shop.test", "/", http.StatusOK, addresses[1])
	s.register("shop", service, addresses[1])
	s.eventually("only the second instance answers", func() error { return same(s.tally(s.ingress, "shop.test", 10)[addresses[1]], 10) })
	load.lostNothing()

	own, err := s.nomad.Registered("default", "haproxy-nomad")
	testbed.Must(t, err)
	reply, err := oneShotClient().Get("http://" + own[0] + "/readyz")
	testbed.Must(t, err)
	if reply.Body.Close(); reply.StatusCode != http.StatusOK {
		t.Errorf("the job's check gets %s", reply.Status)
	}
	// It fails unless a daemon answers and knows the service.
	s.nomad.CLI("alloc", "exec", "-i=false", s.nomad.Allocations("default", "haproxy-nomad")[0].ID, program("haproxy-nomad"), "status", "shop/web")
}

func TestTheSystemJobGetsCertificates(t *testing.T) {
	t.Parallel()
	s := stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{ACL: true, Config: "client {\n meta {\n ingress = \"true\"\n }\n}"}))
	plain, secure := testbed.Port(t), testbed.Port(t)
	s.ingress = testbed.Loopback(plain)
	ca := s.newPebble(testbed.PebbleOptions{})
	trust := ca.Start()
	s.register("default", tagged("web", "domain=shop.test"), s.origin().address)
	for name, file := range map[string]string{"haproxy-nomad": "policy.hcl", "haproxy-nomad-acme": "policy-acme.hcl"} {
		s.nomad.CLI("acl", "policy", "apply", "-namespace", "default", "-job", "haproxy-nomad", name, "../deploy/"+file)
	}
	s.nomad.CLI("job", "run", "-detach", "-var", "program="+program("haproxy-nomad"), "-var", "haproxy="+s.haproxy.Binary,
		"-var", "http_port="+strconv.Itoa(plain), "-var", "https_port="+strconv.Itoa(secure), "-var", "acme_email=me@example.com",
		"-var", "api_port="+strconv.Itoa(s.restPort), "-var", "drain_seconds=1",
		"-var", fmt.Sprintf(`more_flags=["--acme-directory",%q,"--acme-ca-file",%q,"--acme-resolvers",%q]`, ca.Directory, ca.CAFile, ca.DNS), "../deploy/haproxy-nomad.nomad.hcl")
	s.await(visit{to: testbed.Loopback(secure), tls: trust, url: "https://shop.test", status: 200})
}

func TestThePackagedConfigFileLoads(t *testing.T) {
	file, err := configuration.Load("../deploy/haproxy-nomad.yaml")
	testbed.Must(t, err)
	if len(file.Sources) != 1 || file.Sources[0].Name != "nomad" {
		t.Errorf("got %+v", file.Sources)
	}
}
