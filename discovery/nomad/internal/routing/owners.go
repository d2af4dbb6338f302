package routing

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// Rules are the operator's settings that decide who gets a route.
type Rules struct {
	// Domains maps a host, a host with a path, or "*", to a namespace.
	Domains map[string]string
	// Entrypoints are needed for their default hosts. A default host that contains a namespace's name is reserved for that
	// namespace.
	Entrypoints []models.Entrypoint
	// KeepsClosedRoutes is false for a Target without entrypoints, which would serve a closed route.
	KeepsClosedRoutes bool
	// KeepsOut reports whether any of the named policies keeps clients out.
	KeepsOut func(policies []string) bool
}

// owners decides which namespace may use a host.
type owners struct {
	assigned     map[string]string
	defaultOwner func(host string) string
	claimed      map[string]string
}

// assignee returns the namespace to which the operator has assigned a host, or "". An assigned wildcard covers subdomains at
// any depth.
func (o owners) assignee(host string) string {
	if namespace, ok := o.assigned[host]; ok {
		return namespace
	}
	for _, parent, ok := strings.Cut(host, "."); ok; _, parent, ok = strings.Cut(parent, ".") {
		if namespace, ok := o.assigned["*."+parent]; ok {
			return namespace
		}
	}
	return ""
}

// grant returns the longest path that the operator has assigned to a namespace, among the route's path and its parents, and
// that namespace. Both are empty if there is none.
func (o owners) grant(key route.Key) (path, namespace string) {
	for path = strings.TrimSuffix(key.Path, "/"); path != ""; path = path[:max(0, strings.LastIndexByte(path, '/'))] {
		if namespace, ok := o.assigned[key.Host+path]; ok {
			return path, namespace
		}
	}
	return "", ""
}

// take makes a namespace the owner of a route's host, or says why the route is refused. A route under a granted path, or one
// without a host, is allowed without changing any owner.
func (o owners) take(key route.Key, namespace string) (refusal string) {
	host, assignee := key.Host, o.assignee(key.Host)
	path, grantee := o.grant(key)
	switch owner, wildcardOwner, keptFor := o.claimed[host], o.claimed[route.WildcardOf(host)], o.defaultOwner(host); {
	case grantee == namespace, host == plan.AnyHost && assignee == namespace:
		return ""
	case grantee != "":
		return fmt.Sprintf("the operator has assigned %s%s to namespace %s", host, path, grantee)
	case host == plan.AnyHost:
		return fmt.Sprintf(`a route without a host needs the operator's grant: "*": %s under domains`, namespace)
	case assignee != "" && assignee != namespace:
		return fmt.Sprintf("the operator has assigned %s to namespace %s", host, assignee)
	case assignee == "" && keptFor != "" && !strings.EqualFold(keptFor, namespace):
		return fmt.Sprintf("%s is a default host of namespace %s", host, keptFor)
	case owner != "" && owner != namespace:
		return fmt.Sprintf("%s belongs to namespace %s, which claimed it first", host, owner)
	case assignee == "" && keptFor == "" && owner == "" && wildcardOwner != "" && wildcardOwner != namespace:
		return fmt.Sprintf("%s lies under %s, which namespace %s claimed first", host, route.WildcardOf(host), wildcardOwner)
	}
	o.claimed[host] = namespace
	return ""
}

// keeps reports whether a route makes its namespace the owner of the host under the operator's present rules.
func (o owners) keeps(key route.Key, namespace string) bool {
	assignee := cmp.Or(o.assignee(key.Host), o.defaultOwner(key.Host))
	_, grantee := o.grant(key)
	return key.Host != plan.AnyHost && grantee == "" && (assignee == "" || strings.EqualFold(assignee, namespace))
}
