package desired

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
)

const (
	defaultCheckInterval = 2 * time.Second
	defaultCheckTimeout  = 2 * time.Second
)

func tcpCheck() plan.Check {
	return plan.Check{Kind: plan.CheckTCP, Interval: defaultCheckInterval, Timeout: defaultCheckTimeout}
}

// Limits on the job checks that HAProxy reproduces. If a check exceeds them, the daemon asks for Nomad's verdict instead.
const (
	maxRequests, maxHeaders = 8, 8
	maxTextSize             = 256
)

// SameTest reports whether two checks send the same requests. It ignores their intervals and timeouts.
func SameTest(a, b plan.Check) bool {
	a.Interval, a.Timeout = b.Interval, b.Timeout
	if a.OwnHost != "" && b.OwnHost != "" {
		a.OwnHost = b.OwnHost
	}
	return a == b
}

// Judgement says how the daemon and HAProxy find out whether an instance is healthy.
type Judgement struct {
	// Check is the health check that HAProxy and the daemon's probe make. It goes to CheckPort, or to the instance's own port
	// if CheckPort is 0.
	Check     plan.Check
	CheckPort uint16
	// FromJob means that Check stands for checks that Nomad makes too.
	FromJob bool
	// AskNomad, if set, says why Check is not enough. The instance must then also pass Nomad's checks, or Consul's if it
	// registers in Consul.
	AskNomad string
}

// judgementOf returns how an instance's health is checked: by the job's own checks, unless tags replace them.
func judgementOf(instance *catalog.Instance, t *options.Tags) (j Judgement) {
	if t.CheckOff {
		return Judgement{Check: plan.Check{Kind: plan.CheckOff}}
	}
	j.Check = tcpCheck()
	var blocks []client.CheckBlock
	if instance.Spec != nil && len(instance.Spec.Checks) > 0 {
		blocks = slices.SortedStableFunc(slices.Values(instance.Spec.Checks), func(a, b client.CheckBlock) int { return cmp.Compare(rank(b), rank(a)) })
	}
	if t.CheckPath != "" && len(blocks) > 0 {
		blocks = blocks[:1]
		blocks[0].Path = t.CheckPath
	}
	if len(blocks) > 0 {
		j = jobJudgement(blocks, instance, t.CheckHost)
	} else if instance.Unmatched {
		j.AskNomad = "interpolation hides which service block is its own"
	}
	byTags := t.CheckPath != "" || t.CheckHost != "" && j.Check.Kind != plan.CheckHTTP
	if byTags && j.Check.Kind != plan.CheckHTTP {
		j.Check = options.WithRequests(j.Check, []options.CheckRequest{{Method: http.MethodGet, Path: cmp.Or(t.CheckPath, "/"), Host: t.CheckHost}})
	}
	if t.CheckPath != "" || t.CheckHost != "" {
		// The tags have changed the check, so Nomad's verdict is about a different check and does not apply.
		j.FromJob, j.AskNomad = false, ""
		if instance.Consul.IsRegistered && len(blocks) > 0 {
			j.AskNomad = "Consul makes the job's own checks"
		}
	}
	// A separate check port seldom speaks the service's protocol, so check it as Nomad does, and ignore the server's Link.
	j.Check.Direct = j.Check.Kind == plan.CheckHTTP && (j.Check.TLS || j.CheckPort != 0)
	j.Check.Interval = cmp.Or(t.CheckInterval, j.Check.Interval)
	return j
}

// rank scores a check by how much it says about readiness for traffic. A higher score says more.
func rank(block client.CheckBlock) int {
	switch {
	case block.Type != "http":
		return 0
	case block.OnUpdate != "ignore":
		return 1
	}
	return 2
}

func checkTime(given, fallback time.Duration) time.Duration {
	return min(max(cmp.Or(given, fallback), options.MinCheckInterval), time.Hour).Truncate(time.Millisecond)
}

// jobJudgement combines a job's checks into one HAProxy check. Only checks with the same port and protocol can be combined. If
// HAProxy can't reproduce some check, AskNomad says why.
func jobJudgement(blocks []client.CheckBlock, instance *catalog.Instance, hostOverride string) Judgement {
	j := Judgement{Check: tcpCheck(), FromJob: true}
	var requests []options.CheckRequest
	taken := 0
	for _, block := range blocks {
		port, err := checkPort(block, instance)
		request, secure := options.CheckRequest{}, block.Type == "http" && block.Protocol == "https"
		switch {
		case err != nil:
		case block.Type != "http" && block.Type != "tcp" || strings.Contains(block.Protocol, "${"):
			err = errors.New("a check's type or protocol is not plain")
		case taken > 0 && (port != j.CheckPort || block.Type == "http" && secure != j.Check.TLS):
			err = errors.New("its checks go to different ports or protocols")
		case len(requests) == maxRequests:
			err = fmt.Errorf("it has more than %d checks", maxRequests)
		case block.Type == "http":
			request, err = checkRequest(block, hostOverride)
		}
		if err != nil {
			j.AskNomad = cmp.Or(j.AskNomad, err.Error())
			continue
		}
		interval, timeout := checkTime(block.Interval, defaultCheckInterval), checkTime(block.Timeout, defaultCheckTimeout)
		taken++
		if taken == 1 {
			j.CheckPort, j.Check.TLS, j.Check.Interval, j.Check.Timeout = port, secure, interval, timeout
		}
		j.Check.Interval, j.Check.Timeout = min(j.Check.Interval, interval), max(j.Check.Timeout, timeout)
		if block.Type == "http" {
			requests = append(requests, request)
		}
		if block.SuccessBeforePassing > 1 {
			j.AskNomad = cmp.Or(j.AskNomad, "a check must pass several times")
		}
		if secure && !block.TLSSkipVerify {
			j.AskNomad = cmp.Or(j.AskNomad, "a check verifies a certificate")
		}
	}
	if len(requests) == 0 {
		return j
	}
	j.Check = options.WithRequests(j.Check, requests)
	if slices.ContainsFunc(requests, func(r options.CheckRequest) bool { return r.Host == "" }) {
		j.Check.OwnHost = plan.OnlyIPv4
		if !instance.IP.Is4() {
			j.Check.OwnHost = plan.AnyAddress
		}
	}
	return j
}

var (
	headerName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`)
	// withheldHeader matches the headers that are never written into an HAProxy check. Some may hold secrets, and anyone may
	// read HAProxy's configuration. The others frame the request, and HAProxy sets them itself.
	withheldHeader = regexp.MustCompile(`(?i)auth|cookie|token|secret|key|pass|^(content-length|transfer-encoding|connection)$`)
	printable      = regexp.MustCompile(`^[ -~]*$`)
)

func isPlainText(text string) bool {
	return len(text) <= maxTextSize && printable.MatchString(text) && !strings.Contains(text, "${")
}

func checkRequest(block client.CheckBlock, hostOverride string) (r options.CheckRequest, err error) {
	r = options.CheckRequest{Method: strings.ToUpper(cmp.Or(block.Method, http.MethodGet)), Host: hostOverride, Body: block.Body}
	if !slices.Contains([]string{"GET", "HEAD", "OPTIONS", "POST", "PUT"}, r.Method) {
		return r, fmt.Errorf("a check uses the method %.20q", block.Method)
	}
	if r.Path, err = options.ParseCheckPath("/" + strings.TrimPrefix(block.Path, "/")); err != nil {
		return r, fmt.Errorf("the check's path %.80q is not plain text", block.Path)
	}
	if plain, _, _ := strings.Cut(r.Path, "?"); strings.Contains(plain+"/", "/./") || strings.Contains(plain+"/", "/../") {
		return r, fmt.Errorf("Nomad resolves the dots in the check's path %.80q", block.Path) //nolint:staticcheck // Nomad is a name.
	}
	if !isPlainText(block.Body) {
		return r, errors.New("a check's body is long, or not plain text")
	}
	for _, name := range slices.Sorted(maps.Keys(block.Header)) {
		for _, value := range block.Header[name] {
			switch {
			case strings.EqualFold(name, "host"):
				if r.Host, err = options.ParseCheckHost(cmp.Or(hostOverride, value)); err != nil {
					return r, fmt.Errorf("the check's host %.80q is not a plain host name", value)
				}
			case !headerName.MatchString(name) || withheldHeader.MatchString(name) || !isPlainText(value) || value == "" || len(r.Header) == maxHeaders:
				return r, fmt.Errorf("the check's header %.40q may be a secret, or is not plain text", name)
			default:
				r.Header = append(r.Header, [2]string{name, value})
			}
		}
	}
	return r, nil
}

func isInner(addressMode string) bool { return addressMode == "alloc" || addressMode == "driver" }

// checkPort returns the port, at the instance's address, that reaches the same listener as Nomad's check. 0 means the
// service's own port.
func checkPort(block client.CheckBlock, instance *catalog.Instance) (uint16, error) {
	spec := instance.Spec
	label := cmp.Or(block.PortLabel, spec.PortLabel)
	innerService, innerCheck := isInner(spec.AddressMode), isInner(block.AddressMode)
	if label == spec.PortLabel && (innerService || !innerCheck) {
		return 0, nil
	}
	var ports []client.Port
	if instance.Allocation != nil {
		ports = instance.Allocation.AllocatedResources.Shared.Ports
	}
	number, notNumeric := strconv.Atoi(label)
	at := slices.IndexFunc(ports, func(p client.Port) bool { return p.Label == label || innerCheck && notNumeric == nil && p.To == number })
	switch {
	case at >= 0 && innerService:
		number = cmp.Or(max(ports[at].To, 0), ports[at].Value)
	case at >= 0:
		if ip, err := netip.ParseAddr(ports[at].HostIP); err == nil && ip.Unmap() != instance.IP && spec.Address == "" {
			// The proxy may have no way into that network.
			return 0, errors.New("a check goes to another address than the service")
		}
		number = ports[at].Value
	case innerCheck && !innerService:
		return 0, errors.New("a check goes to a port inside the allocation's network")
	}
	switch {
	case number < 1 || number > 65535:
		return 0, fmt.Errorf("the check's port %.40q is not a port of the allocation", label)
	case number == instance.Port:
		return 0, nil
	}
	return uint16(number), nil
}
