package models

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
)

// StaticService is a service outside Nomad.
type StaticService struct {
	Namespace, Name string
	// Servers are each host:port.
	Servers []string
	// Tags are written like the tags of a job's service. They may be ours or Traefik's.
	Tags []string
}

var (
	staticName = regexp.MustCompile(`^[A-Za-z0-9_-][A-Za-z0-9_.-]{0,127}$`)
	// The last label starts with a letter, so that a mistyped address is not taken for a name.
	serverName = regexp.MustCompile(`^([A-Za-z0-9_][A-Za-z0-9_-]{0,62}\.){0,16}[A-Za-z][A-Za-z0-9-]{0,62}\.?$`)
)

// Validate checks everything but the tags. Mistakes in the tags show in the status, as they do for a job.
func (s StaticService) Validate() error {
	if !staticName.MatchString(s.Namespace) || !staticName.MatchString(s.Name) {
		return errors.New("should be named namespace/name, in letters, digits, '-', '_' and '.'")
	}
	if len(s.Servers) == 0 {
		return errors.New("needs servers")
	}
	for _, server := range s.Servers {
		host, port, err := net.SplitHostPort(server)
		number, portErr := strconv.ParseUint(port, 10, 16)
		ip, ipErr := netip.ParseAddr(host)
		if err != nil || portErr != nil || number == 0 || ip.Zone() != "" || ipErr != nil && !serverName.MatchString(host) {
			return fmt.Errorf("has the server %.80q, which should be host:port", server)
		}
	}
	return nil
}
