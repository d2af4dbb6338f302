package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/internal/consul"
	"github.com/haproxynomad/haproxy-nomad/internal/consuljobs"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/sourceclient"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// Cluster is what is registered in Nomad and Consul.
type Cluster struct {
	// Source is the source through which the cluster was read. Its Consul is set if the new config needs a consul block.
	Source   models.Nomad
	Services []Service
	// ConsulFailure, if set, is why Consul could not be read. The services in Consul then have the tags that their jobs
	// declare, in which no variable is interpolated.
	ConsulFailure error
}

// Service is a service of the cluster, as registered in either Nomad or Consul.
type Service struct {
	// Its Namespace is empty if no running job registers it.
	client.ServiceID
	Job string
	// Tags holds each distinct set of tags among the service's instances.
	Tags                  [][]string
	InConsul, UsesConnect bool
}

// ErrNoRights means that Nomad's token may read no namespace.
var ErrNoRights = errors.New("the token may read no namespace")

// ReadCluster reads the services that a Traefik may serve. ofEnvironment is the Consul that the CONSUL_* variables describe,
// and hasAddress says whether CONSUL_HTTP_ADDR is set.
func ReadCluster(ctx context.Context, t *Traefik, source models.Nomad, ofEnvironment models.Consul, hasAddress bool) (Cluster, error) {
	source.Region = cmp.Or(source.Region, t.text(nomadKey+".endpoint.region"))
	api, err := sourceclient.New(source)
	if err != nil {
		return Cluster{}, err
	}
	defer api.Close()
	cluster := Cluster{Source: source}
	if cluster.Services, err = readNomad(ctx, api, source.Namespace); err != nil {
		return cluster, fmt.Errorf("reading Nomad's services: %w", err)
	}
	allocations, err := api.Allocations(ctx, source.Namespace)
	if err != nil {
		return cluster, fmt.Errorf("reading Nomad's allocations: %w", err)
	}
	declared, err := (&consuljobs.Survey{Nomad: api}).Take(ctx, allocations)
	if err != nil {
		return cluster, fmt.Errorf("reading Nomad's jobs: %w", err)
	}

	parser := options.NewParser(source.TagPrefix)
	isAskedFor := slices.ContainsFunc(declared, func(d consuljobs.Declaration) bool { return d.HasProxyTags(parser) })
	isOn, isKnown := t.hasProvider(consulName)
	if source.Consul == nil && (isOn || !isKnown && isAskedFor) {
		cluster.Source.Consul = t.consulToAsk(ofEnvironment, hasAddress)
	}
	var inConsul []Service
	if cluster.Source.Consul != nil {
		inConsul, cluster.ConsulFailure = readConsul(ctx, cluster.Source, allocations, declared)
	}
	if cluster.Source.Consul == nil || cluster.ConsulFailure != nil {
		inConsul = asDeclared(declared)
	}
	cluster.Services = joinInstances(append(cluster.Services, inConsul...))
	return cluster, nil
}

// consulToAsk returns the Consul to read: the environment's if CONSUL_HTTP_ADDR is set, and otherwise the one in Traefik's
// settings. A token is only ever sent to the address that it came with.
func (t *Traefik) consulToAsk(ofEnvironment models.Consul, hasAddress bool) *models.Consul {
	const key = consulKey + ".endpoint."
	address, scheme := t.text(key+"address"), t.text(key+"scheme")
	if scheme != "" && !strings.Contains(address, "://") {
		address = scheme + "://" + address
	}
	ofTraefik := models.Consul{Address: address, Token: t.text(key + "token")}
	// The address in Traefik's file may be unusable, as when it is a template.
	if _, err := ofTraefik.Endpoint(); hasAddress || err != nil {
		return &ofEnvironment
	}
	ofTraefik.CAFile, ofTraefik.CertFile, ofTraefik.KeyFile = ofEnvironment.CAFile, ofEnvironment.CertFile, ofEnvironment.KeyFile
	return &ofTraefik
}

func readNomad(ctx context.Context, api *client.Client, namespace string) (services []Service, err error) {
	ids, index, err := api.Services(ctx, namespace, client.Blocking{})
	if err != nil || index == 0 {
		return nil, cmp.Or(err, ErrNoRights)
	}
	for _, id := range ids {
		registrations, _, err := api.Service(ctx, id, client.Blocking{})
		if err != nil {
			return nil, fmt.Errorf("%s: %w", id, err)
		}
		for _, r := range registrations {
			services = append(services, Service{ServiceID: id, Job: r.JobID, Tags: [][]string{r.Tags}})
		}
	}
	return services, nil
}

func readConsul(ctx context.Context, source models.Nomad, allocations []client.Allocation, declared []consuljobs.Declaration) (services []Service, err error) {
	agent, err := sourceclient.NewConsul(source)
	if err != nil {
		return nil, err
	}
	defer agent.Close()
	names, _, err := agent.Services(ctx, consul.Blocking{})
	if err != nil || len(names) == 0 {
		return nil, cmp.Or(err, errors.New("the token may read no service"))
	}
	live := map[string]client.Allocation{}
	for _, a := range allocations {
		if !a.Ended() {
			live[a.ID] = a
		}
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		instances, err := agent.Instances(ctx, name)
		if err != nil {
			return nil, err
		}
		for _, instance := range instances {
			if instance.Service.Kind != "" {
				// A sidecar proxy has the same tags as its service, so only the service is reported.
				continue
			}
			a := live[instance.Allocation()]
			s := Service{ServiceID: client.ServiceID{Namespace: a.Namespace, Name: name}, Job: a.JobID, Tags: [][]string{instance.Service.Tags}, InConsul: true}
			_, hasSidecar := names[name+"-sidecar-proxy"]
			s.UsesConnect = slices.ContainsFunc(declared, func(d consuljobs.Declaration) bool {
				return d.Connect != nil && d.Namespace == s.Namespace && d.Job == s.Job && (d.Name == name || hasSidecar)
			})
			services = append(services, s)
		}
	}
	return services, nil
}

func asDeclared(declared []consuljobs.Declaration) (services []Service) {
	for _, d := range declared {
		services = append(services, Service{ServiceID: d.ID(), Job: d.Job, Tags: [][]string{d.Tags}, InConsul: true, UsesConnect: d.Connect != nil})
	}
	return services
}

// joinInstances merges the instances of each service and provider into one Service. The result is sorted.
func joinInstances(instances []Service) (services []Service) {
	label := func(s Service) string { return fmt.Sprint(s.ServiceID, " ", s.InConsul) }
	slices.SortFunc(instances, func(a, b Service) int {
		return cmp.Or(cmp.Compare(label(a), label(b)), slices.Compare(a.Tags[0], b.Tags[0]))
	})
	for _, instance := range instances {
		if len(services) == 0 || label(services[len(services)-1]) != label(instance) {
			services = append(services, instance)
			continue
		}
		last := &services[len(services)-1]
		last.Tags = slices.CompactFunc(append(last.Tags, instance.Tags[0]), slices.Equal)
		last.UsesConnect = last.UsesConnect || instance.UsesConnect
	}
	return services
}
