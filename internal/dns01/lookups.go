package dns01

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
)

const (
	queryTimeout = 3 * time.Second
	pollInterval = time.Second
	maxAliases   = 8
)

// lookups asks the DNS where a record belongs, and whether it has arrived.
type lookups struct {
	// resolvers is empty for the system's.
	resolvers      []netip.AddrPort
	nameServerPort uint16
}

// locate follows the CNAMEs of a name, with which an operator can delegate the challenge to another zone. It returns the last
// name and that name's zone.
func (l lookups) locate(ctx context.Context, name string) (target, zone string, err error) {
	for range maxAliases {
		reply, err := l.resolve(ctx, name, dns.TypeCNAME)
		if err != nil {
			return "", "", err
		}
		aliases := answers[*dns.CNAME](reply, name)
		if len(aliases) == 0 || l.isFromWildcard(ctx, name, aliases[0].Target) {
			zone, err = l.zoneOf(ctx, name)
			return name, zone, err
		}
		name = dns.CanonicalName(aliases[0].Target)
	}
	return "", "", fmt.Errorf("it has more than %d CNAMEs in a row", maxAliases)
}

// isFromWildcard reports whether a name's CNAME comes from a wildcard record, by testing whether a made-up sibling has the same
// target. Such an alias is meant for visitors, and often leads to somebody else's zone. It need not be followed, since a TXT
// record at the name itself overrides the wildcard.
func (l lookups) isFromWildcard(ctx context.Context, name, target string) bool {
	_, parent, _ := strings.Cut(name, ".")
	sibling := "_no-such-name." + parent
	reply, err := l.resolve(ctx, sibling, dns.TypeCNAME)
	return err == nil && slices.ContainsFunc(answers[*dns.CNAME](reply, sibling), func(alias *dns.CNAME) bool { return strings.EqualFold(alias.Target, target) })
}

func (l lookups) zoneOf(ctx context.Context, name string) (string, error) {
	for _, start := range dns.Split(name) {
		reply, err := l.resolve(ctx, name[start:], dns.TypeSOA)
		if err != nil {
			return "", err
		}
		if len(answers[*dns.SOA](reply, name[start:])) > 0 {
			return name[start:], nil
		}
	}
	return "", errors.New("no zone has it")
}

// await waits until each of the zone's authoritative servers has the record, since the CA may ask any of them. It asks them
// directly, because a resolver would cache a negative answer.
func (l lookups) await(ctx context.Context, r record) error {
	servers := l.nameServers(ctx, r.zone)
	var lacking []string
	for {
		now, anyAnswers := l.lacking(ctx, servers, r)
		if !anyAnswers {
			// A firewall may allow DNS only to the resolvers.
			reply, err := l.resolve(ctx, r.name, dns.TypeTXT)
			if err != nil || !hasValue(reply, r) {
				now = []string{"the resolver, which is all that answers,"}
			}
		}
		if ctx.Err() != nil {
			return fmt.Errorf("%s still lacked the TXT record %s when the time was up", strings.Join(lacking, " and "), r.name)
		}
		if lacking = now; len(lacking) == 0 {
			return nil
		}
		select {
		case <-time.After(pollInterval):
		case <-ctx.Done():
		}
	}
}

type nameServer struct {
	name      string
	addresses []netip.AddrPort
}

// nameServers returns a zone's authoritative servers with their addresses. It leaves out what can't be looked up.
func (l lookups) nameServers(ctx context.Context, zone string) (servers []nameServer) {
	reply, err := l.resolve(ctx, zone, dns.TypeNS)
	if err != nil {
		return nil
	}
	for _, ns := range answers[*dns.NS](reply, zone) {
		server := nameServer{name: ns.Ns}
		add := func(ip net.IP) {
			address, _ := netip.AddrFromSlice(ip)
			server.addresses = append(server.addresses, netip.AddrPortFrom(address.Unmap(), l.nameServerPort))
		}
		if reply, err := l.resolve(ctx, ns.Ns, dns.TypeA); err == nil {
			for _, a := range answers[*dns.A](reply, ns.Ns) {
				add(a.A)
			}
		}
		if reply, err := l.resolve(ctx, ns.Ns, dns.TypeAAAA); err == nil {
			for _, a := range answers[*dns.AAAA](reply, ns.Ns) {
				add(a.AAAA)
			}
		}
		servers = append(servers, server)
	}
	return servers
}

// lacking returns the names of the servers that answer without the record, and whether any server answers. It ignores a server
// that does not answer: that server is either down for the CA too, or just out of our reach.
func (l lookups) lacking(ctx context.Context, servers []nameServer, r record) (names []string, anyAnswers bool) {
	question := new(dns.Msg).SetQuestion(r.name, dns.TypeTXT)
	question.RecursionDesired = false
	for _, server := range servers {
		reply, err := askAny(ctx, server.addresses, question)
		if err != nil {
			continue
		}
		anyAnswers = true
		if !hasValue(reply, r) {
			names = append(names, server.name)
		}
	}
	return names, anyAnswers
}

func hasValue(reply *dns.Msg, r record) bool {
	return slices.ContainsFunc(answers[*dns.TXT](reply, r.name), func(txt *dns.TXT) bool { return strings.Join(txt.Txt, "") == r.value })
}

// answers gives a reply's records of one type and name.
func answers[R dns.RR](reply *dns.Msg, name string) (found []R) {
	for _, answer := range reply.Answer {
		if record, is := answer.(R); is && strings.EqualFold(answer.Header().Name, name) {
			found = append(found, record)
		}
	}
	return found
}

func (l lookups) resolve(ctx context.Context, name string, recordType uint16) (*dns.Msg, error) {
	servers := l.resolvers
	if len(servers) == 0 {
		config, err := dns.ClientConfigFromFile("/etc/resolv.conf")
		if err != nil {
			return nil, err
		}
		for _, server := range config.Servers {
			if address, err := netip.ParseAddrPort(net.JoinHostPort(server, config.Port)); err == nil {
				servers = append(servers, address)
			}
		}
	}
	return askAny(ctx, servers, new(dns.Msg).SetQuestion(name, recordType))
}

// askAny asks the servers in turn, and returns the first reply whose code is NOERROR or NXDOMAIN.
func askAny(ctx context.Context, servers []netip.AddrPort, question *dns.Msg) (*dns.Msg, error) {
	fault := errors.New("there is no name server to ask")
	for _, server := range servers {
		reply, _, err := (&dns.Client{Timeout: queryTimeout}).ExchangeContext(ctx, question, server.String())
		if err != nil || reply.Truncated {
			reply, _, err = (&dns.Client{Net: "tcp", Timeout: queryTimeout}).ExchangeContext(ctx, question, server.String())
		}
		switch {
		case err != nil:
			fault = err
		case reply.Rcode == dns.RcodeSuccess || reply.Rcode == dns.RcodeNameError:
			return reply, nil
		default:
			fault = fmt.Errorf("%s answers %s for %s", server, dns.RcodeToString[reply.Rcode], question.Question[0].Name)
		}
	}
	return nil, fault
}
