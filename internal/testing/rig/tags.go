package rig

import (
	"cmp"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// Tagged gives a service with our tags, each without its prefix.
func Tagged(name string, tags ...string) testbed.Service {
	service := testbed.Service{Name: name}
	for _, tag := range tags {
		service.Tags = append(service.Tags, "haproxy."+tag)
	}
	return service
}

// Routed gives a service with a domain tag for each host.
func Routed(name string, hosts ...string) testbed.Service {
	service := testbed.Service{Name: name}
	for _, host := range hosts {
		service.Tags = append(service.Tags, "haproxy.domain="+host)
	}
	return service
}

// TraefikTagged writes tags briefly: r., m. and s. start those of a router, a middleware and a service, and ' is a backtick.
func TraefikTagged(name string, tags ...string) testbed.Service {
	service := testbed.Service{Name: name, Tags: []string{"traefik.enable=true"}}
	long := map[string]string{"r.": "traefik.http.routers.", "m.": "traefik.http.middlewares.", "s.": "traefik.http.services."}
	for _, tag := range tags {
		service.Tags = append(service.Tags, strings.ReplaceAll(cmp.Or(long[tag[:2]], tag[:2])+tag[2:], "'", "`"))
	}
	return service
}
