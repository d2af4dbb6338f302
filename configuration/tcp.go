package configuration

import (
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

const maxTCPPorts = 4096

var (
	namespaceName = regexp.MustCompile(`^[a-zA-Z0-9-]{1,128}$`)
	plainName     = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,127}$`)
)

// TCPPort asks for a TCP frontend that leads to one service.
type TCPPort struct {
	// Bind is ":port", "ip:port" or "[ipv6]:port".
	Bind string
	// Source is a source's name, or empty. It may be one that is made over REST.
	Source    string
	Namespace string
	Service   string
}

func (d *decoder) addTCPPort(block entry) error {
	if len(d.file.TCP) == maxTCPPorts {
		return block.fail("has more than %d ports", maxTCPPorts)
	}
	var port TCPPort
	var bind, service string
	given, err := d.fill(block, setters{
		"bind":    into(&bind, entry.text),
		"service": into(&service, entry.text),
		"source":  into(&port.Source, entry.text),
	})
	if err != nil {
		return err
	}
	port.Bind = canonicalBind(bind)
	port.Namespace, port.Service, _ = strings.Cut(service, "/")
	switch {
	case port.Bind == "":
		return locate("bind", given, block).fail(`should be a port, or an IP address and a port, such as "10.0.0.1:5432"`)
	case !namespaceName.MatchString(port.Namespace) || !plainName.MatchString(port.Service):
		return locate("service", given, block).fail(`should be a namespace and a service, such as "default/postgres"`)
	case port.Source != "" && !plainName.MatchString(port.Source):
		return given["source"].fail("should be the name of a source")
	}
	// Refuse a port that is given twice: HAProxy would bind both, and the kernel would split connections between them.
	for _, other := range d.file.TCP {
		if strings.TrimPrefix(other.Bind, "0.0.0.0") == strings.TrimPrefix(port.Bind, "0.0.0.0") {
			return given["bind"].fail("%s is already bound to %s/%s", port.Bind, other.Namespace, other.Service)
		}
	}
	d.file.TCP = append(d.file.TCP, port)
	return nil
}

// canonicalBind returns a bind as ":port" or "ip:port". It returns "" if text is not a port with an optional IP address.
func canonicalBind(text string) string {
	host, digits, err := net.SplitHostPort(text)
	if err != nil {
		host, digits = "", text
	}
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || port == 0 {
		return ""
	}
	if host == "" || host == "*" {
		return ":" + strconv.FormatUint(port, 10)
	}
	ip, err := netip.ParseAddr(host)
	if err != nil || ip.Zone() != "" {
		return ""
	}
	return netip.AddrPortFrom(ip, uint16(port)).String()
}
