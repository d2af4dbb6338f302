package route

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
)

// Access is who may use a route, and what is done to their requests. The zero value lets everyone in.
type Access struct {
	// Policies are names of the operator's policies, sorted.
	Policies []string
	// Middlewares run after the policies, in their order. If a middleware is one of the operator's
	// policies, only its name is used. Its settings are looked up anew, so the operator's changes apply.
	Middlewares []policy.Policy
	Allow       *AllowList
	// Closed, if set, makes the route answer 404, so that its requests reach no other route.
	Closed *Reason
}

// Reason is why a route is closed.
type Reason struct {
	Code problem.Code
	Text string
}

// ClosedBy returns a Reason with the text of err, or nil if err is nil.
func ClosedBy(code problem.Code, err error) *Reason {
	if err == nil {
		return nil
	}
	return &Reason{Code: code, Text: err.Error()}
}

// Tighten combines a and more, so that a request must pass both. Combine Access values only with Tighten.
func (a Access) Tighten(more Access) Access {
	if len(more.Policies) > 0 {
		a.Policies = slices.Compact(slices.Sorted(slices.Values(slices.Concat(a.Policies, more.Policies))))
	}
	if len(a.Middlewares) == 0 {
		a.Middlewares = more.Middlewares
	} else if len(more.Middlewares) > 0 {
		a.Middlewares = slices.Concat(a.Middlewares, more.Middlewares)
	}
	a.Allow = a.Allow.Intersect(more.Allow)
	a.Closed = cmp.Or(a.Closed, more.Closed)
	return a
}

// IsOpen reports whether every request passes untouched.
func (a Access) IsOpen() bool {
	return len(a.Policies)+len(a.Middlewares) == 0 && a.Allow == nil && a.Closed == nil
}

// nobody is the text of an allow-list without a network, as when two lists have no client in common.
const nobody = "none"

// AllowList holds the networks whose clients may use a route. A nil list allows all clients. It is never modified once made.
type AllowList struct {
	networks []netip.Prefix
	text     string
}

// NewAllowList allows just these networks.
func NewAllowList(networks []netip.Prefix) *AllowList {
	words := make([]string, len(networks))
	for i, network := range networks {
		words[i] = network.String()
	}
	slices.Sort(words)
	return ParseAllowList(cmp.Or(strings.Join(slices.Compact(words), ","), nobody))
}

// ParseAllowList is the inverse of String.
func ParseAllowList(text string) *AllowList {
	if text == "" {
		return nil
	}
	list := &AllowList{text: text}
	for word := range strings.SplitSeq(text, ",") {
		if network, err := netip.ParsePrefix(word); err == nil {
			list.networks = append(list.networks, network)
		}
	}
	return list
}

// String gives the list as plan.Route.Allow has it.
func (l *AllowList) String() string {
	if l == nil {
		return ""
	}
	return l.text
}

// Networks gives the allowed networks. l must not be nil.
func (l *AllowList) Networks() []netip.Prefix { return l.networks }

// Intersect returns a list that allows only the clients which both lists allow. Either list may be nil.
func (l *AllowList) Intersect(other *AllowList) *AllowList {
	if l == nil || other == nil || l.text == other.text {
		return cmp.Or(l, other)
	}
	var shared []netip.Prefix
	for _, a := range l.networks {
		for _, b := range other.networks {
			// If two networks overlap, one contains the other. Keep the smaller.
			switch {
			case !a.Overlaps(b):
			case a.Bits() >= b.Bits():
				shared = append(shared, a)
			default:
				shared = append(shared, b)
			}
		}
	}
	return NewAllowList(shared)
}
