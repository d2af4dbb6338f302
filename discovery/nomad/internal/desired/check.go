package desired

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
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

// SameTest reports whether two checks ask the same, however often.
func SameTest(a, b plan.Check) bool {
	a.Interval, a.Timeout = b.Interval, b.Timeout
	return a == b
}

// checkOf gives an instance's check: the job's own, overridden by tags. A job's
// check that cannot be used gives a TCP check and a warning.
func checkOf(instance *catalog.Instance, t *options.Tags) (check plan.Check, port uint16, warning string) {
	if t.CheckOff {
		return plan.Check{Kind: plan.CheckOff}, 0, ""
	}
	check = tcpCheck()
	if instance.Spec != nil && len(instance.Spec.Checks) > 0 {
		block := slices.MaxFunc(instance.Spec.Checks, func(a, b client.CheckBlock) int { return cmp.Compare(rank(a), rank(b)) })
		block.Path = cmp.Or(t.CheckPath, block.Path)
		var err error
		if check, port, err = jobCheck(block, instance, t.CheckHost); err != nil {
			check, port = tcpCheck(), 0
			warning = "the job's check is not used: " + err.Error()
		}
	}
	if t.CheckPath != "" || t.CheckHost != "" {
		check.Kind, check.Method = plan.CheckHTTP, cmp.Or(check.Method, http.MethodGet)
		check.Path, check.Host = cmp.Or(t.CheckPath, check.Path, "/"), cmp.Or(t.CheckHost, check.Host)
	}
	// Another port seldom speaks the service's protocol, so ask it as Nomad does.
	check.Direct = check.Kind == plan.CheckHTTP && (check.TLS || port != 0)
	check.Interval = cmp.Or(t.CheckInterval, check.Interval)
	return check, port, warning
}

// rank prefers the check that says most about readiness for traffic.
func rank(block client.CheckBlock) int {
	switch {
	case block.Type != "http":
		return 0
	case block.OnUpdate != "ignore":
		return 1
	}
	return 2
}

func jobCheck(block client.CheckBlock, instance *catalog.Instance, hostOverride string) (plan.Check, uint16, error) {
	check := tcpCheck()
	check.Interval = min(max(cmp.Or(block.Interval, check.Interval), options.MinCheckInterval), time.Hour).Truncate(time.Millisecond)
	check.Timeout = min(max(cmp.Or(block.Timeout, check.Timeout), options.MinCheckInterval), time.Hour).Truncate(time.Millisecond)
	port, err := checkPort(block.PortLabel, instance)
	if err != nil || block.Type != "http" {
		return check, port, err
	}
	check.Kind, check.TLS = plan.CheckHTTP, block.Protocol == "https"
	if block.Body != "" {
		return check, port, errors.New("it sends a body")
	}
	check.Method = strings.ToUpper(cmp.Or(block.Method, http.MethodGet))
	if !slices.Contains([]string{"GET", "HEAD", "OPTIONS", "POST", "PUT"}, check.Method) {
		return check, port, fmt.Errorf("it uses the method %.20q", block.Method)
	}
	if check.Path, err = options.ParseCheckPath("/" + strings.TrimPrefix(block.Path, "/")); err != nil {
		return check, port, fmt.Errorf("path %.80q is not plain text", block.Path)
	}
	for _, name := range slices.Sorted(maps.Keys(block.Header)) {
		// Other headers may be secrets, and the check may fail for ever without them.
		if !strings.EqualFold(name, "host") {
			return check, port, fmt.Errorf("it sends the header %.40q", name)
		}
		if check.Host, err = options.ParseCheckHost(cmp.Or(hostOverride, strings.Join(block.Header[name], ","))); err != nil {
			return check, port, fmt.Errorf("host %.80q is not a plain host name", block.Header[name])
		}
	}
	return check, port, nil
}

// checkPort resolves a check's port label. It gives 0 for the service's own port.
func checkPort(label string, instance *catalog.Instance) (uint16, error) {
	if label == "" || label == instance.Spec.PortLabel {
		return 0, nil
	}
	port, _ := strconv.Atoi(label)
	if instance.Allocation != nil {
		for _, allocated := range instance.Allocation.AllocatedResources.Shared.Ports {
			if allocated.Label == label {
				port = allocated.Value
			}
		}
	}
	switch {
	case port < 1 || port > 65535:
		return 0, fmt.Errorf("port %.40q is not a port of the allocation", label)
	case port == instance.Port:
		return 0, nil
	}
	return uint16(port), nil
}
