package catalog

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// staticRefresh is how often the host names of the services outside Nomad are looked up again.
const staticRefresh = 30 * time.Second

// Static publishes the services outside Nomad, which the operator lists in the config.
type Static struct {
	Services []models.StaticService
	Lookup   func(ctx context.Context, host string) ([]netip.Addr, error)
	// Resolved may be nil.
	Resolved *Resolved
	// HostsIn returns the host names in a service's tags that must be resolved.
	HostsIn func(tags []string) []string

	answers map[string]Answer
}

// Run publishes the services, and then keeps resolving their host names until ctx ends. It returns at once if there are no host
// names. The first publication comes before any look-up, so that a slow resolver does not delay the start.
func (s *Static) Run(ctx context.Context, known Known, sink Sink) {
	s.answers = map[string]Answer{}
	for _, id := range known.Services {
		if !slices.ContainsFunc(s.Services, func(listed models.StaticService) bool { return idOf(listed) == id }) {
			sink.Changed(&Service{ID: id, Withdrawn: true}, time.Time{})
		}
	}
	published := make([]*Service, len(s.Services))
	publish := func() {
		for i, listed := range s.Services {
			if next := s.serviceOf(listed); !reflect.DeepEqual(next, published[i]) {
				published[i] = next
				sink.Changed(next, time.Time{})
			}
		}
	}
	publish()
	sink.Swept()
	sink.Read(nil)
	for ; len(s.answers) > 0 && ctx.Err() == nil; pause(ctx, staticRefresh) {
		for host := range s.answers {
			s.lookUp(ctx, host)
			publish()
		}
	}
}

func idOf(listed models.StaticService) client.ServiceID {
	return client.ServiceID{Namespace: listed.Namespace, Name: listed.Name}
}

// lookUp resolves a host name. The host keeps its current address if that is still among the results, or if the look-up fails.
func (s *Static) lookUp(ctx context.Context, host string) {
	ctx, cancel := context.WithTimeout(ctx, staticRefresh/6)
	defer cancel()
	found, err := s.Lookup(ctx, host)
	for i := range found {
		found[i] = found[i].Unmap()
	}
	switch last := s.answers[host]; {
	case len(found) > 0 && !slices.Contains(found, last.IP):
		s.answers[host] = Answer{IP: slices.MinFunc(found, netip.Addr.Compare)}
	case !last.IP.IsValid():
		s.answers[host] = Answer{Failure: fmt.Sprint(err)}
	}
	s.Resolved.remember(host, s.answers[host].IP)
}

func (s *Static) answerFor(host string) Answer {
	if ip, isAddress := parseIP(host); isAddress {
		return Answer{IP: ip}
	}
	if _, isKnown := s.answers[host]; !isKnown {
		s.answers[host] = Answer{Failure: LookupPending}
		if ip := s.Resolved.recall(host); ip.IsValid() {
			s.answers[host] = Answer{IP: ip}
		}
	}
	return s.answers[host]
}

func (s *Static) serviceOf(listed models.StaticService) *Service {
	service := &Service{ID: idOf(listed), Hosts: map[string]Answer{}}
	for _, host := range s.HostsIn(listed.Tags) {
		service.Hosts[host] = s.answerFor(host)
	}
	spec := &Spec{ServiceBlock: client.ServiceBlock{Name: listed.Name, Tags: listed.Tags}}
	for _, server := range slices.Sorted(slices.Values(listed.Servers)) {
		// Validate has checked the form.
		host, portText, _ := net.SplitHostPort(server)
		port, _ := strconv.Atoi(portText)
		answer := s.answerFor(host)
		// The registration id and the allocation id are the same. Package desired tells blocks apart by what follows the
		// allocation id, so all servers count as instances of one block.
		service.Instances = append(service.Instances, Instance{IP: answer.IP, LookupFailure: answer.Failure, Spec: spec, Registration: &client.Registration{
			ID: server, AllocID: server, ServiceName: listed.Name, Namespace: listed.Namespace, Tags: listed.Tags, Address: host, Port: port,
		}})
	}
	return service
}
