package configuration

import (
	"regexp"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/options"
)

const maxHost = 253

var domainName = regexp.MustCompile(`^(\*\.)?([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?\.)*[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)

// Domain assigns a host name to a namespace.
type Domain struct {
	// Host is in lower case, and may start with "*.". It may end in a path, or be "*" alone.
	Host      string
	Namespace string
}

func (d *decoder) domains(block entry) error {
	entries, err := d.entries(block, canonicalHost)
	if err != nil {
		return err
	}
	lines := map[string]int{}
	for _, e := range entries {
		host := canonicalHost(e.key)
		// A host is data rather than a known key, so errors name the block's key in its place.
		e.key = block.key
		namespace, err := e.text()
		name, path, _ := strings.Cut(host, "/")
		_, pathErr := options.ParsePath("/" + path)
		switch {
		case len(name) > maxHost || host != "*" && !domainName.MatchString(name) || pathErr != nil:
			return e.fail(`should have host names as keys, such as "shop.example.com", "*.example.com" or "shop.example.com/api"`)
		case lines[host] != 0:
			return e.fail("%s is already set on line %d", host, lines[host])
		case err != nil || !namespaceName.MatchString(namespace):
			return e.fail("%s should have the name of one namespace as its value", host)
		}
		lines[host] = e.line
		d.file.Domains = append(d.file.Domains, Domain{Host: host, Namespace: namespace})
	}
	return nil
}

func canonicalHost(host string) string {
	name, path, _ := strings.Cut(host, "/")
	return strings.TrimSuffix(strings.ToLower(name), ".") + strings.TrimSuffix("/"+path, "/")
}
