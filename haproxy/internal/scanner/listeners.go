package scanner

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
)

const lookupTimeout = 2 * time.Second

// listeners lists the TCP addresses that a section listens on.
func listeners(s haproxycfg.Section) (found []plan.Listener) {
	for _, words := range s.Lines {
		var addresses string
		switch {
		case words[0] == "disabled":
			return nil
		case words[0] == "bind" && len(words) > 1 && !slices.Contains(words, "namespace"):
			addresses = words[1]
		case words[0] == "stats" && len(words) > 2 && words[1] == "socket":
			addresses = words[2]
		}
		for address := range strings.SplitSeq(addresses, ",") {
			if _, isTCP := haproxycfg.ParseBind(address); isTCP {
				found = append(found, plan.Listener{
					Section: strings.TrimSpace(s.Kind + " " + s.Name), Address: address, V6Only: slices.Contains(words, "v6only"),
				})
			}
		}
	}
	return found
}

// ResolveHosts replaces the host names among listeners by their addresses, as
// HAProxy on this machine does. A name that does not resolve stays.
func ResolveHosts(ctx context.Context, listeners []plan.Listener) (resolved []plan.Listener) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	for _, listener := range listeners {
		var ips []netip.Addr
		bind, _ := haproxycfg.ParseBind(listener.Address)
		if bind.Host != "" {
			ips, _ = net.DefaultResolver.LookupNetIP(ctx, "ip", bind.Host)
		}
		if len(ips) == 0 {
			resolved = append(resolved, listener)
		}
		for _, ip := range ips {
			listener.Address = fmt.Sprintf("%s:%d-%d", ip.Unmap(), bind.FirstPort, bind.LastPort)
			listener.Address = strings.TrimSuffix(listener.Address, fmt.Sprintf("-%d", bind.FirstPort))
			resolved = append(resolved, listener)
		}
	}
	return resolved
}
