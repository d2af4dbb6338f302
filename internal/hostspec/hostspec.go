// Package hostspec adds our routes to the specification of a host's REST API, which is in OpenAPI 2 or 3.
package hostspec

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/specification"
)

// object is a JSON object. The host's document may hold anything, and must keep all of it.
type object = map[string]any

const (
	// namePrefix keeps the names of our schemas apart from the host's.
	namePrefix = "haproxy_nomad_"
	ourSchemas = "#/components/schemas/"
)

// Add returns a host's specification with our routes of one version added. version, such as "/v2", is also the host's base
// path. moved maps further paths of ours to the paths at which the host serves them.
func Add(document []byte, version string, moved map[string]string) ([]byte, error) {
	var host, ours object
	decoder := json.NewDecoder(bytes.NewReader(document))
	decoder.UseNumber()
	if err := decoder.Decode(&host); err != nil {
		return nil, err
	}
	hostPaths, hasPaths := host["paths"].(object)
	if !hasPaths {
		return nil, errors.New("the document has no paths")
	}
	text, err := specification.JSON()
	if err == nil {
		err = json.Unmarshal(text, &ours)
	}
	if err != nil {
		return nil, err
	}

	c := converter{components: child(ours, "components"), toVersion2: host["swagger"] != nil}
	for path, item := range child(ours, "paths") {
		inHost := moved[path]
		if rest, isOfVersion := strings.CutPrefix(path, version+"/service_discovery/"); isOfVersion {
			inHost = "/service_discovery/" + rest
		}
		if inHost != "" {
			hostPaths[inHost] = c.pathItem(c.resolve(item).(object))
		}
	}
	var hostSchemas object
	if c.toVersion2 {
		hostSchemas = child(host, "definitions")
	} else {
		hostSchemas = child(child(host, "components"), "schemas")
	}
	for name, schema := range child(c.components, "schemas") {
		hostSchemas[namePrefix+name] = c.resolve(schema)
	}
	return json.Marshal(host)
}

// child returns the object under a key of parent. If there is none, it adds an empty one.
func child(parent object, key string) object {
	found, exists := parent[key].(object)
	if !exists {
		found = object{}
		parent[key] = found
	}
	return found
}

// converter rewrites parts of our document for the host's.
type converter struct {
	components object
	toVersion2 bool
}

// resolve returns a deep copy of a value. References to our schemas are renamed as in the host's document, and all other
// references are replaced by their targets.
func (c converter) resolve(value any) any {
	switch typed := value.(type) {
	case []any:
		copied := make([]any, len(typed))
		for i, item := range typed {
			copied[i] = c.resolve(item)
		}
		return copied
	case object:
		if reference, isReference := typed["$ref"].(string); isReference {
			return c.follow(reference)
		}
		copied := object{}
		for key, item := range typed {
			if c.toVersion2 && (key == "nullable" || key == "writeOnly") {
				key = "x-" + key
			}
			copied[key] = c.resolve(item)
		}
		return copied
	}
	return value
}

func (c converter) follow(reference string) any {
	name, isSchema := strings.CutPrefix(reference, ourSchemas)
	switch {
	case isSchema && c.toVersion2:
		return object{"$ref": "#/definitions/" + namePrefix + name}
	case isSchema:
		return object{"$ref": ourSchemas + namePrefix + name}
	}
	kind, name, _ := strings.Cut(strings.TrimPrefix(reference, "#/components/"), "/")
	return c.resolve(child(c.components, kind)[name])
}

func (c converter) pathItem(item object) object {
	for key, value := range item {
		if operation, isOperation := value.(object); isOperation {
			// The host's login applies to every route.
			delete(operation, "security")
			operation["tags"] = []string{"ServiceDiscovery"}
			operation["operationId"] = nomadID(operation["operationId"].(string))
			if c.toVersion2 {
				operationToVersion2(operation)
			}
		} else if key == "parameters" && c.toVersion2 {
			parametersToVersion2(item)
		}
	}
	return item
}

// nomadID returns an operation id that contains "Nomad", so that it does not clash with the host's own ids.
func nomadID(id string) string {
	if id = strings.TrimSuffix(id, "V2"); strings.Contains(id, "Nomad") {
		return id
	}
	return id + "OfNomad"
}

func parametersToVersion2(owner object) {
	parameters, _ := owner["parameters"].([]any)
	for _, parameter := range parameters {
		liftSchema(parameter.(object))
	}
}

// liftSchema moves the fields of a parameter's or a header's schema up into the parameter or header itself, where OpenAPI 2 has
// them.
func liftSchema(owner object) {
	maps.Copy(owner, child(owner, "schema"))
	delete(owner, "schema")
}

func operationToVersion2(operation object) {
	parametersToVersion2(operation)
	if body, hasBody := operation["requestBody"].(object); hasBody {
		parameters, _ := operation["parameters"].([]any)
		schema := child(child(body, "content"), "application/json")["schema"]
		operation["parameters"] = append(parameters, object{"name": "data", "in": "body", "required": true, "schema": schema})
		delete(operation, "requestBody")
	}
	var types []string
	for _, value := range child(operation, "responses") {
		response := value.(object)
		for mediaType, content := range child(response, "content") {
			types = append(types, mediaType)
			if schema := content.(object)["schema"]; schema != nil {
				response["schema"] = schema
			}
		}
		delete(response, "content")
		headers, _ := response["headers"].(object)
		for _, header := range headers {
			liftSchema(header.(object))
			delete(header.(object), "required")
		}
	}
	operation["produces"] = slices.Compact(slices.Sorted(slices.Values(types)))
}
