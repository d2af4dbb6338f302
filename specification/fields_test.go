package specification_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/spectest"
	"github.com/haproxynomad/haproxy-nomad/models"
)

func TestFieldsMatchTheModels(t *testing.T) {
	schemas := spectest.Document(t).Components.Schemas
	c := comparison{t, modelConstants(t)}
	c.compare("Nomad", reflect.TypeFor[models.Nomad](), schemas["Nomad"].Value)
	c.compare("NomadStatus", reflect.TypeFor[models.NomadStatus](), schemas["NomadStatus"].Value)
	c.compare("Explanation", reflect.TypeFor[models.Explanation](), schemas["Explanation"].Value)
}

type comparison struct {
	*testing.T
	constants map[string][]string
}

func (c comparison) compare(path string, model reflect.Type, schema *openapi3.Schema) {
	if model.Kind() == reflect.Pointer {
		model = model.Elem()
	}
	kind := model.Kind()
	if model == reflect.TypeFor[time.Time]() {
		kind = reflect.String
	}
	want := map[reflect.Kind]string{
		reflect.String: "string", reflect.Bool: "boolean", reflect.Int: "integer", reflect.Int64: "integer",
		reflect.Float64: "number", reflect.Slice: "array", reflect.Map: "object", reflect.Struct: "object",
	}[kind]
	if !schema.Type.Is(want) {
		c.Errorf("%s is %s in the model and %v in the document", path, model, schema.Type)
		return
	}
	switch kind {
	case reflect.Slice:
		c.compare(path+"[]", model.Elem(), schema.Items.Value)
	case reflect.Map:
		c.compare(path+"{}", model.Elem(), schema.AdditionalProperties.Schema.Value)
	case reflect.Struct:
		c.compareFields(path, model, schema)
	case reflect.String:
		if model.Name() != "string" {
			c.sameSet(path+" values", c.constants[model.Name()], enumValues(schema))
		}
	}
}

func (c comparison) compareFields(path string, model reflect.Type, schema *openapi3.Schema) {
	var names, required []string
	for field := range model.Fields() {
		name, omit, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "-" {
			continue
		}
		names = append(names, name)
		if omit == "" {
			required = append(required, name)
		}
		if property, ok := schema.Properties[name]; ok {
			c.compare(path+"."+name, field.Type, property.Value)
		}
	}
	c.sameSet(path+" fields", names, slices.Collect(maps.Keys(schema.Properties)))
	c.sameSet(path+" required fields", required, schema.Required)
}

func (c comparison) sameSet(what string, model, document []string) {
	if !slices.Equal(slices.Sorted(slices.Values(model)), slices.Sorted(slices.Values(document))) {
		c.Errorf("%s: the model has %v, the document %v", what, model, document)
	}
}

func enumValues(schema *openapi3.Schema) (values []string) {
	for _, value := range schema.Enum {
		if text, _ := value.(string); text != "" {
			values = append(values, text)
		}
	}
	return values
}

// modelConstants reads the values of each named type from the source, since
// reflection cannot list constants.
func modelConstants(t *testing.T) map[string][]string {
	constants := map[string][]string{}
	paths, _ := filepath.Glob("../models/*.go")
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			if spec, ok := node.(*ast.ValueSpec); ok && len(spec.Values) == 1 {
				name, typed := spec.Type.(*ast.Ident)
				if value, literal := spec.Values[0].(*ast.BasicLit); typed && literal {
					constants[name.Name] = append(constants[name.Name], strings.Trim(value.Value, `"`))
				}
			}
		}
	}
	return constants
}
