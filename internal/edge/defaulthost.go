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

// DefaultOwners returns a function that gives the namespace which a default host is kept for, in lower case, or "".
func DefaultOwners(entrypoints []models.Entrypoint) func(host string) string {
	var patterns []*regexp.Regexp
	for _, e := range entrypoints {
		// Where the namespace shares a label, the host can't be taken apart again.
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
