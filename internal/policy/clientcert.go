package policy

import (
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/rules"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// SubjectHeader tells the app who the client is.
const SubjectHeader = "X-Client-Subject"

// A frontend sets these variables from the handshake.
const (
	// CertificateVariable is "ISSUER:KEY:SERIAL", all in hex. It is set only if the handshake has verified a
	// certificate for the request's host.
	// ISSUER is the SHA-256 of the issuer's name, taken over the name's DER in hex.
	// KEY is the first KeyIDBytes of the issuer's key id, or empty if the certificate does not name that key.
	CertificateVariable = "certificate"
	SubjectVariable     = "certificate_subject"
	// ReconnectVariable is set if the client might present a certificate on a new connection, though this
	// connection has none for the host.
	ReconnectVariable = "reconnect"
	KeyIDBytes        = 8
)

const maxIssuers, maxRevoked = 32, 4096

// ClientCertificate lets in the clients that have shown a certificate from one of some CAs.
//
// The TLS handshake checks signatures and dates, but that is not enough. A connection outlives a change of the CAs
// or of the revocations, and one host may have several such policies. So the issuer and the serial number are
// checked for each request too.
type ClientCertificate models.ClientCertificate

var serialNumber = regexp.MustCompile(`^[0-9A-F]{2,128}$`)

// Check implements Kind.
func (c ClientCertificate) Check() error {
	revoked := 0
	for _, issuer := range c.Issuers {
		if _, err := x509.ParseCertificate(issuer.Certificate); err != nil {
			return fmt.Errorf("client_certificate: %w", err)
		}
		if slices.ContainsFunc(issuer.Revoked, func(serial string) bool { return !serialNumber.MatchString(serial) }) {
			return errors.New("client_certificate: a revoked serial number is not valid")
		}
		revoked += len(issuer.Revoked)
	}
	if len(c.Issuers) > maxIssuers || revoked > maxRevoked {
		return fmt.Errorf("client_certificate takes at most %d CAs and %d revoked certificates", maxIssuers, maxRevoked)
	}
	return nil
}

// Traits implements Kind.
func (ClientCertificate) Traits() Traits {
	return Traits{Key: "client_certificate", Summary: "client certificate", Effect: KeepsOut, Public: true}
}

// Render implements Kind.
func (c ClientCertificate) Render(b *Builder) {
	accepted := b.Own("certified")
	for _, issuer := range c.Issuers {
		name, key := identify(issuer)
		// A client's certificate need not name the key that signed it, so an empty KEY matches too.
		b.Mark(accepted, b.When+rules.Is(CertificateVariable, "beg "+name+":"+key+" "+name+"::"))
	}
	for _, issuer := range c.Issuers {
		name, _ := identify(issuer)
		for serials := range slices.Chunk(issuer.Revoked, rules.MaxPerTest) {
			b.Unset(accepted, b.When+rules.Is(CertificateVariable, "end :"+strings.Join(serials, " :"))+rules.Is(CertificateVariable, "beg "+name))
		}
	}
	refused := b.When + rules.Not(rules.Has(accepted))
	// A browser may have reused a connection that it opened for another host. After a 421 it opens a new one for this host.
	b.Deny(http.StatusMisdirectedRequest, refused+rules.Has(ReconnectVariable))
	b.Deny(http.StatusForbidden, refused)
	b.SetHeader(SubjectHeader, rules.Format(rules.Value(SubjectVariable)), b.When)
}

// identify returns the ISSUER and KEY that CertificateVariable has for a certificate from this CA. The
// CA must have passed Check.
func identify(issuer models.ClientIssuer) (name, key string) {
	ca, _ := x509.ParseCertificate(issuer.Certificate)
	if len(ca.SubjectKeyId) >= KeyIDBytes {
		key = fmt.Sprintf("%X", ca.SubjectKeyId[:KeyIDBytes])
	}
	return fmt.Sprintf("%X", sha256.Sum256(fmt.Appendf(nil, "%X", ca.RawSubject))), key
}
