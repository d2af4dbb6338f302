package section

import (
	"fmt"
	"net/netip"

	"github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/internal/rules"
)

// maxHops is how many trusted proxies in a row are looked past for the client's address.
const maxHops = 4

// forwardHeaders believes the forwarded headers of trusted proxies and replaces all others. It makes src the client's address.
func (s *Section) forwardHeaders(trusted []netip.Prefix, ownScheme string) {
	// Without trusted proxies, every header has just been removed, so each is set without a test.
	untrusted, absent := "", func(string) string { return "" }
	if len(trusted) > 0 {
		s.MarkSource("trusted", trusted, "")
		untrusted = rules.Not(rules.Has("trusted"))
		absent = func(name string) string { return "!{ req.fhdr(" + name + ") -m found }" }
	}
	// Some servers take "_" for "-".
	s.Request(untrusted, models.HTTPRequestRule{Type: "del-header", HdrName: `'(?i)^(x[-_]forwarded[-_].*|x[-_]real[-_]ip|forwarded)$'`, HdrMethod: "reg"})
	s.AddHeader("X-Forwarded-For", "%[src]", "")
	if len(trusted) > 0 {
		s.findClientBehind(trusted)
	}
	s.SetHeader("X-Real-Ip", "%[src]", "")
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

// findClientBehind reads X-Forwarded-For from the right, whose last entry is the proxy that connected.
func (s *Section) findClientBehind(trusted []netip.Prefix) {
	setSource := func(expression, when string) {
		s.Request(when, models.HTTPRequestRule{Type: "set-src", Expr: expression})
	}
	setSource("req.hdr_ip(x-real-ip)", "{ req.hdr_cnt(x-forwarded-for) eq 1 }")

	behindProxy := rules.Has("trusted")
	s.Request(behindProxy+" { req.hdr(x-forwarded-for) -m beg [ }", models.HTTPRequestRule{
		Type: "replace-value", HdrName: "X-Forwarded-For", HdrMatch: `'^\[([0-9A-Fa-f:.]+)\](:[0-9]+)?$'`, HdrFormat: `'\1'`,
	})
	s.SetHeader("X-Forwarded-Proto", "https", behindProxy+" { req.hdr(x-forwarded-proto,1) -m str -i https wss }")
	for hop := range maxHops {
		entry := fmt.Sprintf("(x-forwarded-for,-%d)", hop+2)
		// A client that a proxy calls "unknown" must not pass for that proxy.
		setSource("ipv4(0.0.0.0)", behindProxy+rules.Test("req.hdr"+entry, "found"))
		setSource("req.hdr_ip"+entry, behindProxy)
		// An entry that is no address ends the walk: the client itself may have written what stands before it.
		s.Unset("trusted", behindProxy+rules.Not(rules.Test("req.hdr_ip"+entry, "found")))
		s.Mark("was_trusted", behindProxy)
		s.MarkSource("trusted", trusted, rules.Has("was_trusted"))
		s.Unset("was_trusted", "")
	}
}
