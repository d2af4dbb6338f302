package dns01

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"

	"github.com/miekg/dns"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// serveDNS answers each question with records as a zone file has them.
func serveDNS(t *testing.T, address netip.AddrPort, answer func(dns.Question) []string) {
	conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(address))
	testbed.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, question *dns.Msg) {
		reply := new(dns.Msg).SetReply(question)
		for _, line := range answer(question.Question[0]) {
			record, err := dns.NewRR(line)
			if err != nil {
				t.Error(err)
				return
			}
			reply.Answer = append(reply.Answer, record)
		}
		_ = w.WriteMsg(reply)
	})
	go func() { _ = dns.ActivateAndServe(nil, conn, handler) }()
}

const challengeName = "_acme-challenge.www.example.test."

// fakeZone is example.test at a provider. It keeps the TXT values of challengeName, each in quotes, as both APIs have them.
type fakeZone struct {
	address netip.AddrPort
	mu      sync.Mutex
	quoted  []string
}

func startFakeZone(t *testing.T) *fakeZone {
	z := &fakeZone{address: netip.MustParseAddrPort(testbed.Loopback(testbed.Port(t)))}
	serveDNS(t, z.address, func(dns.Question) []string {
		z.mu.Lock()
		defer z.mu.Unlock()
		records := []string{"example.test. SOA ns.example.test. ops.example.test. 1 60 60 600 1", "example.test. NS ns.example.test.", "ns.example.test. A 127.0.0.1"}
		for _, value := range z.quoted {
			records = append(records, challengeName+" TXT "+value)
		}
		return records
	})
	return z
}

func (z *fakeZone) values() (values []string) {
	z.mu.Lock()
	defer z.mu.Unlock()
	for _, value := range z.quoted {
		values = append(values, value[1:len(value)-1])
	}
	slices.Sort(values)
	return values
}
