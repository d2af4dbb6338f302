package targettest

import (
	"bufio"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// The paths that an origin treats specially.
const (
	healthPath = "/health"
	// holdPath is answered only after release. A check of it never changes a slot's health.
	holdPath = "/hold"
	// protocolPath is answered with how the request arrived.
	protocolPath = "/protocol"
)

// origin is an instance of a service. It answers with its name and the path.
type origin struct {
	name      string
	server    *httptest.Server
	address   netip.AddrPort
	sick      atomic.Bool
	checks    atomic.Int64
	lastCheck atomic.Pointer[string]
	held      atomic.Int64
	released  chan struct{}
	release   func()
}

func (b *bench) listen() net.Listener {
	b.Helper()
	listener, err := net.Listen("tcp", testbed.Loopback(0))
	b.must(err)
	b.Cleanup(func() { listener.Close() })
	return listener
}

func (b *bench) origin(name string) *origin {
	return b.originOn(name, b.listen(), (*httptest.Server).Start)
}

func (b *bench) tlsOrigin(name string) *origin {
	return b.originOn(name, b.listen(), func(s *httptest.Server) {
		s.EnableHTTP2 = true
		s.StartTLS()
	})
}

func (b *bench) originOn(name string, listener net.Listener, start func(*httptest.Server)) *origin {
	o := &origin{name: name, address: netip.MustParseAddrPort(listener.Addr().String()), released: make(chan struct{})}
	o.release = sync.OnceFunc(func() { close(o.released) })
	server := &http.Server{Handler: o, Protocols: &http.Protocols{}, ErrorLog: log.New(io.Discard, "", 0)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	o.server = &httptest.Server{Listener: listener, Config: server}
	start(o.server)
	b.Cleanup(func() {
		o.release()
		server.Close()
	})
	return o
}

func (o *origin) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case healthPath:
		if o.sick.Load() {
			w.WriteHeader(http.StatusInternalServerError)
		}
		o.lastCheck.Store(new(fmt.Sprint(r.Method, " ", r.Host, " ", r.RequestURI, " ", r.Proto)))
		o.checks.Add(1)
		return
	case protocolPath:
		fmt.Fprintf(w, "%s tls=%t forwarded=%s,%s", r.Proto, r.TLS != nil, r.Header.Get("X-Forwarded-For"), r.Header.Get("X-Forwarded-Proto"))
		return
	case holdPath:
		o.held.Add(1)
		<-o.released
	}
	fmt.Fprint(w, o.name, " ", r.RequestURI)
}

func (o *origin) slot(state plan.SlotState) plan.Slot {
	return plan.Slot{State: state, Address: o.address, Weight: usualWeight}
}

// awaitChecks waits until an origin has had some more checks.
func (b *bench) awaitChecks(o *origin, more int64) {
	b.Helper()
	want := o.checks.Load() + more
	testbed.Eventually(b, o.name+" is checked", func() error {
		if got := o.checks.Load(); got < want {
			return fmt.Errorf("%d checks, want %d", got, want)
		}
		return nil
	})
}

// certificates writes a TLS origin's certificate as a CA file, and with its key into a folder.
func (b *bench) certificates(o *origin) (caFile, certDir string) {
	b.Helper()
	key, err := x509.MarshalPKCS8PrivateKey(o.server.TLS.Certificates[0].PrivateKey)
	b.must(err)
	certificate := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: o.server.Certificate().Raw}))
	caFile, certDir = filepath.Join(testbed.Dir(b), "ca.pem"), testbed.Dir(b)
	testbed.WriteFile(b, caFile, certificate)
	testbed.WriteFile(b, filepath.Join(certDir, "site.pem"), certificate+string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	return caFile, certDir
}

// proxyOrigin answers each request with the version of the PROXY header before it.
func (b *bench) proxyOrigin() netip.AddrPort {
	listener := b.listen()
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go answerProxyVersion(conn)
		}
	}()
	return netip.MustParseAddrPort(listener.Addr().String())
}

func answerProxyVersion(conn net.Conn) {
	defer conn.Close()
	var head string
	for reader := bufio.NewReader(conn); !strings.Contains(head, "GET ") || !strings.HasSuffix(head, "\r\n\r\n"); {
		line, err := reader.ReadString('\n')
		if err != nil {
			return
		}
		head += line
	}
	version := "none"
	if strings.HasPrefix(head, "PROXY TCP4 ") {
		version = "v1"
	} else if strings.HasPrefix(head, "\r\n\r\n\x00\r\nQUIT\n") {
		version = "v2"
	}
	fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s", len(version), version)
}
