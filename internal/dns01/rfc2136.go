package dns01

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
)

// rfc2136 sends dynamic updates to a zone's primary server.
type rfc2136 struct {
	server string
	// keyName is empty for a server that allows updates by the client's address, without TSIG.
	keyName, secret, algorithm string
}

func newRFC2136(env *environment) (provider, error) {
	p := rfc2136{
		server: env.text("RFC2136_NAMESERVER"), keyName: env.text("RFC2136_TSIG_KEY"), secret: env.secret("RFC2136_TSIG_SECRET"),
		// The default is Traefik's, so that its variables keep working.
		algorithm: dns.CanonicalName(cmp.Or(env.text("RFC2136_TSIG_ALGORITHM"), dns.HmacSHA1)),
	}
	_, secretErr := base64.StdEncoding.DecodeString(p.secret)
	switch {
	case p.server == "":
		return nil, errors.New("set RFC2136_NAMESERVER to the zone's primary server")
	case (p.keyName == "") != (p.secret == ""):
		return nil, errors.New("RFC2136_TSIG_KEY and RFC2136_TSIG_SECRET go together")
	case secretErr != nil:
		return nil, errors.New("RFC2136_TSIG_SECRET must be in base64")
	case !slices.Contains([]string{dns.HmacSHA1, dns.HmacSHA224, dns.HmacSHA256, dns.HmacSHA384, dns.HmacSHA512}, p.algorithm):
		return nil, errors.New("RFC2136_TSIG_ALGORITHM must be hmac-sha1, hmac-sha224, hmac-sha256, hmac-sha384 or hmac-sha512")
	}
	if _, _, err := net.SplitHostPort(p.server); err != nil {
		p.server = net.JoinHostPort(strings.Trim(p.server, "[]"), "53")
	}
	return p, nil
}

func (p rfc2136) add(ctx context.Context, r record) error { return p.update(ctx, r, (*dns.Msg).Insert) }

func (p rfc2136) remove(ctx context.Context, r record) error {
	return p.update(ctx, r, (*dns.Msg).Remove)
}

func (p rfc2136) update(ctx context.Context, r record, change func(*dns.Msg, []dns.RR)) error {
	message := new(dns.Msg).SetUpdate(r.zone)
	header := dns.RR_Header{Name: r.name, Rrtype: dns.TypeTXT, Class: dns.ClassINET, Ttl: uint32(recordTTL.Seconds())}
	change(message, []dns.RR{&dns.TXT{Hdr: header, Txt: []string{r.value}}})
	client := dns.Client{Net: "tcp", Timeout: 10 * time.Second}
	if p.keyName != "" {
		const clockSkewSeconds = 300
		key := dns.CanonicalName(p.keyName)
		message.SetTsig(key, p.algorithm, clockSkewSeconds, time.Now().Unix())
		client.TsigSecret = map[string]string{key: p.secret}
	}
	reply, _, err := client.ExchangeContext(ctx, message, p.server)
	switch {
	case reply != nil && (reply.Rcode == dns.RcodeNotAuth || reply.Rcode == dns.RcodeRefused):
		return fmt.Errorf("%s answers %s: check that the key may update %s, and RFC2136_TSIG_KEY, RFC2136_TSIG_SECRET and RFC2136_TSIG_ALGORITHM, which is %s",
			p.server, dns.RcodeToString[reply.Rcode], r.zone, strings.TrimSuffix(p.algorithm, "."))
	case err == nil && reply.Rcode != dns.RcodeSuccess:
		return fmt.Errorf("%s answers %s", p.server, dns.RcodeToString[reply.Rcode])
	}
	return err
}
