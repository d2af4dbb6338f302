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

// A frontend describes the client's certificate in variables, and policy.ClientCertificate decides by those.
// So a request from an old worker, which comes without the TLS connection, is decided like any other.

// relayedCertificate starts the value that hands a certificate on. It travels in place of a backend's name, because every
// release's relay overwrites that header. A client could set a header of a new name through a worker that does not know it.
const relayedCertificate = "certificate|"

// dropSubjectHeader goes for every route, since an app can't tell by which route a request has come. Some servers take "_" for "-".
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

// distrustForeignSessions takes a resumed session only for a certificate that a full handshake has shown to this host.
//
// With TLS 1.3, an older HAProxy resumes a session under another host's name. Whoever holds one of the operator's client CAs
// could then issue a chain in the name of another, and have it verified by a host of their own CA.
func (s *Section) distrustForeignSessions(verified string) {
	s.Set("shown", "ssl_c_der,sha2(256),hex,concat(@,"+rules.Variable("sni")+")", verified)
	isNew := verified + rules.Not(rules.Test(rules.Value("shown")+",map("+convention.LoginsMap+")", "found"))
	s.Request(isNew+" !{ ssl_fc_is_resumed }", models.HTTPRequestRule{
		Type: "set-map", MapFile: convention.LoginsMap, MapKeyfmt: rules.Format(rules.Value("shown")), MapValuefmt: "1",
	})
	s.Unset("der", isNew+" { ssl_fc_is_resumed }")
}

// receiveCertificate is describeCertificate for a request from an old worker, whose handshake may predate the policy.
func (s *Section) receiveCertificate() {
	isRelayed := rules.Is("relay_to", "beg "+relayedCertificate)
	s.Set(policy.CertificateVariable, rules.Value("relay_to")+",field(2,|)", isRelayed)
	s.Set(policy.SubjectVariable, rules.Value("relay_to")+",field(3,|,0)", isRelayed)
	s.Mark(policy.ReconnectVariable, "")
}

// HAProxy gives an issuer's name only as text, which depends on its version, and the id of the issuer's key not at all.
// So both are cut from the certificate's DER, in hex. There each element is a tag, a length and that many bytes.

// extract gives the first group of a pattern that matches all of the DER.
func extract(pattern string) string { return rules.Value("der") + `,regsub(\"` + pattern + `\",\\1)` }

// issuerPattern skips to the issuer by the elements' lengths, so that nothing which a client can put in its request is taken for it.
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

// keyIDPattern gives an empty text for a certificate without the extension authorityKeyIdentifier.
func keyIDPattern() string {
	const extension = "0603551D23"
	return fmt.Sprintf("^(?:.*%s04%s%s80(?:0[89A-F]|[1-7].)(.{%d}))?.*", extension, anyLength, sequence, 2*policy.KeyIDBytes)
}
