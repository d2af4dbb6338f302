// Package traefik reads Traefik's tags, and works out the routes and settings that mean the same here. It does no I/O.
package traefik

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// Limits on one instance's tags.
const maxTags, maxRouters = 1024, 64

const prefix = "traefik."

// Locate returns the IP address at which to reach a host that a tag names, such as the auth service of a forwardauth.
type Locate func(host string) (netip.Addr, error)

// element names a router, service or middleware.
type element struct {
	tcp  bool
	name string
}

func (e element) compare(other element) int {
	return cmp.Or(cmp.Compare(e.name, other.name), cmp.Compare(e.key(), other.key()))
}

// key returns a name that is unique among the elements of one kind, since an HTTP and a TCP element may have the same name.
func (e element) key() string {
	if e.tcp {
		return e.name + " (TCP)"
	}
	return e.name
}

// String is for messages, so it shortens a long name.
func (e element) String() string {
	if e.tcp {
		return fmt.Sprintf("%.64s (TCP)", e.name)
	}
	return fmt.Sprintf("%.64s", e.name)
}

type elements map[element]map[string]string

func (all elements) sorted() []element { return slices.SortedFunc(maps.Keys(all), element.compare) }

// Config is what one instance's tags say.
type Config struct {
	// Enable is nil if the tag is not given.
	Enable *bool
	canary bool

	routers, services, middlewares elements
	hasUDP                         bool
	// fault is an error in the tags as a whole, for which every router is refused.
	fault error
}

func cutTag(tag string) (key, value string, isTraefiks bool) {
	tag = strings.TrimSpace(tag)
	if len(tag) < len(prefix) || !strings.EqualFold(tag[:len(prefix)], prefix) {
		return "", "", false
	}
	key, value, isTraefiks = strings.Cut(tag[len(prefix):], "=")
	return strings.ToLower(strings.TrimSpace(key)), strings.TrimSpace(value), isTraefiks
}

// Read collects an instance's traefik.* tags. It returns nil if there are none.
func Read(tags []string) (c *Config) {
	count := 0
	for _, tag := range tags {
		key, value, isTraefiks := cutTag(tag)
		if !isTraefiks {
			continue
		}
		if c == nil {
			c = &Config{routers: elements{}, services: elements{}, middlewares: elements{}}
		}
		count++
		if count > maxTags {
			c.fault = fmt.Errorf("it has more than %d traefik.* tags", maxTags)
			break
		}
		c.add(key, value)
	}
	if c != nil && len(c.routers) > maxRouters {
		c.fault = fmt.Errorf("it has more than %d routers", maxRouters)
		for _, extra := range c.routers.sorted()[maxRouters:] {
			delete(c.routers, extra)
		}
	}
	return c
}

func (c *Config) add(key, value string) {
	parts := append(strings.SplitN(key, ".", 4), "", "", "")
	protocol, kind, name, field := parts[0], parts[1], parts[2], parts[3]
	kinds := map[string]elements{"routers": c.routers, "services": c.services, "middlewares": c.middlewares}
	switch {
	case key == "enable":
		// Traefik takes no other spelling, not even 1.
		c.Enable = new(strings.EqualFold(value, "true"))
	case key == "nomad.canary" || key == "consulcatalog.canary":
		c.canary, _ = strconv.ParseBool(strings.ToLower(value))
	case key == "consulcatalog.connect":
		if connects, _ := strconv.ParseBool(strings.ToLower(value)); connects {
			c.fault = cmp.Or(c.fault, errors.New("Consul Connect is not supported")) //nolint:staticcheck // Consul is a name.
		}
	case protocol == "udp":
		c.hasUDP = true
	case protocol != "http" && protocol != "tcp":
		// Traefik ignores these keys too.
	case kinds[kind] == nil || name == "" || field == "":
		c.fault = cmp.Or(c.fault, fmt.Errorf("%.80q is no tag of a router, service or middleware", prefix+key))
	default:
		at := element{protocol == "tcp", name}
		if kinds[kind][at] == nil {
			kinds[kind][at] = map[string]string{}
		}
		kinds[kind][at][field] = value
	}
}

// Disabled reports whether the tags turn Traefik off. c may be nil, here and in AsksForRoutes and Restrictions.
func (c *Config) Disabled() bool { return c != nil && c.Enable != nil && !*c.Enable }

// AsksForRoutes reports whether the tags are meant to give the instance a route.
func (c *Config) AsksForRoutes() bool {
	return c != nil && !c.Disabled() && (c.Enable != nil || len(c.routers)+len(c.services) > 0 || c.hasUDP || c.fault != nil)
}

// Restrictions returns the names of the middlewares and of the entrypoints that the routers use, each sorted and without
// repeats.
func (c *Config) Restrictions() (middlewares, entrypoints []string) {
	if !c.AsksForRoutes() {
		return nil, nil
	}
	for _, router := range c.routers {
		f := newFields(router)
		middlewares = append(middlewares, f.list("middlewares")...)
		for _, name := range f.list("entrypoints") {
			entrypoints = append(entrypoints, strings.ToLower(name))
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(middlewares))), slices.Compact(slices.Sorted(slices.Values(entrypoints)))
}

// AuthHosts returns the hosts of the auth services that the forwardauth middlewares in some tags call.
func AuthHosts(tags []string) (hosts []string) {
	const most = 8
	for _, tag := range tags {
		if key, value, _ := cutTag(tag); strings.HasSuffix(key, ".forwardauth.address") && len(hosts) < most {
			if address, err := url.Parse(value); err == nil {
				hosts = append(hosts, address.Hostname())
			}
		}
	}
	return hosts
}
