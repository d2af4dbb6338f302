// Package convention holds the names and values that the planning packages and
// the Targets must agree on.
package convention

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

const (
	// BackendPrefix starts the name of every service's backend.
	BackendPrefix = "nomad-backend-"
	// DefaultCheckHost is the Host header of a check that names none.
	DefaultCheckHost = "localhost"
	// CheckAgent is the User-Agent of a check.
	CheckAgent = "haproxy-nomad"
	// MaxSlots bounds one backend.
	MaxSlots = 10000
	// RelayBackend leads from an old worker to the newest one.
	RelayBackend = "nomad-relay"
	// RelayFrontend is the other end of RelayBackend.
	RelayFrontend = "nomad-relay-in"
	// SharedPortSuffix follows the name of an HTTPS frontend that shares its port, to name the TCP frontend that takes the
	// port. No entrypoint's name has a dot.
	SharedPortSuffix = ".sni"
	// ToHTTPSSuffix likewise names the backend that leads from that TCP frontend to the HTTPS frontend.
	ToHTTPSSuffix = ".https"
	// SoleRoutePath is the path of the extra map entry that a TCP entrypoint has while it has only one route. The frontend
	// finds that entry without waiting for a TLS server name.
	SoleRoutePath = "/sole"
	// LastWorkerVariable is set in a worker that is stopped without a successor.
	LastWorkerVariable = "proc.nomad_last"
	// DrainingVariable is 1 while an entrypoint's health_path is to fail.
	DrainingVariable = "proc.nomad_draining"
	// ParentSegment matches a ".." segment of a path in any spelling, if letter case is ignored.
	ParentSegment = `(` + pathSeparator + `)(\.|%(25)*2e){2}($|[;\x23]|%(25)*(00|3b|3f|23)|` + pathSeparator + `)`
	// pathSeparator is a slash or a backslash, plain or encoded any number of times.
	pathSeparator = `/|\\|%(25)*(2f|5c)`
	// KeptEscapes matches the start of the hex digits of the %-escapes that are left as they are when a path is decoded. A
	// route's path can hold those characters, such as a space, only in escaped form.
	KeptEscapes = "[89a-f]|2[0-9a]|3[acde]|5[bde]|60|7[bcd]"
	// LoginsMap is the in-memory map in which a worker remembers logins.
	// Before 3.0, HAProxy needs a file for each map, so /dev/null is used. Each spelling of that path is a separate map.
	LoginsMap = "/dev/./null"
	// AuthResultsMap is the in-memory map that records how a worker's auth services have answered.
	AuthResultsMap = "/dev/././null"
	// MirroredPrefix starts the names of our files in a Data Plane API's certificate storage. The prefix makes them sort last,
	// so none becomes the default certificate of an operator's bind that loads the whole folder.
	MirroredPrefix = "zz-nomad-"
	// MaxOldWorkers is a line for the global section. It bounds the number of old workers that reloads leave behind.
	MaxOldWorkers = "mworker-max-reloads 16"
	// MaxOldWorkerAge bounds how long an old worker lives.
	MaxOldWorkerAge = "hard-stop-after 1h"
	// LargeBuffers raises the limit on the size of a request's or reply's headers. Single sign-on brings cookies of 20 KB.
	LargeBuffers = "tune.bufsize 49152"
	// RoomForHeaders keeps a part of each buffer free for the headers that we add, such as tokens of 4 KB each.
	RoomForHeaders = "tune.maxrewrite 16384"
	// ManyHeaders replaces HAProxy's limit of 101 headers.
	ManyHeaders = "tune.http.maxhdr 512"
	// WideUploadWindow lets an HTTP/2 client send a megabyte in each round trip. HAProxy 3.1 widens the window by itself.
	WideUploadWindow = "tune.h2.initial-window-size 1048576"
	// QuickReloads keeps HAProxy from reading the system's CAs, three times in each reload, for an HTTP client of its own that we don't use.
	QuickReloads = "httpclient.ssl.verify none"
)

// FreeAddress is the address on the server line of a free slot. It is loopback's broadcast address, to which no TCP
// connection can be made. So a free slot takes no request, even if a command that crosses a reload enables it.
func FreeAddress() netip.AddrPort { return netip.MustParseAddrPort("127.255.255.255:1") }

// IsFreeAddress reports whether an address marks a free slot. It accepts FreeAddress, and also 127.0.0.1:80, which marks free
// slots in files from earlier releases.
func IsFreeAddress(address netip.AddrPort) bool {
	return address == FreeAddress() || address == netip.MustParseAddrPort("127.0.0.1:80")
}

// StoredAddress is the address on a slot's server line.
func StoredAddress(slot plan.Slot) netip.AddrPort {
	if slot.State == plan.Free {
		return FreeAddress()
	}
	return slot.Address
}

var safePath = regexp.MustCompile(`^[A-Za-z0-9_./+@~-]+$`)

// CheckPath refuses a file path that could not stand unquoted in a config line.
func CheckPath(path string) error {
	if !safePath.MatchString(path) {
		return fmt.Errorf("path %q goes into HAProxy's configuration, so it may hold only letters, digits and _./+@~-", path)
	}
	return nil
}

var safeWord = regexp.MustCompile(`^[A-Za-z0-9_.:/?&=%+,@~\[\]*-]*$`)

// IsSafeWord reports whether a text has only the characters that are allowed in a plan's values. Such a text has no space,
// quote, backslash, "#" or "$", so it can stand unquoted in a config line.
func IsSafeWord(text string) bool { return safeWord.MatchString(text) }

// SlotIndex is the inverse of plan.SlotName.
func SlotIndex(name string) (index int, ok bool) {
	digits, ok := strings.CutPrefix(name, "SRV_")
	number, err := strconv.ParseUint(digits, 10, 16)
	return int(number) - 1, ok && err == nil && len(digits) == 5 && number >= 1 && number <= MaxSlots
}

// WithoutSecrets removes the variables that a child process must not inherit: our own settings, Nomad's credentials and
// systemd's notification socket.
func WithoutSecrets(environment []string) []string {
	return slices.DeleteFunc(environment, func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return strings.HasPrefix(name, "HAPROXY_NOMAD") || slices.Contains([]string{"NOMAD_TOKEN", "NOMAD_HTTP_AUTH", "NOTIFY_SOCKET"}, name)
	})
}

// WithoutDNSSecrets drops the credentials of the DNS providers, which only the daemon and a DNS hook need.
func WithoutDNSSecrets(environment []string) []string {
	return slices.DeleteFunc(environment, func(variable string) bool {
		return slices.ContainsFunc([]string{"CF_", "CLOUDFLARE_", "RFC2136_", "AWS_"}, func(prefix string) bool { return strings.HasPrefix(variable, prefix) })
	})
}

// ErrNeedsReload means that a certificate does not fit in a command to HAProxy.
var ErrNeedsReload = errors.New("it is larger than HAProxy's tune.bufsize, so it is served only after the next reload")

// Digest is a short name for a text: 20 hex digits.
func Digest(text string) string { return fmt.Sprintf("%.10x", sha256.Sum256([]byte(text))) }
