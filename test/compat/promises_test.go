package compat

import (
	"fmt"
	"go/token"
	"go/types"
	"strings"
)

// promisesOf returns a line for each fact about a package that other people's code can depend on.
// A compatible change only adds lines.
func promisesOf(pkg *types.Package) (lines []string) {
	for _, name := range pkg.Scope().Names() {
		if token.IsExported(name) {
			for _, fact := range factsOf(pkg.Scope().Lookup(name)) {
				lines = append(lines, pathOf(pkg)+"."+name+" "+fact)
			}
		}
	}
	return lines
}

func factsOf(object types.Object) []string {
	switch object := object.(type) {
	case *types.Const:
		return []string{fmt.Sprintf("const %s = %s", spell(object.Type()), object.Val().ExactString())}
	case *types.Var:
		return []string{"var " + spell(object.Type())}
	case *types.Func:
		return []string{"is " + spell(object.Type())}
	}
	facts := factsOfType(object.Type())
	switch declared := object.Type().(type) {
	case *types.Alias:
		facts = append(facts, "is an alias of "+spell(declared))
	case *types.Named:
		if declared.TypeParams().Len() > 0 {
			facts = append(facts, "has type parameters "+spellTypeParameters(declared.TypeParams()))
		}
	}
	return facts
}

func factsOfType(t types.Type) (facts []string) {
	switch underlying := t.Underlying().(type) {
	case *types.Interface:
		return factsOfInterface(underlying)
	case *types.Struct:
		facts = append(fieldsOf(t), "is a struct")
	default:
		facts = append(facts, "is "+spell(underlying))
	}
	// Unexported fields count too: one slice among them breaks == and use as a map's key.
	if types.Comparable(t) {
		facts = append(facts, "is comparable")
	}
	// A method that moves to the pointer takes the value out of the interfaces that it satisfied.
	facts = append(facts, methodsOf(t, "value method")...)
	return append(facts, methodsOf(types.NewPointer(t), "method")...)
}

func factsOfInterface(t *types.Interface) []string {
	// One more method, even an unexported one, would break every implementation.
	facts := append(methodsOf(t, "method"), fmt.Sprintf("has %d methods", t.NumMethods()))
	if !t.IsMethodSet() {
		facts = append(facts, "is the constraint "+types.TypeString(t, pathOf))
	}
	return facts
}

func methodsOf(t types.Type, kind string) (facts []string) {
	for method := range types.NewMethodSet(t).Methods() {
		if method.Obj().Exported() {
			facts = append(facts, kind+" "+method.Obj().Name()+" "+spell(method.Type()))
		}
	}
	return facts
}

// fieldsOf lists what a selector can reach. A struct's own fields can also be set in a literal.
func fieldsOf(t types.Type) (facts []string) {
	own := t.Underlying().(*types.Struct)
	for i := range own.NumFields() {
		if field := own.Field(i); field.Exported() {
			facts = append(facts, fmt.Sprintf("field %s %s `%s`", field.Name(), spell(field.Type()), own.Tag(i)))
		}
	}
	for name := range embeddedFieldNames(own, map[*types.Struct]bool{}) {
		found, path, _ := types.LookupFieldOrMethod(t, true, nil, name)
		if field, isField := found.(*types.Var); isField && len(path) > 1 {
			facts = append(facts, "promoted field "+name+" "+spell(field.Type()))
		}
	}
	return facts
}

// embeddedFieldNames returns the exported field names of a struct and of all that it embeds.
func embeddedFieldNames(t *types.Struct, visited map[*types.Struct]bool) map[string]bool {
	names := map[string]bool{}
	visited[t] = true
	for field := range t.Fields() {
		if field.Exported() {
			names[field.Name()] = true
		}
		inner := field.Type().Underlying()
		if pointer, isPointer := inner.(*types.Pointer); isPointer {
			inner = pointer.Elem().Underlying()
		}
		if embedded, isStruct := inner.(*types.Struct); isStruct && field.Embedded() && !visited[embedded] {
			for name := range embeddedFieldNames(embedded, visited) {
				names[name] = true
			}
		}
	}
	return names
}

// spell writes a type without what may change: the names of parameters, and aliases.
func spell(t types.Type) string {
	switch t := types.Unalias(t).(type) {
	case *types.Signature:
		return "func" + spellTypeParameters(t.TypeParams()) + spellTuple(t.Params(), t.Variadic()) + " " + spellTuple(t.Results(), false)
	case *types.Pointer:
		return "*" + spell(t.Elem())
	case *types.Slice:
		return "[]" + spell(t.Elem())
	case *types.Map:
		return "map[" + spell(t.Key()) + "]" + spell(t.Elem())
	default:
		return types.TypeString(t, pathOf)
	}
}

func spellTuple(tuple *types.Tuple, variadic bool) string {
	var spelled []string
	for variable := range tuple.Variables() {
		spelled = append(spelled, spell(variable.Type()))
	}
	if last := len(spelled) - 1; variadic {
		spelled[last] = "..." + strings.TrimPrefix(spelled[last], "[]")
	}
	return "(" + strings.Join(spelled, ", ") + ")"
}

func spellTypeParameters(list *types.TypeParamList) string {
	var constraints []string
	for parameter := range list.TypeParams() {
		constraints = append(constraints, spell(parameter.Constraint()))
	}
	if len(constraints) == 0 {
		return ""
	}
	return "[" + strings.Join(constraints, ", ") + "]"
}

// pathOf names a package by its import path, since a package that moves but keeps its name breaks its users.
func pathOf(pkg *types.Package) string { return strings.TrimPrefix(pkg.Path(), module+"/") }
