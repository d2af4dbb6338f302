package edge

import (
	"regexp"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/models"
)

func defaultHost(template, namespace, service string) string {
	return strings.ToLower(strings.NewReplacer("{service}", service, "{namespace}", namespace).Replace(template))
}

// DefaultHost is a service's host on an entrypoint when it names none, or "".
func DefaultHost(e models.Entrypoint, namespace, service string) string {
	host, _ := options.ParseDomain(defaultHost(e.DefaultHost, namespace, service))
	return host
}

// DefaultOwners returns a function that tells which namespace a host is reserved for, because the host
// fits an entrypoint's default_host. The function gives the namespace in lower case, or "" for none.
func DefaultOwners(entrypoints []models.Entrypoint) func(host string) string {
	var patterns []*regexp.Regexp
	for _, e := range entrypoints {
		// {namespace} must be a whole label. In "{service}-{namespace}", nothing shows where the namespace starts.
		if template := strings.ToLower(e.DefaultHost); slices.Contains(strings.Split(template, "."), "{namespace}") {
			pattern := strings.NewReplacer(`\{service\}`, `.+`, `\{namespace\}`, `([^.*]+)`).Replace(regexp.QuoteMeta(template))
			patterns = append(patterns, regexp.MustCompile("^"+pattern+"$"))
		}
	}
	return func(host string) string {
		for _, pattern := range patterns {
			if parts := pattern.FindStringSubmatch(host); parts != nil {
				return parts[1]
			}
		}
		return ""
	}
}
