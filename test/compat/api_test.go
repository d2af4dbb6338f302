// Package compat holds the released Go API against the present one.
package compat

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

var release = flag.Bool("release", false, "add the present API to the released one")

const (
	module      = "github.com/haproxynomad/haproxy-nomad"
	releasedAPI = "testdata/api.txt"
)

// Each line of the file is a promise. A release only ever adds lines.
func TestTheReleasedAPIIsStillThere(t *testing.T) {
	data, err := os.ReadFile(releasedAPI)
	if err != nil {
		t.Fatal(err)
	}
	released, present := strings.FieldsFunc(string(data), func(r rune) bool { return r == '\n' }), presentAPI(t)
	for _, promise := range released {
		if !slices.Contains(present, promise) {
			t.Errorf("no longer holds: %s", promise)
		}
	}
	if *release && !t.Failed() {
		if err := os.WriteFile(releasedAPI, []byte(strings.Join(present, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if len(released) == 0 {
		t.Error("the released API is empty")
	}
}

func presentAPI(t *testing.T) (lines []string) {
	output, err := exec.Command("go", "list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Name}} {{.Export}}", module+"/...").Output()
	if err != nil {
		t.Fatal(err)
	}
	exports := map[string]string{}
	var public []string
	for line := range strings.Lines(string(output)) {
		words := append(strings.Fields(line), "")
		exports[words[0]] = words[2]
		path, ours := strings.CutPrefix(words[0], module+"/")
		if ours && words[1] != "main" && !strings.Contains(path, "internal") && !strings.HasPrefix(path, "test") {
			public = append(public, words[0])
		}
	}
	packages := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	for _, path := range public {
		imported, err := packages.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range imported.Scope().Names() {
			if token.IsExported(name) {
				lines = append(lines, promisesOf(imported.Scope().Lookup(name))...)
			}
		}
	}
	slices.Sort(lines)
	return lines
}

func promisesOf(object types.Object) (lines []string) {
	promise := func(format string, args ...any) {
		lines = append(lines, object.Pkg().Name()+"."+object.Name()+" "+fmt.Sprintf(format, args...))
	}
	switch object := object.(type) {
	case *types.Const:
		promise("const %s = %s", spell(object.Type()), object.Val().ExactString())
		return lines
	case *types.Var, *types.Func:
		promise("is %s", spell(object.Type()))
		return lines
	}
	switch underlying := object.Type().Underlying().(type) {
	case *types.Struct:
		promise("is a struct")
		open := true
		for i := range underlying.NumFields() {
			field := underlying.Field(i)
			if open = open && field.Exported(); field.Exported() {
				promise("field %s %s `%s`", field.Name(), spell(field.Type()), underlying.Tag(i))
			}
		}
		if open && types.Comparable(object.Type()) {
			promise("is comparable")
		}
	case *types.Interface:
		// One more method would break every implementation.
		promise("has %d methods", underlying.NumMethods())
		for method := range underlying.Methods() {
			promise("method %s %s", method.Name(), spell(method.Type()))
		}
	default:
		promise("is %s", spell(underlying))
	}
	for method := range types.NewMethodSet(types.NewPointer(object.Type())).Methods() {
		if method.Obj().Exported() {
			promise("method %s %s", method.Obj().Name(), spell(method.Type()))
		}
	}
	return lines
}

// spell leaves out the names of parameters, which may change.
func spell(t types.Type) string {
	signature, isFunc := t.(*types.Signature)
	if !isFunc {
		return types.TypeString(t, (*types.Package).Name)
	}
	list := func(tuple *types.Tuple) string {
		var spelled []string
		for variable := range tuple.Variables() {
			spelled = append(spelled, spell(variable.Type()))
		}
		return "(" + strings.Join(spelled, ", ") + ")"
	}
	return "func" + list(signature.Params()) + " " + list(signature.Results())
}
