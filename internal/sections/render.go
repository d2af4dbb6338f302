// Package sections is the stored form of a plan: the text of our config
// sections, the record that marks each as ours, and the routes map.
package sections

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// How HAProxy's checks behave around the job's own interval.
const (
	// Rise is 1 because Nomad, too, believes a single passing check.
	Rise = 1
	Fall = 3
	// FastInterval confirms a first failure without waiting whole intervals.
	FastInterval = time.Second
	// DownInterval lets an instance in soon after it starts to pass.
	DownInterval = 500 * time.Millisecond
	// Retries is how often a failed connect is tried again, each time elsewhere.
	Retries = 3
	// DefaultCheckHost is the Host header of a check that names none.
	DefaultCheckHost = "localhost"
)

// NoSNI is an expression with no value. From 3.3 on, HAProxy sends the Host as
// SNI unless told otherwise, and then refuses a certificate for any other name.
// The keywords that turn this off are unknown to earlier versions.
const NoSNI = "var(txn.nomad_unset)"

// CheckNeedsNoSNI tells whether an HTTP check needs a connect rule to the same end.
func CheckNeedsNoSNI(b *plan.Backend) bool {
	return !b.Settings.Check.Direct && slices.ContainsFunc(b.Slots, func(slot plan.Slot) bool { return slot.Link.CAFile != "" })
}

// The pieces of the routing rules. A frontend looks up the route and works out
// the stripped path; the backend applies it, so that the operator's own
// use_backend rules still see the path as it came.
const (
	PathVar     = "nomad_path"
	RouteVar    = "nomad_route"
	StrippedVar = "nomad_stripped"

	HasRoute    = "{ var(txn.nomad_route) -m found }"
	HasBackend  = "{ var(txn.nomad_route) -m beg " + BackendPrefix + " }"
	WantsStrip  = "{ var(txn.nomad_route) -m sub : }"
	HasStripped = "{ var(txn.nomad_stripped) -m found }"

	// StripExpr turns "backend:/api" and "/api/x" into "/x".
	StripExpr     = `var(txn.nomad_route),concat(:,txn.nomad_path),regsub(\"^[^:]*:([^:]*):\\1/?\",/)`
	StrippedPath  = "%[var(txn.nomad_stripped)]"
	RoutedBackend = "%[var(txn.nomad_route),field(1,:)]"

	hostExpr = "req.hdr(host),field(1,:/),lower,rtrim(.)"
)

// BackendPrefix starts the name of every backend of ours.
const BackendPrefix = "nomad-backend-"

// ExactLookup is the expression that finds the route of a request's own host.
func ExactLookup(routesMap string) string {
	return hostExpr + ",concat(,txn.nomad_path,/),map_beg(" + routesMap + ")"
}

// WildcardLookup is the expression that finds the route of a wildcard host.
func WildcardLookup(routesMap string) string {
	return hostExpr + ",regsub(^[^.]+,*),concat(,txn.nomad_path,/),map_beg(" + routesMap + ")"
}

// RoutingRules are the lines that make a frontend route by the map.
func RoutingRules(routesMap string) []string {
	return []string{
		"http-request set-var(txn." + PathVar + ") path",
		"http-request set-var(txn." + RouteVar + ") " + ExactLookup(routesMap),
		"http-request set-var(txn." + RouteVar + ") " + WildcardLookup(routesMap) + " unless " + HasRoute,
		"http-request set-var(txn." + StrippedVar + ") " + StripExpr + " if " + WantsStrip,
		"use_backend " + RoutedBackend + " if " + HasBackend,
	}
}

var safePath = regexp.MustCompile(`^[A-Za-z0-9_./+@~-]+$`)

// CheckPath refuses a file path that could not stand unquoted in a config line.
func CheckPath(path string) error {
	if !safePath.MatchString(path) {
		return fmt.Errorf("path %q goes into HAProxy's configuration, so it may hold only letters, digits and _./+@~-", path)
	}
	return nil
}

// Millis formats a duration for a config line.
func Millis(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) + "ms" }

// StoredAddress is the address on a slot's server line.
func StoredAddress(slot plan.Slot) netip.AddrPort {
	if slot.State == plan.Free {
		return freeAddress()
	}
	return slot.Address
}

func freeAddress() netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), 80)
}

type sectionText struct{ strings.Builder }

// line adds a directive made of the non-empty words.
func (s *sectionText) line(words ...string) {
	s.WriteByte(' ')
	for _, word := range words {
		if word != "" {
			s.WriteByte(' ')
			s.WriteString(word)
		}
	}
	s.WriteByte('\n')
}

func (s *sectionText) lineIf(condition bool, words ...string) {
	if condition {
		s.line(words...)
	}
}

func when(condition bool, words string) string {
	if condition {
		return words
	}
	return ""
}

// Frontend gives the text of a frontend section.
func Frontend(f plan.Frontend) string {
	var s sectionText
	s.WriteString("frontend " + f.Name + "\n")
	s.line("description", FrontendRecord(f))
	s.line("bind", f.Bind, when(f.CertDir != "", "ssl crt "+f.CertDir+" alpn h2,http/1.1"))
	if f.Backend != "" {
		s.line("mode tcp")
		s.line("default_backend", f.Backend)
		return s.String()
	}
	s.line("mode http")
	s.line("option forwardfor")
	// Without it, a reload closes idle connections under a client's next request.
	s.line("option idle-close-on-response")
	s.line("http-request set-header X-Forwarded-Proto", "http"+when(f.CertDir != "", "s"))
	rules := RoutingRules(f.RoutesMap)
	last := len(rules) - 1
	for _, rule := range rules[:last] {
		s.line(rule)
	}
	s.line("http-request return status 404 default-errorfiles unless", HasBackend)
	s.line(rules[last])
	return s.String()
}

// Backend gives the text of a backend section. The lines are in client-native's
// order, so that `plan` shows what the file will hold.
func Backend(b *plan.Backend) string {
	var s sectionText
	settings, check := b.Settings, b.Settings.Check
	s.WriteString("backend " + b.Name + when(settings.Defaults != "", " from "+settings.Defaults) + "\n")
	s.line("description", BackendRecord(b))
	s.lineIf(settings.ForceMode, "mode", string(settings.Mode))
	// The default, map-based, reshuffles all clients on each change and refuses weights.
	s.lineIf(settings.Balance.Hashes(), "hash-type consistent")
	s.lineIf(settings.Balance != "", "balance", string(settings.Balance))
	s.line("option redispatch 1")

	// Said aloud, or an "option httpchk" in the defaults section would apply.
	s.lineIf(check.Kind == plan.CheckTCP, "option tcp-check")
	if check.Kind == plan.CheckHTTP {
		s.line("option httpchk")
		s.lineIf(check.Direct, "http-check connect", when(check.TLS, "ssl"))
		s.lineIf(CheckNeedsNoSNI(b), "http-check connect default")
		s.line("http-check send meth", check.Method, "uri", check.Path, "ver HTTP/1.1 hdr host", cmp.Or(check.Host, DefaultCheckHost))
	}
	s.lineIf(check.Kind != plan.CheckOff, "timeout check", Millis(check.Timeout))
	s.lineIf(settings.TunnelTimeout > 0, "timeout tunnel", Millis(settings.TunnelTimeout))
	s.lineIf(settings.ServerTimeout > 0, "timeout server", Millis(settings.ServerTimeout))
	s.lineIf(check.Kind != plan.CheckOff, "default-server inter", Millis(check.Interval),
		"fastinter", Millis(min(check.Interval, FastInterval)), "downinter", Millis(min(check.Interval, DownInterval)),
		"rise", strconv.Itoa(Rise), "fall", strconv.Itoa(Fall))
	s.lineIf(settings.MaxConn > 0, "default-server maxconn", strconv.Itoa(settings.MaxConn))

	s.lineIf(settings.Mode == plan.ModeHTTP, "http-request set-path", StrippedPath, "if", HasStripped)
	// A dynamic cookie derives from the address, so slots and replicas don't matter.
	s.lineIf(settings.Cookie != "", "cookie", settings.Cookie, "dynamic httponly indirect nocache insert")
	s.lineIf(settings.Cookie != "", "dynamic-cookie-key", b.Name)
	for i, slot := range b.Slots {
		s.server(i, slot, check)
	}
	s.line("retries", strconv.Itoa(Retries))
	return s.String()
}

func (s *sectionText) server(index int, slot plan.Slot, check plan.Check) {
	link := slot.Link
	s.line("server", plan.SlotName(index), StoredAddress(slot).String(),
		when(check.Kind != plan.CheckOff, "check"),
		when(slot.State != plan.Serving, "disabled"),
		"weight", strconv.Itoa(slot.Weight),
		when(slot.CheckPort != 0, "port "+strconv.Itoa(int(slot.CheckPort))),
		when(link.Backup, "backup"),
		when(link.TLS, "ssl"),
		when(link.CAFile != "", "verify required ca-file "+link.CAFile+" sni "+NoSNI),
		when(link.CAFile == "" && (link.TLS || check.TLS), "verify none"),
		// Over TLS, ALPN alone chooses HTTP/2: with "proto h2", 2.6 times out every HTTP check.
		when(link.H2 && !link.TLS, "proto h2"),
		when(link.H2 && link.TLS, "alpn h2"),
		when(link.H2 && link.TLS && !check.Direct, "check-alpn h2"),
		when(link.ProxyProtocol == 1, "send-proxy"),
		when(link.ProxyProtocol == 2, "send-proxy-v2"))
}

// ID names a section.
type ID struct{ Kind, Name string }

// Compare puts frontends before backends, each by name.
func (id ID) Compare(other ID) int {
	return cmp.Or(cmp.Compare(other.Kind, id.Kind), cmp.Compare(id.Name, other.Name))
}

// Texts gives the text of every section of a config.
func Texts(config plan.Config) map[ID]string {
	texts := make(map[ID]string, len(config.Frontends)+len(config.Backends))
	for _, frontend := range config.Frontends {
		texts[ID{"frontend", frontend.Name}] = Frontend(frontend)
	}
	for _, backend := range config.Backends {
		texts[ID{"backend", backend.Name}] = Backend(backend)
	}
	return texts
}
