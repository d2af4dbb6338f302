package client

import (
	"context"
	"fmt"
	"net/url"
)

// AllNamespaces stands for every namespace that the token can read.
const AllNamespaces = "*"

// ServiceID names a service.
type ServiceID struct {
	Namespace string
	Name      string
}

func (s ServiceID) String() string { return s.Namespace + "/" + s.Name }

// Registration is one instance of a service. Nomad does not validate its strings, so they are untrusted.
type Registration struct {
	ID          string
	ServiceName string
	Namespace   string
	NodeID      string
	Datacenter  string
	JobID       string
	AllocID     string
	Tags        []string
	Address     string
	Port        int
	CreateIndex uint64
	ModifyIndex uint64
}

// Services returns the services of a namespace, or of AllNamespaces, and the index of Nomad's table of registrations. For
// AllNamespaces, Nomad silently leaves out the namespaces that the token cannot read. If the token can read none, the index is
// 0.
func (c *Client) Services(ctx context.Context, namespace string, blocking Blocking) ([]ServiceID, uint64, error) {
	type group struct {
		Namespace string
		Services  []struct{ ServiceName string }
	}
	groups, meta, err := get[[]group](ctx, c, "/v1/services", url.Values{"namespace": {namespace}}, blocking)
	var services []ServiceID
	for _, group := range groups {
		for _, service := range group.Services {
			services = append(services, ServiceID{group.Namespace, service.ServiceName})
		}
	}
	return services, meta.index, err
}

// Service returns the registrations of one service, and the index of Nomad's table of registrations.
func (c *Client) Service(ctx context.Context, service ServiceID, blocking Blocking) ([]Registration, uint64, error) {
	if service.Namespace == "" || service.Namespace == AllNamespaces {
		// Nomad would answer with an empty list, or for another namespace.
		return nil, 0, fmt.Errorf("reading service %q needs its namespace", service.Name)
	}
	path := "/v1/service/" + url.PathEscape(service.Name)
	registrations, meta, err := get[[]Registration](ctx, c, path, url.Values{"namespace": {service.Namespace}}, blocking)
	return registrations, meta.index, err
}

// Namespaces lists the namespaces in which the token has any capability.
func (c *Client) Namespaces(ctx context.Context) ([]string, error) {
	namespaces, _, err := get[[]struct{ Name string }](ctx, c, "/v1/namespaces", url.Values{}, Blocking{})
	names := make([]string, len(namespaces))
	for i, namespace := range namespaces {
		names[i] = namespace.Name
	}
	return names, err
}
