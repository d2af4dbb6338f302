package statustext

import (
	"cmp"
	"maps"
	"slices"
	"strings"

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
			d := editDistance(name, strings.ToLower(key.service))
			if d <= tolerance || strings.Contains(strings.ToLower(key.String()), query) {
				distances[key.String()] = d
			}
		}
		for _, s := range status.Services {
			if d := editDistance(query, strings.ToLower(s.Backend)); d <= 2 {
				distances[serviceKey{s.Namespace, s.Service}.String()] = d
			}
		}
	}
	names := slices.SortedFunc(maps.Keys(distances), func(a, b string) int {
		return cmp.Or(cmp.Compare(distances[a], distances[b]), cmp.Compare(a, b))
	})
	return names[:min(len(names), maxSuggestions)]
}

// editDistance counts the bytes to insert, delete, replace or swap with their
// neighbour to turn a into b.
func editDistance(a, b string) int {
	older, previous, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older, previous, row = previous, row, older
		row[0] = i + 1
		for j := range len(b) {
			replace := previous[j]
			if a[i] != b[j] {
				replace++
			}
			row[j+1] = min(replace, previous[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
