package testbed

import (
	"fmt"
	"net/netip"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/miekg/dns"
)

// KnotKey and KnotSecret may update every zone of a Knot, with hmac-sha256.
const (
	KnotKey    = "acme-key"
	KnotSecret = "b25seSBmb3IgdGVzdHMsIG9uIGxvb3BiYWNrIGFsb25lIQ=="
)

// Knot is an authoritative name server.
type Knot struct {
	t       T
	Address netip.AddrPort
}

// StartKnot serves zones, given as their records by name. Each also gets an SOA, and the name server ns at 127.0.0.1.
func StartKnot(t testing.TB, port int, zones map[string]string) *Knot {
	t.Helper()
	program, dir := OptionalProgram(t, "KNOTD_BIN", "knotd"), Dir(t)
	config := fmt.Sprintf(`server:
  rundir: %[1]s
  listen: 127.0.0.1@%[2]d
database:
  storage: %[1]s
log:
  - target: stderr
    any: info
key:
  - id: %[3]s
    algorithm: hmac-sha256
    secret: %[4]s
acl:
  - id: updates
    key: %[3]s
    action: update
template:
  - id: default
    storage: %[1]s
    acl: updates
zone:
`, dir, port, KnotKey, KnotSecret)
	for name, records := range zones {
		config += "  - domain: " + name + "\n"
		WriteFile(t, filepath.Join(dir, name+".zone"), "$TTL 60\n@ SOA ns ops 1 60 60 600 1\n@ NS ns\nns A 127.0.0.1\n"+records+"\n")
	}
	WriteFile(t, filepath.Join(dir, "knot.conf"), config)
	Start(t, exec.Command(program, "-c", filepath.Join(dir, "knot.conf")))
	k := &Knot{t, netip.MustParseAddrPort(Loopback(port))}
	for name := range zones {
		Eventually(t, "Knot serves "+name, func() error {
			reply, err := dns.Exchange(new(dns.Msg).SetQuestion(name+".", dns.TypeSOA), k.Address.String())
			if err == nil && len(reply.Answer) == 0 {
				err = fmt.Errorf("it answers %s", dns.RcodeToString[reply.Rcode])
			}
			return err
		})
	}
	return k
}

// TXT gives the sorted values that a name has itself, and not through a CNAME.
func (k *Knot) TXT(name string) (values []string) {
	k.t.Helper()
	reply, err := dns.Exchange(new(dns.Msg).SetQuestion(name, dns.TypeTXT), k.Address.String())
	Must(k.t, err)
	for _, answer := range reply.Answer {
		if txt, is := answer.(*dns.TXT); is && txt.Hdr.Name == name {
			values = append(values, txt.Txt...)
		}
	}
	slices.Sort(values)
	return values
}
