package options

import (
	"strings"
	"time"

	"github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// The renderers that are too long for their row of the table.

// Enabled is how client-native's models say that an option is on.
const Enabled = "enabled"

// noSNI is an expression that never has a value, so that HAProxy sends no SNI. From 3.3 on, HAProxy sends the Host as SNI by
// default, and then refuses a certificate for any other name. The keywords that turn this off can't be used, because earlier
// versions don't know them.
const noSNI = "var(txn.nomad_unset)"

// EnabledIf returns Enabled if on is true. Otherwise it returns "", which leaves the option out of the config.
func EnabledIf(on bool) string {
	if on {
		return Enabled
	}
	return ""
}

// Millis returns a duration in milliseconds, as the models hold it. For zero it returns nil, which leaves the option out of the
// config.
func Millis(d time.Duration) *int64 {
	if d == 0 {
		return nil
	}
	return new(d.Milliseconds())
}

// DefaultServer returns the backend's default-server line, which it adds if need be.
func DefaultServer(b *models.Backend) *models.ServerParams {
	if b.DefaultServer == nil {
		b.DefaultServer = &models.DefaultServer{}
	}
	return &b.DefaultServer.ServerParams
}

func (from source) timeout() *int64 {
	// A carried value has been validated already, so the error can be ignored.
	d, _ := time.ParseDuration(from.carried)
	return Millis(d)
}

func renderMode(b *models.Backend, from source) {
	if from.ForceMode {
		b.Mode = string(from.Mode)
	}
}

func renderBalance(b *models.Backend, from source) {
	if from.Balance != "" {
		b.Balance = &models.Balance{Algorithm: new(string(from.Balance))}
	}
	if from.Balance.Hashes() {
		// The default, map-based, reshuffles all clients on each change and refuses weights.
		b.HashType = &models.HashType{Method: "consistent"}
	}
}

func renderMaxConn(b *models.Backend, from source) {
	if from.MaxConn > 0 {
		DefaultServer(b).Maxconn = new(int64(from.MaxConn))
	}
}

func renderCookie(b *models.Backend, from source) {
	if from.Cookie == "" {
		return
	}
	// A dynamic cookie's value derives from the server's address, so it is the same in every slot and on every replica.
	b.Cookie = &models.Cookie{Name: new(from.Cookie), Type: "insert", Dynamic: true, Httponly: true, Indirect: true, Nocache: true}
	b.DynamicCookieKey = from.name
}

func renderCookieAttributes(b *models.Backend, from source) {
	if b.Cookie != nil {
		spelling := strings.NewReplacer("secure", "Secure", "samesite", "SameSite", "lax", "Lax", "strict", "Strict", "none", "None", "max-age", "Max-Age")
		for attribute := range strings.SplitSeq(from.carried, ",") {
			b.Cookie.Attrs = append(b.Cookie.Attrs, &models.Attr{Value: spelling.Replace(attribute)})
		}
	}
}

func renderTLS(s *models.ServerParams, link plan.Link, check plan.Check) {
	s.Ssl = EnabledIf(link.TLS)
	if link.CAFile != "" {
		s.Verify, s.SslCafile, s.Sni = "required", link.CAFile, noSNI
	} else if link.TLS || check.TLS {
		s.Verify = "none"
	}
}

func renderProtocol(s *models.ServerParams, link plan.Link, check plan.Check) {
	if link.H2 {
		// Few apps accept a WebSocket over HTTP/2, so WebSockets stay on HTTP/1.1.
		s.Ws = "h1"
	}
	switch {
	case !link.H2:
	case !link.TLS:
		s.Proto = "h2"
	default:
		// Over TLS, choose HTTP/2 by ALPN alone. With "proto h2", every HTTP check times out in HAProxy 2.6.
		s.Alpn = "h2"
		if !check.Direct {
			s.CheckAlpn = "h2"
		}
	}
}
