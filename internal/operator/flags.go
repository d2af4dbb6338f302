package operator

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"time"
)

// Routing holds the flags about listeners and certificates. Its struct tags define the daemon's command line.
type Routing struct {
	HTTPBind             List   `group:"Routing" name:"http-bind" placeholder:"[IP]:PORT" help:"Write a frontend on this address that routes by tags. Repeatable."`
	HTTPSBind            List   `group:"Routing" name:"https-bind" placeholder:"[IP]:PORT" help:"The same with TLS."`
	HTTPSRedirect        bool   `group:"Routing" name:"https-redirect" help:"Send the requests of --http-bind to --https-bind."`
	TrustedProxies       List   `group:"Routing" placeholder:"CIDRS" help:"On --http-bind and --https-bind, believe forwarded headers only from these networks, or from none. Default: pass on every client's."`
	UnverifiedTransports List   `group:"Routing" placeholder:"NAMES" help:"Traefik's serversTransports that take any certificate. Use default for services that name no transport."`
	CertDir              string `group:"Routing" placeholder:"DIR" help:"Certificates for TLS entrypoints: PEM files, Traefik's acme.json, or the folder of certbot, lego, acme.sh or Caddy. It is watched."`
	BackendCAFile        string `group:"Routing" name:"backend-ca-file" placeholder:"FILE" help:"CA for services tagged ssl=verify."`
}

// ACME is the flags about ordering certificates.
type ACME struct {
	ACMEEmail     string `group:"ACME" name:"acme-email" placeholder:"ADDRESS" help:"Order certificates for the routed hosts of TLS entrypoints. This accepts the CA's terms."`
	ACMEDirectory string `group:"ACME" name:"acme-directory" placeholder:"URL" help:"The ACME server. Default: Let's Encrypt."`
	ACMECAFile    string `group:"ACME" name:"acme-ca-file" placeholder:"FILE" help:"CA of that server's own certificate. Default: the system's."`
	ACMEStorage   Choice `group:"ACME" name:"acme-storage" default:"state-dir" enum:"state-dir,nomad" help:"One of state-dir, or nomad to share certificates among replicas."`
	ACMENamespace string `group:"ACME" name:"acme-namespace" default:"default" help:"The namespace of those Nomad Variables."`
	ACMEProfile   string `group:"ACME" name:"acme-profile" placeholder:"NAME" help:"The CA's profile, such as shortlived. Default: the CA's own choice."`
	ACMEDNS       Choice `group:"ACME" name:"acme-dns" placeholder:"PROVIDER" help:"Prove hosts by DNS, at cloudflare, route53 or rfc2136. Credentials come from that provider's usual variables."`
	ACMEResolvers List   `group:"ACME" name:"acme-resolvers" placeholder:"IP[:PORT]" help:"DNS resolvers that see your zones as the CA does. Default: the system's."`
	ACMEDNSHook   string `group:"ACME" name:"acme-dns-hook" placeholder:"COMMAND" help:"Sets and removes TXT records. It gets present or cleanup, the name and the value."`
	ACMEKeyID     string `group:"ACME" name:"acme-eab-key-id" placeholder:"ID" help:"Key id for external account binding."`
	ACMEHMAC      string `group:"ACME" name:"acme-eab-hmac" placeholder:"KEY" help:"Its HMAC key, in base64url."`
}

// resolvers parses ACMEResolvers.
func (a ACME) resolvers() (all []netip.AddrPort, err error) {
	for word := range strings.FieldsFuncSeq(string(a.ACMEResolvers), func(r rune) bool { return r == ',' }) {
		address, err := netip.ParseAddrPort(word)
		if ip, ipErr := netip.ParseAddr(word); ipErr == nil {
			address, err = netip.AddrPortFrom(ip, 53), nil
		}
		if err != nil {
			return nil, fmt.Errorf("--acme-resolvers: %.60q is not an IP address, with or without a port", word)
		}
		all = append(all, address)
	}
	return all, nil
}

// Seconds is a duration that may also be a bare number, as in the Data Plane API's flags.
type Seconds time.Duration

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Seconds) UnmarshalText(text []byte) error {
	value := string(text)
	if _, err := strconv.ParseFloat(value, 64); err == nil {
		value += "s"
	}
	d, err := time.ParseDuration(value)
	if err != nil || d < 0 {
		return fmt.Errorf("%q is not a time such as 5 or 500ms", text)
	}
	*s = Seconds(d)
	return nil
}

// Choice is the value of a flag with a fixed set of words, which may be typed in any letter case.
type Choice string

// List holds the values of a flag that may be repeated, joined by commas.
type List string

// With returns the list with more values, which may have commas or spaces between them.
func (l List) With(values string) List {
	more := strings.Join(strings.Fields(strings.ReplaceAll(values, ",", " ")), ",")
	return List(strings.Trim(string(l)+","+more, ","))
}
