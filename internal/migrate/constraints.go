package migrate

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// constraint reports whether Traefik takes an instance with these tags.
type constraint func(tags []string) bool

var errNoConstraint = errors.New("it should be Tag and TagRegex with &&, ||, ! and brackets")

// parseConstraint reads a provider's constraints, which are an expression in Go's syntax.
func parseConstraint(text string) (constraint, error) {
	const maxSize = 4096
	if len(text) > maxSize {
		return nil, fmt.Errorf("it is longer than %d bytes", maxSize)
	}
	expression, err := parser.ParseExpr(text)
	if err != nil {
		return nil, err
	}
	return constraintOf(expression)
}

func constraintOf(expression ast.Expr) (constraint, error) {
	switch e := expression.(type) {
	case *ast.ParenExpr:
		return constraintOf(e.X)
	case *ast.UnaryExpr:
		if e.Op == token.NOT {
			inner, err := constraintOf(e.X)
			return func(tags []string) bool { return !inner(tags) }, err
		}
	case *ast.BinaryExpr:
		left, leftErr := constraintOf(e.X)
		right, rightErr := constraintOf(e.Y)
		if e.Op == token.LAND {
			return func(tags []string) bool { return left(tags) && right(tags) }, errors.Join(leftErr, rightErr)
		}
		if e.Op == token.LOR {
			return func(tags []string) bool { return left(tags) || right(tags) }, errors.Join(leftErr, rightErr)
		}
	case *ast.CallExpr:
		return constraintOfCall(e)
	}
	return nil, errNoConstraint
}

func constraintOfCall(call *ast.CallExpr) (constraint, error) {
	function, isName := call.Fun.(*ast.Ident)
	if !isName || len(call.Args) != 1 {
		return nil, errNoConstraint
	}
	literal, isLiteral := call.Args[0].(*ast.BasicLit)
	if !isLiteral || literal.Kind != token.STRING {
		return nil, errNoConstraint
	}
	// The parser has checked the quotes.
	value, _ := strconv.Unquote(literal.Value)
	switch strings.ToLower(function.Name) {
	case "tag":
		return func(tags []string) bool { return slices.Contains(tags, value) }, nil
	case "tagregex":
		pattern, err := regexp.Compile(value)
		return func(tags []string) bool { return slices.ContainsFunc(tags, pattern.MatchString) }, err
	}
	return nil, errNoConstraint
}
