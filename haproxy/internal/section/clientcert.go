package section

import (
	"fmt"
	"strings"

	"github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/internal/rules"
)

// A frontend describes the client's certificate in variables, and policy.ClientCertificate looks only at those variables. So a
// request that an old worker relays is checked like any other, although it comes without its TLS connection.

// relayedCertificate starts the value with which an old worker passes a certificate's description through the relay.
// The value goes in relayBackendHeader, in place of a backend's name, because the relay of every release
// overwrites that header. A header with a new name would not be safe: an old worker that does not know it would
// let a client's own value through.
const relayedCertificate = "certificate|"

// dropSubjectHeader removes any policy.SubjectHeader that the client has sent. It does so on every route, since an app can't
// tell by which route a request has come. It also removes spellings with "_", which some servers treat as "-".
func (s *Section) dropSubjectHeader() {
	s.Request("", models.HTTPRequestRule{Type: "del-header", HdrName: `'(?i)^` + strings.ReplaceAll(policy.SubjectHeader, "-", "[-_]") + `$'`, HdrMethod: "reg"})
}

// describeCertificate sets the variables, if the handshake has verified a certificate with the CAs of the request's own host.
func (s *Section) describeCertificate(l edge.Listener) {
	s.Set("sni", "ssl_fc_sni,lower,rtrim(.)", "")
	isOwnHandshake := rules.Equals(hostExpr, "sni")
	s.Mark(policy.ReconnectVariable, rules.Has("sni")+rules.Not(isOwnHandshake))
	s.Set("der", "ssl_c_der,hex", "{ ssl_c_used } { ssl_c_verify 0 }"+isOwnHandshake)
	verified := rules.Has("der")
	if l.ClientCAs == edge.SeveralClientCAs {
		s.distrustForeignSessions(verified)
	}
	// A connection or a session can outlast the certificate.
	s.Set("not_after", "ssl_c_notafter", verified)
	s.Unset("der", verified+rules.Test("date,utime(%y%m%d%H%M%SZ),strcmp("+rules.Variable("not_after")+")", "int gt 0"))

	s.Set("issuer_key", extract(keyIDPattern()), verified)
	s.Set("serial", "ssl_c_serial,hex", verified)
	s.Set(policy.CertificateVariable, extract(issuerPattern())+",sha2(256),hex,concat(:,"+rules.Variable("issuer_key")+"),concat(:,"+rules.Variable("serial")+")", verified)
	// This form escapes control characters and all that is not ASCII.
	s.Set(policy.SubjectVariable, "ssl_c_s_dn(,0,rfc2253)", verified)
	s.Set("relay_to", "str("+relayedCertificate+"),concat(,"+rules.Variable(policy.CertificateVariable)+",|),concat(,"+rules.Variable(policy.SubjectVariable)+")", verified)
}

// distrustForeignSessions ignores the certificate of a resumed TLS session, unless a full handshake for the same host has
// presented that certificate before.
//
// With TLS 1.3, an older HAProxy lets a client resume a session under another host's name. Suppose hosts A and B
// trust different CAs. Whoever holds A's CA could issue a chain that names B's CA as its issuer, have it verified
// at A, and resume the session at B.
func (s *Section) distrustForeignSessions(verified string) {
	s.Set("shown", "ssl_c_der,sha2(256),hex,concat(@,"+rules.Variable("sni")+")", verified)
	isNew := verified + rules.Not(rules.Test(rules.Value("shown")+",map("+convention.LoginsMap+")", "found"))
	s.Request(isNew+" !{ ssl_fc_is_resumed }", models.HTTPRequestRule{
		Type: "set-map", MapFile: convention.LoginsMap, MapKeyfmt: rules.Format(rules.Value("shown")), MapValuefmt: "1",
	})
	s.Unset("der", isNew+" { ssl_fc_is_resumed }")
}

// receiveCertificate sets the same variables as describeCertificate, for a request that an old worker has relayed. The
// client's handshake may be older than the policy, so ReconnectVariable is always set.
func (s *Section) receiveCertificate() {
	isRelayed := rules.Is("relay_to", "beg "+relayedCertificate)
	s.Set(policy.CertificateVariable, rules.Value("relay_to")+",field(2,|)", isRelayed)
	s.Set(policy.SubjectVariable, rules.Value("relay_to")+",field(3,|,0)", isRelayed)
	s.Mark(policy.ReconnectVariable, "")
}

// HAProxy offers an issuer's name only as text, whose form depends on HAProxy's version. It does not offer the id of
// the issuer's key at all. So both are extracted from the certificate's DER, in hex. In DER, each element is a tag, a
// length and that many bytes.

// extract returns an expression whose value is the first group of a pattern. The pattern must match the whole DER.
func extract(pattern string) string { return rules.Value("der") + `,regsub(\"` + pattern + `\",\\1)` }

// issuerPattern returns a pattern that captures the issuer's name. It skips the earlier elements by their lengths and does not
// search, so no field that a client can choose in its certificate request is mistaken for the issuer.
func issuerPattern() string {
	element := func(tag string, lengths ...int) string {
		var each []string
		for _, length := range lengths {
			each = append(each, fmt.Sprintf("%02X.{%d}", length, 2*length))
		}
		return tag + "(?:" + strings.Join(each, "|") + ")"
	}
	serial := element("02", 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21)
	// These are the lengths for EdDSA, ECDSA, RSA and RSA-PSS.
	algorithm := element("30", 5, 10, 11, 12, 13, 56, 61, 65)
	const version, validity = "(?:A0030201..)?", "30(?:1E170D|20170D|22180F)"
	return "^" + sequence + sequence + version + serial + algorithm + "(30.*?)" + validity + ".*"
}

const (
	anyLength = "(?:81..|82....|[0-7].)"
	sequence  = "30" + anyLength
)

// keyIDPattern returns a pattern that captures the first policy.KeyIDBytes of the issuer's key id. The capture is empty for a
// certificate without the extension authorityKeyIdentifier.
func keyIDPattern() string {
	const extension = "0603551D23"
	return fmt.Sprintf("^(?:.*%s04%s%s80(?:0[89A-F]|[1-7].)(.{%d}))?.*", extension, anyLength, sequence, 2*policy.KeyIDBytes)
}
