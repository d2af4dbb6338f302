package native

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
)

// bindsOf lists the plain TCP addresses that a configuration listens on.
func bindsOf(others []haproxycfg.Section, frontends []plan.Frontend) []netip.AddrPort {
	var binds []netip.AddrPort
	add := func(address string) {
		if address = strings.TrimPrefix(address, "*"); strings.LastIndexByte(address, ':') == 0 {
			address = "0.0.0.0" + address
		}
		if bind, err := netip.ParseAddrPort(address); err == nil {
			binds = append(binds, bind)
		}
	}
	for _, frontend := range frontends {
		add(frontend.Bind)
	}
	for _, section := range others {
		var addresses []string
		sure := section.IsProxy()
		for _, words := range section.Lines {
			sure = sure && words[0] != "disabled" && words[0] != ".if"
			if words[0] == "bind" && len(words) > 1 {
				addresses = append(addresses, strings.Split(words[1], ",")...)
			}
		}
		for _, address := range addresses {
			if sure {
				add(address)
			}
		}
	}
	return binds
}

// checkBinds refuses a new port that another program holds. `haproxy -c` passes
// it, and the reload would turn all clients away for two seconds before it failed.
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
