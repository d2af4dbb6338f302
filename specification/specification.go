// Package specification holds the OpenAPI 3 document of the REST API.
package specification

import (
	_ "embed" // for the document
	"encoding/json"
	"fmt"

	"go.yaml.in/yaml/v3"
)

//go:embed openapi.yaml
var document string

// JSON returns the document as JSON. It converts it anew on each call.
func JSON() ([]byte, error) {
	var tree map[string]any
	if err := yaml.Unmarshal([]byte(document), &tree); err != nil {
		return nil, fmt.Errorf("reading the OpenAPI document: %w", err)
	}
	return json.MarshalIndent(tree, "", "  ")
}
