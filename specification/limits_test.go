package specification_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/spectest"
	"github.com/haproxynomad/haproxy-nomad/models"
)

type object = map[string]any

func convert[T any](t *testing.T, value any) (result T) {
	t.Helper()
	data, err := json.Marshal(value)
	if err == nil {
		err = json.Unmarshal(data, &result)
	}
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func TestDefaultsMatchTheModel(t *testing.T) {
	defaults := convert[object](t, models.Nomad{Address: "nomad"}.WithDefaults())
	delete(defaults, "address")
	for name, property := range spectest.Document(t).Components.Schemas["Nomad"].Value.Properties {
		if property.Value.Default != defaults[name] {
			t.Errorf("%s defaults to %v in the model and %v in the document", name, defaults[name], property.Value.Default)
		}
	}
}

// Both sides judge values at, and just past, each limit of the document. Where
// it has no limit, they judge a huge value.
func TestLimitsMatchTheModel(t *testing.T) {
	schema := spectest.Document(t).Components.Schemas["Nomad"].Value
	for name, property := range schema.Properties {
		if property.Value.ReadOnly {
			continue
		}
		for _, value := range append(probes(name, property.Value), nil) {
			source := object{"address": "nomad", "enabled": true}
			if name == "cert_file" || name == "key_file" {
				if value == nil || value == "" {
					continue // that each needs the other is stated in prose
				}
				source["cert_file"], source["key_file"] = "cert", "key"
			}
			source[name] = value
			modelErr := convert[models.Nomad](t, source).Validate(nil)
			documentErr := schema.VisitJSON(convert[object](t, source))
			if (modelErr == nil) != (documentErr == nil) {
				text, _ := json.Marshal(value)
				t.Errorf("%s = %.40s (%d bytes): the model says %v, the document %.100v", name, text, len(text), modelErr, documentErr)
			}
		}
	}
}

func probes(name string, schema *openapi3.Schema) []any {
	switch {
	case schema.Type.Is("integer"):
		low, high := limit(schema.Min), limit(schema.Max)
		return []any{low - 1, low, high, high + 1}
	case schema.Type.Is("array"):
		return listProbes(name, schema)
	case schema.Type.Is("object"):
		return objectProbes(schema)
	case schema.Type.Is("boolean"):
		return []any{true, false}
	case len(schema.Enum) > 0:
		// The extras are HAProxy's other algorithms.
		return append(slices.Clone(schema.Enum), "other", "hash", "hdr", "url_param", "rdp-cookie")
	case name == "fallback_addresses":
		return []any{"", "nomad", strings.Repeat("a", 1025)} // the form is stated in prose
	case name == "allowed_networks":
		return []any{"", "10.0.0.0/8"} // the form is stated in prose
	}
	length := limit(schema.MaxLength)
	values := []any{"", "a b", strings.Repeat("a", length), strings.Repeat("a", length+1)}
	if name != "address" { // its grammar is stated in prose
		for _, c := range "A0_.-:/*,#é" {
			values = append(values, string(c), "a"+string(c))
		}
	}
	return values
}

// objectProbes varies one field of consul at a time.
func objectProbes(schema *openapi3.Schema) []any {
	values := []any{object{}}
	for name, property := range schema.Properties {
		for _, value := range probes(name, property.Value) {
			probe := object{"address": "consul", "cert_file": "cert", "key_file": "key"}
			probe[name] = value
			// That each file needs the other is stated in prose, as is the grammar of an address.
			if value != "" && (name != "address" || value != "a b") {
				values = append(values, probe)
			}
		}
	}
	return values
}

func listProbes(name string, schema *openapi3.Schema) []any {
	entry, count := []string{"10.0.0.0/8"}, limit(schema.MaxItems)
	if name == "fallback_addresses" {
		entry = []string{"nomad"}
	}
	values := []any{[]string{}, slices.Repeat(entry, count), slices.Repeat(entry, count+1)}
	for _, value := range probes(name, schema.Items.Value) {
		values = append(values, []any{value})
	}
	return values
}

func limit[T uint64 | float64](value *T) int {
	if value == nil {
		return 100_000
	}
	return int(*value)
}
