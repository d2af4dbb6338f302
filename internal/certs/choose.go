package certs

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/crtlist"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// This file is the one place that decides which certificate a host gets. It does no I/O.
//
// Left to itself, HAProxy takes the first matching certificate that it loaded, whatever its dates, and prefers an ECDSA
// wildcard to a host's own RSA certificate. So the crt-list that we write names, for each certificate, just the hosts that we
// chose it for.

// candidate is a certificate that may be served.
type candidate struct {
	*certificate
	// file is the name of our copy.
	file string
	// names are the hosts and wildcards that it may be served for.
	names []string
}

// choice holds the candidates of each name, in the order of the operator's files.
type choice struct {
	byName map[string][]candidate
	now    time.Time
}

func newChoice(candidates []candidate, now time.Time) choice {
	c := choice{byName: map[string][]candidate{}, now: now}
	for _, one := range candidates {
		for _, name := range one.names {
			c.byName[name] = append(c.byName[name], one)
		}
	}
	return c
}

// of returns the certificates that a host is served with: at most one for each type of key, with the preferred type first. A
// valid certificate beats an invalid one, then an exact name beats a wildcard, and then the latest expiry wins.
func (c choice) of(host string) []candidate {
	exact, wildcard := c.byName[host], c.byName[route.WildcardOf(host)]
	for _, group := range [][]candidate{c.valid(exact), c.valid(wildcard), exact, wildcard} {
		if len(group) == 0 {
			continue
		}
		sorted := slices.SortedStableFunc(slices.Values(group), func(a, b candidate) int {
			return cmp.Or(cmp.Compare(a.keyType(), b.keyType()), b.leaf.NotAfter.Compare(a.leaf.NotAfter))
		})
		return slices.CompactFunc(sorted, func(a, b candidate) bool { return a.keyType() == b.keyType() })
	}
	return nil
}

func (c choice) valid(group []candidate) []candidate {
	return slices.DeleteFunc(slices.Clone(group), func(one candidate) bool { return !one.isValid(c.now) })
}

// ClientCAs holds, by host, the CAs whose client certificates the handshake asks for, as PEM. A host without an entry uses its
// wildcard's entry, or else the entry of plan.AnyHost. An empty value means that no client certificate is asked for.
type ClientCAs map[string]string

func (c ClientCAs) of(host string) string {
	for _, name := range []string{host, route.WildcardOf(host), plan.AnyHost} {
		if pem, isListed := c[name]; isListed {
			return pem
		}
	}
	return ""
}

// handshake is what a client gets when it asks for some name: the server's certificates, and the CAs for a client certificate.
type handshake struct {
	certificates []candidate
	clientCAs    string
}

func (h handshake) equal(other handshake) bool {
	return h.clientCAs == other.clientCAs && slices.EqualFunc(h.certificates, other.certificates, func(a, b candidate) bool { return a.file == b.file })
}

// arrangement is the crt-list and the files that HAProxy needs in order to serve each name with its chosen certificates.
type arrangement struct {
	// lines name their files without a folder.
	lines []crtlist.Line
	// certificates and clientCAs are by file.
	certificates map[string]*certificate
	clientCAs    map[string]string
	// chosen holds the chosen certificates for each name that any candidate has.
	chosen map[string][]candidate
}

// arrange makes the choice for every name. standIn is the default certificate if the operator has no file.
func arrange(candidates []candidate, clientCAs ClientCAs, standIn *certificate, now time.Time) arrangement {
	choice := newChoice(candidates, now)
	a := arrangement{certificates: map[string]*certificate{}, clientCAs: map[string]string{}, chosen: map[string][]candidate{}}
	for name := range choice.byName {
		a.chosen[name] = choice.of(name)
		for _, one := range a.chosen[name] {
			a.certificates[one.file] = one.certificate
		}
	}
	fallback := candidate{certificate: standIn, file: defaultName}
	if at := slices.IndexFunc(candidates, a.mayBeDefault); at >= 0 {
		fallback.certificate = candidates[at].certificate
	}
	a.certificates[defaultName] = fallback.certificate
	// The line needs some name as a filter. Without one, HAProxy would use it for every name in the certificate.
	a.lines = []crtlist.Line{{Certificate: defaultName, Names: []string{standInHost}}}

	handshakes := map[string]handshake{}
	for _, name := range slices.Concat(slices.Collect(maps.Keys(a.chosen)), slices.Collect(maps.Keys(clientCAs))) {
		h := handshake{choice.of(name), clientCAs.of(name)}
		if h.certificates == nil {
			h.certificates = []candidate{fallback}
		}
		handshakes[name] = h
	}
	delete(handshakes, plan.AnyHost)
	a.addLines(handshakes, handshake{certificates: []candidate{fallback}})
	return a
}

// mayBeDefault reports whether a candidate may be the default certificate. It must be one of the operator's files, and either
// have no names or have been chosen for at least one.
func (a *arrangement) mayBeDefault(one candidate) bool {
	return isFileCopy(one.file) && (len(one.names) == 0 || a.certificates[one.file] != nil)
}

// HAProxy takes at most 2,048 words and 64 KB in a line, and a line that is added at run time must fit in a command.
const namesPerLine, maxExceptions, maxExceptionBytes = 50, 2000, 60_000

// addLines adds crt-list lines for the names that need them: those whose handshake differs from what they would get through
// their wildcard, or else by default.
func (a *arrangement) addLines(handshakes map[string]handshake, byDefault handshake) {
	type group struct{ file, clientCAs, wildcard string }
	var groups []group
	names := map[group][]string{}
	// listed holds, by wildcard, the hosts under it that have lines of their own.
	listed := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(handshakes)) {
		h, wildcard := handshakes[name], route.WildcardOf(name)
		otherwise, isUnderWildcard := handshakes[wildcard]
		if !isUnderWildcard || name == wildcard {
			otherwise = byDefault
		}
		if h.equal(otherwise) {
			continue
		}
		g := group{clientCAs: a.addClientCAs(h.clientCAs)}
		if name == wildcard {
			g.wildcard = wildcard
		} else {
			listed[wildcard] = append(listed[wildcard], name)
		}
		for _, one := range h.certificates {
			g.file = one.file
			if names[g] == nil {
				groups = append(groups, g)
			}
			names[g] = append(names[g], name)
		}
	}
	for _, g := range groups {
		except := exceptions(a.certificates[g.file], listed[g.wildcard], handshakes)
		for some := range slices.Chunk(names[g], namesPerLine) {
			a.lines = append(a.lines, crtlist.Line{Certificate: g.file, ClientCAs: g.clientCAs, Names: some, Except: except})
		}
	}
}

// exceptions returns the hosts to exclude from a wildcard's line. HAProxy would prefer the wildcard's certificate to their own,
// because of its type of key.
func exceptions(wildcard *certificate, hosts []string, handshakes map[string]handshake) (except []string) {
	size := 0
	for _, host := range hosts {
		if wildcard.keyType() < handshakes[host].certificates[0].keyType() && len(except) < maxExceptions && size < maxExceptionBytes {
			except = append(except, host)
			size += len(" !" + host)
		}
	}
	return except
}

// addClientCAs adds a file with some CAs, and returns its name. The name is a digest of the content, so that no such file ever
// changes.
func (a *arrangement) addClientCAs(pem string) (file string) {
	if pem == "" {
		return ""
	}
	file = convention.Digest(pem) + ".pem"
	a.clientCAs[file] = pem
	return file
}

// asFolder returns the certificate that each name gets from an HAProxy which loads the whole folder. Such an HAProxy has no
// crt-list, and so chooses by itself.
func (a *arrangement) asFolder() map[string][]candidate {
	byName := map[string][]candidate{}
	for _, file := range slices.Sorted(maps.Keys(a.certificates)) {
		for _, name := range a.certificates[file].hosts() {
			byName[name] = append(byName[name], candidate{certificate: a.certificates[file], file: file})
		}
	}
	got := map[string][]candidate{}
	for name := range a.chosen {
		matching := slices.Concat(byName[name], byName[route.WildcardOf(name)])
		if len(matching) > 0 {
			got[name] = []candidate{slices.MinFunc(matching, func(a, b candidate) int { return cmp.Compare(a.keyType(), b.keyType()) })}
		}
	}
	return got
}
