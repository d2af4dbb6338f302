package native

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/scanner"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
)

// bindsOf returns the TCP addresses that a configuration is sure to listen on. It leaves out host names and sections with .if
// blocks. Of a port range it takes only the first port, and of each of our frontends only the first address.
func bindsOf(others []haproxycfg.Section, frontends []plan.Frontend) (binds []netip.AddrPort) {
	add := func(address string) {
		if bind, ok := haproxycfg.ParseBind(address); ok && bind.IP.IsValid() {
			binds = append(binds, netip.AddrPortFrom(bind.IP, bind.FirstPort))
		}
	}
	for _, frontend := range frontends {
		listener, _ := edge.ListenerOf(frontend)
		add(frontend.Bind)
		for _, address := range listener.MoreBinds {
			add(address)
		}
	}
	conditional := func(s haproxycfg.Section) bool {
		return s.Conditional || slices.ContainsFunc(s.Lines, func(words []string) bool { return words[0] == ".if" })
	}
	for _, listener := range scanner.Surroundings(slices.DeleteFunc(slices.Clone(others), conditional), nil).Listeners {
		add(listener.Address)
	}
	return binds
}

// checkBinds refuses a new port that another program is listening on. held lists the ports that HAProxy has already.
// `haproxy -c` does not notice a taken port, and the reload would turn all clients away for two seconds before it failed.
func checkBinds(binds []netip.AddrPort, held map[uint16]bool) error {
	for _, bind := range binds {
		if !held[bind.Port()] && errors.Is(tryBind(bind), unix.EADDRINUSE) {
			return fmt.Errorf("%w: another program listens on %s", plan.ErrInvalid, bind)
		}
	}
	return nil
}

// tryBind binds as HAProxy does. It does not listen, so it takes no connection.
func tryBind(bind netip.AddrPort) error {
	family, address := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Port: int(bind.Port()), Addr: bind.Addr().As16()})
	if bind.Addr().Is4() {
		family, address = unix.AF_INET, &unix.SockaddrInet4{Port: int(bind.Port()), Addr: bind.Addr().As4()}
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd) //nolint:errcheck // Nothing was written.
	return errors.Join(
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1),
		unix.Bind(fd, address))
}
