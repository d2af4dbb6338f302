package section

import (
	"fmt"
	"net/netip"

	"github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/rules"
)

// maxHops is the most trusted proxies in a row that are skipped in X-Forwarded-For to find the client's address.
const maxHops = 4

// forwardHeaders keeps the forwarded headers that a trusted proxy sends, and replaces those from
// anyone else. Afterwards HAProxy's src is the client's address, not the proxy's, unless the listener has PeerIsClient.
func (s *Section) forwardHeaders(l edge.Listener, ownScheme string) {
	trusted := l.Trusted
	// Without trusted proxies, the client's forwarded headers are always removed, so ours are set without a condition.
	untrusted, absent := "", func(string) string { return "" }
	if len(trusted) > 0 {
		s.MarkSource("trusted", trusted, "")
		untrusted = rules.Not(rules.Has("trusted"))
		absent = func(name string) string { return "!{ req.fhdr(" + name + ") -m found }" }
	}
	// The pattern also covers spellings with "_", which some servers treat as "-".
	s.Request(untrusted, models.HTTPRequestRule{Type: "del-header", HdrName: `'(?i)^(x[-_]forwarded[-_].*|x[-_]real[-_]ip|forwarded)$'`, HdrMethod: "reg"})
	s.AddHeader("X-Forwarded-For", "%[src]", "")
	setsRealIP := ""
	if len(trusted) > 0 {
		s.SetHeader("X-Forwarded-Proto", "https", rules.Has("trusted")+" { req.hdr(x-forwarded-proto,1) -m str -i https wss }")
	}
	if l.PeerIsClient {
		setsRealIP = absent("x-real-ip")
	} else if len(trusted) > 0 {
		s.findClientBehind(trusted)
	}
	s.SetHeader("X-Real-Ip", "%[src]", setsRealIP)
	s.SetHeader("X-Forwarded-Proto", ownScheme, absent("x-forwarded-proto"))
	s.SetHeader("X-Forwarded-Host", "%[req.fhdr(host)]", absent("x-forwarded-host"))

	setsPort := ""
	if len(trusted) > 0 {
		s.Mark("sets_port", absent("x-forwarded-port"))
		setsPort = rules.Has("sets_port")
	}
	s.SetHeader("X-Forwarded-Port", "80", setsPort)
	s.SetHeader("X-Forwarded-Port", "443", setsPort+isHTTPS)
	s.SetHeader("X-Forwarded-Port", "%[req.fhdr(host),regsub(^.*:,)]", setsPort+" { req.fhdr(host) -m reg :[0-9]+$ }")
}

// findClientBehind sets src to the first address in X-Forwarded-For, read from the right, that is no
// trusted proxy. The header's last entry is the peer that connected, which forwardHeaders has just added.
func (s *Section) findClientBehind(trusted []netip.Prefix) {
	setSource := func(expression, when string) {
		s.Request(when, models.HTTPRequestRule{Type: "set-src", Expr: expression})
	}
	// A single entry is our own, so the proxy sent no X-Forwarded-For. X-Real-Ip is used instead.
	setSource("req.hdr_ip(x-real-ip)", "{ req.hdr_cnt(x-forwarded-for) eq 1 }")

	behindProxy := rules.Has("trusted")
	s.Request(behindProxy+" { req.hdr(x-forwarded-for) -m beg [ }", models.HTTPRequestRule{
		Type: "replace-value", HdrName: "X-Forwarded-For", HdrMatch: `'^\[([0-9A-Fa-f:.]+)\](:[0-9]+)?$'`, HdrFormat: `'\1'`,
	})
	for hop := range maxHops {
		entry := fmt.Sprintf("(x-forwarded-for,-%d)", hop+2)
		// For an entry that is no address, such as "unknown", src becomes 0.0.0.0. Otherwise the client would keep
		// the trusted proxy's address.
		setSource("ipv4(0.0.0.0)", behindProxy+rules.Test("req.hdr"+entry, "found"))
		setSource("req.hdr_ip"+entry, behindProxy)
		// An entry that is no address ends the walk: the client itself may have written what stands before it.
		s.Unset("trusted", behindProxy+rules.Not(rules.Test("req.hdr_ip"+entry, "found")))
		s.Mark("was_trusted", behindProxy)
		s.MarkSource("trusted", trusted, rules.Has("was_trusted"))
		s.Unset("was_trusted", "")
	}
}
