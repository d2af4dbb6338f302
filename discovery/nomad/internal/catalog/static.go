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

// staticRefresh is how often the host names of such services are looked up again.
const staticRefresh = 30 * time.Second

// Static publishes the services that the operator lists, which no Nomad knows.
type Static struct {
	Services []models.StaticService
	Lookup   func(ctx context.Context, host string) ([]netip.Addr, error)
	// HostsIn lists the hosts in some tags that must be looked up.
	HostsIn func(tags []string) []string

	answers map[string]Answer
}

// Run publishes until ctx ends. Host names are looked up after the first publication, so that a slow resolver holds up no start.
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

// lookUp keeps a host's address while that is among the answers, and when there is no answer.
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
}

func (s *Static) answerFor(host string) Answer {
	if ip, isAddress := parseIP(host); isAddress {
		return Answer{IP: ip}
	}
	if _, isKnown := s.answers[host]; !isKnown {
		s.answers[host] = Answer{Failure: LookupPending}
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
		// With its whole id as the allocation's, each server is an instance of the same block.
		service.Instances = append(service.Instances, Instance{IP: answer.IP, LookupFailure: answer.Failure, Spec: spec, Registration: &client.Registration{
			ID: server, AllocID: server, ServiceName: listed.Name, Namespace: listed.Namespace, Tags: listed.Tags, Address: host, Port: port,
		}})
	}
	return service
}
