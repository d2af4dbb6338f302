package compat

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func promisesIn(t *testing.T, path, declarations string) []string {
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "p.go", "package p;"+declarations, 0)
	testbed.Must(t, err)
	pkg, err := new(types.Config).Check(path, files, []*ast.File{file}, nil)
	testbed.Must(t, err)
	return promisesOf(pkg)
}

func TestEachKindOfBreakIsNoticed(t *testing.T) {
	for name, c := range map[string]struct{ before, after string }{
		"an unexported slice in a struct":     {"type T struct{ a int }", "type T struct{ a []int }"},
		"a slice deep in a struct":            {"type T struct{ a u }; type u struct{}", "type T struct{ a u }; type u struct{ b []int }"},
		"a slice in an array's element":       {"type T [1]u; type u struct{}", "type T [1]u; type u struct{ b []int }"},
		"a variadic parameter becomes a list": {"func F(...int) {}", "func F([]int) {}"},
		"a method moves to the pointer":       {"type T int; func (T) M() {}", "type T int; func (*T) M() {}"},
		"a variable becomes a function":       {"var F func()", "func F() {}"},
		"an alias becomes a type":             {"type T = U; type U struct{}", "type T U; type U struct{}"},
		"a promoted field goes":               {"type T struct{ *u }; type u struct{ A int }", "type T struct{ *u }; type u struct{}"},
		"a field becomes promoted":            {"type T struct{ A int }", "type T struct{ u }; type u struct{ A int }"},
		"a field's tag changes":               {"type T struct{ A int `json:\"a\"` }", "type T struct{ A int `json:\"b\"` }"},
		"an interface is sealed":              {"type T interface{ M() }", "type T interface{ M(); m() }"},
		"a function's constraint narrows":     {"func F[A any](A) {}", "func F[A comparable](A) {}"},
		"a type's constraint narrows":         {"type T[A any] struct{}", "type T[A comparable] struct{}"},
		"a constraint loses a type":           {"type T interface{ int | string }", "type T interface{ int }"},
		"a constant changes":                  {"const C = 1", "const C = 2"},
	} {
		if len(broken(promisesIn(t, "p", c.before), promisesIn(t, "p", c.after))) == 0 {
			t.Errorf("not noticed: %s", name)
		}
	}
	if len(broken(promisesIn(t, "here/p", "type T int"), promisesIn(t, "there/p", "type T int"))) == 0 {
		t.Error("not noticed: a package moves")
	}
}

func TestACompatibleChangeIsNoBreak(t *testing.T) {
	for name, c := range map[string]struct{ before, after string }{
		"new fields":                  {"type T struct{ A int }", "type T struct{ A, B, c int }"},
		"renamed parameters":          {"func F(a []func(b int)) {}", "func F(c []func(d int)) {}"},
		"a method moves to the value": {"type T int; func (*T) M() {}", "type T int; func (T) M() {}"},
		"a struct becomes comparable": {"type T struct{ a []int }", "type T struct{ a int }"},
		"a parameter takes an alias":  {"func F(int) {}", "type N = int; func F(N) {}"},
	} {
		if lost := broken(promisesIn(t, "p", c.before), promisesIn(t, "p", c.after)); len(lost) > 0 {
			t.Errorf("%s: %q", name, lost)
		}
	}
}
