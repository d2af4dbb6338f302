package rules

import (
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

const (
	// Prefix starts the name of each of our variables.
	Prefix = "nomad_"
	// MaxPerTest is how many patterns one test may have, since a line can hold only 64 words.
	MaxPerTest = 32

	// Scheme is the expression for the scheme that the client used. It can be
	// trusted only after an entrypoint's rules have set X-Forwarded-Proto.
	Scheme = "req.fhdr(x-forwarded-proto)"
	// HostName is the Host header without its port.
	HostName = "req.fhdr(host),regsub(:[0-9]*$,)"
	// HasParentSegment holds for a path with a ".." segment. A server may resolve that, and so leave the route.
	HasParentSegment = `{ path -m reg -i '` + convention.ParentSegment + `' }`
)

// Variable gives a variable's full name, as a converter takes it.
func Variable(name string) string { return "txn." + Prefix + name }

// Value is the expression that reads a variable.
func Value(name string) string { return "var(" + Variable(name) + ")" }

// Format puts an expression's value into a log format.
func Format(expression string) string { return "%[" + expression + "]" }

// Test returns a condition on an expression's value. match is an HAProxy match method and its patterns, as in "beg /api".
func Test(expression, match string) string { return " { " + expression + " -m " + match + " }" }

// Is returns a condition on a variable's value. match is as in Test.
func Is(name, match string) string { return Test(Value(name), match) }

// Has holds if a variable is set.
func Has(name string) string { return Is(name, "found") }

// Equals holds if an expression and a variable both have a value, and it is the same.
func Equals(expression, name string) string {
	return Test(expression+",strcmp("+Variable(name)+")", "int 0")
}

// Not negates a single test.
func Not(test string) string { return " !" + strings.TrimSpace(test) }

// Text is an expression whose value is just this text, whatever characters it holds.
func Text(plain string) string {
	return "str(" + strings.ReplaceAll(url.QueryEscape(plain), "+", "%20") + "),url_dec"
}

// SourceIn returns conditions that test whether the client's address is in one of the networks. The address is in a network if
// any of the conditions holds.
func SourceIn(networks []netip.Prefix) (conditions []string) {
	// When HAProxy compares an IPv6 address in these two ranges with an IPv4 network, it uses the IPv4 address that is
	// embedded in it. Such a client is not that IPv4 host, so it must not match.
	const notEmbedded = " !{ src 2002::/16 ::/96 }"
	var v4, v6 []string
	for _, network := range networks {
		if network.Addr().Is4() {
			v4 = append(v4, network.String())
		} else {
			v6 = append(v6, network.String())
		}
	}
	for some := range slices.Chunk(v4, MaxPerTest) {
		conditions = append(conditions, " { src "+strings.Join(some, " ")+" }"+notEmbedded)
	}
	for some := range slices.Chunk(v6, MaxPerTest) {
		conditions = append(conditions, " { src "+strings.Join(some, " ")+" }")
	}
	return conditions
}
