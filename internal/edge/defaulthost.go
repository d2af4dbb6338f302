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

func defaultHostTemplates(e models.Entrypoint) []string {
	if e.DefaultHost == "" {
		return e.MoreDefaultHosts
	}
	return append([]string{e.DefaultHost}, e.MoreDefaultHosts...)
}

// DefaultHosts are a service's hosts on an entrypoint when it names none.
func DefaultHosts(e models.Entrypoint, namespace, service string) (hosts []string) {
	for _, template := range defaultHostTemplates(e) {
		if host, err := options.ParseDomain(defaultHost(template, namespace, service)); err == nil && !slices.Contains(hosts, host) {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

func isDefaultHostTemplate(template string) bool {
	_, err := options.ParseDomain(defaultHost(template, "a", "b"))
	return err == nil && strings.Contains(template, "{service}") && template[0] != '*'
}

// DefaultOwners returns a function that tells which namespace a host is reserved for, because the host
// fits an entrypoint's default_host. The function gives the namespace in lower case, or "" for none.
func DefaultOwners(entrypoints []models.Entrypoint) func(host string) string {
	var patterns []*regexp.Regexp
	var templates []string
	for _, e := range entrypoints {
		templates = append(templates, defaultHostTemplates(e)...)
	}
	for _, template := range templates {
		// {namespace} must be a whole label. In "{service}-{namespace}", nothing shows where the namespace starts.
		if template = strings.ToLower(template); slices.Contains(strings.Split(template, "."), "{namespace}") {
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
