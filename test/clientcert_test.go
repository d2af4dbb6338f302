package test

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"io"
	"net/http"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// clientCertStack has the hosts partners and staff, each with a CA of its own, and the host open.
type clientCertStack struct {
	*edgeStack
	partners, staff *testbed.CA
	config          string
}

func newClientCertStack(t *testing.T) *clientCertStack {
	s := &clientCertStack{edgeStack: newEdgeStack(t), partners: testbed.NewCA(t), staff: testbed.NewCA(t), config: `haproxy_nomad:
  policies:
    partners: {client_certificate: {ca_file: partners.pem, crl_file: partners.crl}}
    staff: {client_certificate: {ca_file: staff.pem}}
`}
	s.put("partners.pem", testbed.ReadFile(t, s.partners.File))
	s.put("partners.crl", s.partners.RevocationList())
	s.put("staff.pem", testbed.ReadFile(t, s.staff.File))
	s.configure(s.config, "traefik_tags: true")
	s.runAsConfigured()
	app := s.origin().address
	s.serve("open", app)
	s.serve("partners", app, "policies=partners")
	s.serve("staff", app, "policies=staff")
	s.await(s.as(nil, "open", 200), s.as(s.issue(s.partners, "ann"), "partners", 200), s.as(s.issue(s.staff, "bob"), "staff", 200))
	return s
}

// put writes a file beside the config file.
func (s *clientCertStack) put(name, content string) {
	testbed.WriteFile(s, filepath.Join(s.haproxy.Dir, name), content)
}

func (s *clientCertStack) issue(ca *testbed.CA, name string) *tls.Certificate {
	return s.issueLike(ca, &x509.Certificate{Subject: pkix.Name{CommonName: name, Organization: []string{"Acme, Inc."}}})
}

func (s *clientCertStack) issueLike(ca *testbed.CA, template *x509.Certificate) *tls.Certificate {
	pair := ca.Sign(template, testbed.ECDSAKey(s))
	certificate, err := tls.X509KeyPair([]byte(pair.Certificate), []byte(pair.Key))
	testbed.Must(s, err)
	return &certificate
}

// showing is a client that shows a certificate whenever it is asked, whichever CAs the server names. nil shows none.
func (s *clientCertStack) showing(certificate *tls.Certificate) *tls.Config {
	if certificate == nil {
		certificate = &tls.Certificate{}
	}
	return &tls.Config{
		RootCAs: s.trust.RootCAs, MinVersion: tls.VersionTLS12,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate, nil },
	}
}

// as is a visit on a new connection. The status 0 stands for a handshake that fails.
func (s *clientCertStack) as(certificate *tls.Certificate, name string, status int) visit {
	return visit{to: s.secure, tls: s.showing(certificate), url: "https://" + name + ".example.com/", status: status}
}

// keptClient is a client with one connection.
type keptClient struct {
	stack      *clientCertStack
	connection *http.ClientConn
}

func (s *clientCertStack) connect(config *tls.Config, name string, http2 bool) keptClient {
	s.Helper()
	config = config.Clone()
	config.ServerName = name + ".example.com"
	connection, err := (&http.Transport{TLSClientConfig: config, ForceAttemptHTTP2: http2}).NewClientConn(s.Context(), "https", s.secure)
	testbed.Must(s, err)
	s.Cleanup(func() { connection.Close() })
	return keptClient{s, connection}
}

type keptReply struct {
	status int
	// subject is what the app was told.
	subject   string
	isResumed bool
}

// get asks for any host on the connection. It reads the body, and with it the session's ticket.
func (c keptClient) get(name string) keptReply {
	c.stack.Helper()
	request, err := http.NewRequest(http.MethodGet, "https://"+name+".example.com/", nil)
	testbed.Must(c.stack, err)
	reply, err := c.connection.RoundTrip(request)
	testbed.Must(c.stack, err)
	defer reply.Body.Close()
	_, err = io.Copy(io.Discard, reply.Body)
	testbed.Must(c.stack, err)
	return keptReply{reply.StatusCode, reply.Header.Get("Got-X-Client-Subject"), reply.TLS.DidResume}
}

func (c keptClient) expect(name string, status int) (subject string) {
	c.stack.Helper()
	reply := c.get(name)
	if reply.status != status {
		c.stack.Errorf("%s got %d, want %d", name, reply.status, status)
	}
	return reply.subject
}

const annsSubject = `CN=ann,O=Acme\, Inc.`

func TestARouteIsClosedWithoutAValidClientCertificate(t *testing.T) {
	s := newClientCertStack(t)
	ann, forged := s.issue(s.partners, "ann"), headers("X-Client-Subject: CN=root", "X_client_subject: CN=root")
	admitted, open := s.as(ann, "partners", 200), s.as(nil, "open", 200)
	admitted.sends, admitted.wants = forged, headers("Got-X-Client-Subject: "+annsSubject, "Got-X_client_subject: ")
	open.sends, open.wants = forged, headers("Got-X-Client-Subject: ", "Got-X_client_subject: ")
	open.tls.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		t.Error("a host without the policy asks for a certificate")
		return ann, nil
	}
	hostile := s.as(s.issue(s.partners, "eve\r\nX-Admin: 1"), "partners", 200)
	hostile.wants = headers("Got-X-Admin: ", `Got-X-Client-Subject: CN=eve\0D\0AX-Admin: 1,O=Acme\, Inc.`)
	expired := s.issueLike(s.partners, &x509.Certificate{Subject: pkix.Name{CommonName: "old"}, NotAfter: time.Now().Add(-time.Minute)})
	s.check(admitted, open, hostile, s.as(nil, "partners", 403), s.as(s.issue(s.staff, "bob"), "partners", 0), s.as(expired, "partners", 0),
		visit{url: "http://partners.example.com/", sends: append(forged, "X-Nomad-Relay-To: certificate|00::00|CN=root"), status: 403})

	for _, http2 := range []bool{false, true} {
		s.connect(s.showing(ann), "open", http2).expect("partners", http.StatusMisdirectedRequest)
		s.connect(s.showing(s.issue(s.staff, "bob")), "staff", http2).expect("partners", http.StatusMisdirectedRequest)
		own := s.connect(s.showing(ann), "partners", http2)
		own.expect("partners", http.StatusOK)
		own.expect("staff", http.StatusMisdirectedRequest)
		testbed.Must(t, same(own.expect("open", http.StatusOK), ""))
	}
	s.waitForNoProblem()
}

// anyNameCache offers its last session under every server name.
type anyNameCache struct {
	session atomic.Pointer[tls.ClientSessionState]
}

func (c *anyNameCache) Get(string) (*tls.ClientSessionState, bool) {
	session := c.session.Load()
	return session, session != nil
}

func (c *anyNameCache) Put(_ string, session *tls.ClientSessionState) { c.session.Store(session) }

func TestAResumedSessionOpensNoOtherHost(t *testing.T) {
	s := newClientCertStack(t)
	// Whoever runs the staff's CA can make one that looks just like that of the partners.
	genuine := s.partners.Certificate()
	lookalike := s.staff.Subordinate(&x509.Certificate{RawSubject: genuine.RawSubject, SubjectKeyId: genuine.SubjectKeyId})
	forged := s.issue(lookalike, "ann")
	forged.Certificate = append(forged.Certificate, lookalike.Certificate().Raw)

	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		// begin gives a client that has a session with one host, and no certificate for a further handshake.
		begin := func(certificate *tls.Certificate, name string) *tls.Config {
			first, later, cache := s.showing(certificate), s.showing(nil), &anyNameCache{}
			first.ClientSessionCache, first.MaxVersion, later.ClientSessionCache, later.MaxVersion = cache, version, cache, version
			s.connect(first, name, false).get(name)
			return later
		}
		reply := s.connect(begin(s.issue(s.partners, "ann"), "partners"), "partners", false).get("partners")
		if !reply.isResumed || reply.subject != annsSubject {
			t.Errorf("on its own host, a session of TLS %x got %+v", version, reply)
		}
		for what, client := range map[string]*tls.Config{
			"no certificate": begin(nil, "open"), "another CA's": begin(s.issue(s.staff, "bob"), "staff"), "a forged chain": begin(forged, "staff"),
		} {
			if status := s.connect(client, "partners", false).get("partners").status; status != http.StatusForbidden && status != http.StatusMisdirectedRequest {
				t.Errorf("a session of TLS %x with %s got %d", version, what, status)
			}
		}
	}
}

func TestClientCAsAndRevocationsAreWatchedAndBindOldWorkers(t *testing.T) {
	s := newClientCertStack(t)
	ann, leaver, successor := s.issue(s.partners, "ann"), s.issue(s.partners, "leaver"), testbed.NewCA(t)
	// An old worker takes one more request on each of these.
	annsOld, leaversOld := s.connect(s.showing(ann), "partners", false), s.connect(s.showing(leaver), "partners", false)
	annsOld.expect("partners", http.StatusOK)
	leaversOld.expect("partners", http.StatusOK)
	patrol := s.rig().StartPatrol(s.as(ann, "partners", 200).shared())
	stopAnonymous := s.keepVisiting(s.as(nil, "partners", 403), http.StatusForbidden, http.StatusMisdirectedRequest)

	s.put("partners.crl", s.partners.RevocationList(leaver.Leaf))
	s.await(s.as(leaver, "partners", 403))
	leaversOld.expect("partners", http.StatusMisdirectedRequest)
	testbed.Must(t, same(annsOld.expect("partners", http.StatusOK), annsSubject))

	s.put("partners.crl", "-----BEGIN X509 CRL-----\nMIIB")
	s.waitForProblem("partners stays as it was", "cut short")
	s.check(s.as(leaver, "partners", 403))
	s.put("partners.crl", s.partners.RevocationList(leaver.Leaf))
	s.put("partners.pem", testbed.ReadFile(t, s.partners.File)+testbed.ReadFile(t, successor.File))
	s.await(s.as(s.issue(successor, "new"), "partners", 200))

	anonymous := s.connect(s.showing(nil), "open", false)
	anonymous.expect("open", http.StatusOK)
	s.serve("open", s.origin().address, "policies=staff")
	s.await(s.as(nil, "open", 403), s.as(s.issue(s.staff, "bob"), "open", 200))
	anonymous.expect("open", http.StatusMisdirectedRequest)
	s.waitForNoProblem()
	patrol.Stop()
	stopAnonymous()

	// What is on disk holds as well, before Nomad has been read.
	s.daemon.Stop()
	s.configure(s.config, "traefik_tags: true", "address: http://"+closedPort)
	s.runAsConfigured()
	s.await(s.as(ann, "partners", 200))
	s.check(s.as(leaver, "partners", 403), s.as(nil, "partners", 403), s.as(nil, "open", 403))
}

func TestTraefiksTLSOptionsPickAPolicy(t *testing.T) {
	s := newClientCertStack(t)
	app := s.origin().address
	for name, options := range map[string]string{"known": "partners@file", "unknown": "other@file"} {
		s.register("default", traefikTagged(name, "r."+name+".rule=Host('"+name+".example.com')", "r."+name+".tls.options="+options), app)
	}
	ann := s.issue(s.partners, "ann")
	s.await(s.as(ann, "known", 200))
	s.waitForProblem("default/unknown", "other")
	s.check(s.as(nil, "known", 403))
	if got := s.try(s.as(ann, "unknown", 0)); got.status == http.StatusOK {
		t.Error("a router whose TLS options are unknown is served")
	}
}
