package looptest

import (
	"net/http"
	"net/netip"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// embeddingAddresses are IPv6 addresses that hold the bits of 127.0.0.77, but are not that client.
func embeddingAddresses() []string { return []string{"2002:7f00:4d::1", "::127.0.0.77"} }

// newProxiedStack trusts 127.0.0.9 and 127.0.0.77. Ingress takes their headers, and the listener that it returns the PROXY protocol.
func newProxiedStack(t *testing.T) (s *stack, proxied string) {
	s = newStack(t)
	proxied = s.Listener()
	s.configure(`haproxy_nomad:
  entrypoints:
    web: {bind: '`+s.Ingress+`', trusted_proxies: [127.0.0.9, 127.0.0.77]}
    proxied: {bind: '`+proxied+`', trusted_proxies: [127.0.0.1, 127.0.0.77], accept_proxy: true}
  policies: {only: {allow: [127.0.0.77/32]}}
`, "traefik_tags: true")
	s.start()
	return s, proxied
}

// statusByProxyProtocol makes a request in the name of a client, perhaps with more header lines.
func (s *stack) statusByProxyProtocol(listener, client, host, more string) int {
	header := "PROXY TCP4 " + client + " 127.0.0.1 1 80\r\n"
	if address := netip.MustParseAddr(client); address.Is6() {
		header = "PROXY TCP6 " + address.StringExpanded() + " ::1 1 80\r\n"
	}
	return rig.RawRequest(s, "tcp", listener, header+"GET / HTTP/1.1\r\nHost: "+host+"\r\n"+more+"\r\n")
}

func forwardedFor(host, clients string, status int) visit {
	return visit{URL: "http://" + host, From: "127.0.0.9", Sends: rig.Headers("X-Forwarded-For: " + clients), Status: status}
}

func TestAnIPv6ClientDoesNotPassForTheIPv4AddressInIt(t *testing.T) {
	s, proxied := newProxiedStack(t)
	app := s.Origin().Address
	s.register("default", withMiddlewares("middleware", "list", "m.list.ipallowlist.sourcerange=127.0.0.77/32"), app)
	s.register("default", withMiddlewares("chained", "mark,only@file", "m.mark.headers.customresponseheaders.X-Mark=tag"), app)
	s.register("default", rig.Tagged("policy", "domain=policy.test", "policies=only"), app)
	s.register("default", rig.Tagged("tag", "domain=tag.test", "allow=127.0.0.77/32"), app)
	for _, host := range []string{"middleware.test", "chained.test", "policy.test", "tag.test"} {
		s.Await(forwardedFor(host, "127.0.0.77", 200))
		testbed.Must(t, rig.Same(s.statusByProxyProtocol(proxied, "127.0.0.77", host, ""), 200))
		for _, client := range embeddingAddresses() {
			s.Check(forwardedFor(host, client, 403))
			if status := s.statusByProxyProtocol(proxied, client, host, ""); status != http.StatusForbidden {
				t.Errorf("%s got %d from %s by the PROXY protocol, want 403", client, status, host)
			}
		}
	}
}

func TestAnIPv6ClientDoesNotPassForATrustedProxy(t *testing.T) {
	s, proxied := newProxiedStack(t)
	s.register("default", rig.Tagged("web", "domain=web.test", "allow=127.0.0.6"), s.Origin().Address)
	const claim = "X-Forwarded-For: 127.0.0.6\r\n"
	s.Await(forwardedFor("web.test", "127.0.0.6, 127.0.0.77", 200))
	testbed.Must(t, rig.Same(s.statusByProxyProtocol(proxied, "127.0.0.77", "web.test", claim), 200))
	for _, client := range embeddingAddresses() {
		s.Check(forwardedFor("web.test", "127.0.0.6, "+client, 403))
		if status := s.statusByProxyProtocol(proxied, client, "web.test", claim); status != http.StatusForbidden {
			t.Errorf("%s claimed another address after a PROXY header and got %d, want 403", client, status)
		}
	}
}
