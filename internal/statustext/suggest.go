package statustext

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/suggest"
	"github.com/haproxynomad/haproxy-nomad/models"
)

const maxSuggestions = 5

// nearNames returns the services whose names contain the query or are a few
// typos away from it, nearest first.
func nearNames(statuses []models.NomadStatus, query string) []string {
	query = strings.ToLower(query)
	// The namespace may be the mistake.
	name := query[strings.LastIndex(query, "/")+1:]
	tolerance := 1 + len(name)/4

	distances := map[string]int{}
	for _, status := range statuses {
		for _, key := range known(status) {
			d := suggest.Distance(name, strings.ToLower(key.service))
			if d <= tolerance || strings.Contains(strings.ToLower(key.String()), query) {
				distances[key.String()] = d
			}
		}
		for _, s := range status.Services {
			if d := suggest.Distance(query, strings.ToLower(s.Backend)); d <= 2 {
				distances[serviceKey{s.Namespace, s.Service}.String()] = d
			}
		}
	}
	names := slices.SortedFunc(maps.Keys(distances), func(a, b string) int {
		return cmp.Or(cmp.Compare(distances[a], distances[b]), cmp.Compare(a, b))
	})
	return names[:min(len(names), maxSuggestions)]
}
