package configuration

import (
	"fmt"
	"strconv"
	"strings"
	"text/scanner"

	"go.yaml.in/yaml/v3"
)

// blockTag marks the key of `key { ... }`, as opposed to `key = { ... }`.
const blockTag = "!block"

// isHCLOrJSON reports whether data is HCL or JSON rather than YAML. It goes by the first tokens: `key =`, `key {`, `key "label"
// {` or `{ "`. A file with only comments counts as HCL.
func isHCLOrJSON(data []byte) bool {
	l := newLexer(data)
	if l.accept('{') {
		return l.kind == scanner.String
	}
	if l.kind == scanner.EOF {
		return true
	}
	if !l.atName() || strings.HasPrefix(l.text, "-") {
		return false
	}
	for l.atName() {
		l.next()
	}
	return l.kind == '=' || l.kind == '{'
}

// parseHCL reads the literal subset of HCL 1, of which JSON is a special case,
// into the tree that YAML gives. It returns nil for an empty file.
func parseHCL(data []byte) (*yaml.Node, error) {
	p := hclParser{newLexer(data)}
	var root *yaml.Node
	switch p.kind {
	case scanner.EOF:
	case '{':
		root = p.value("file", 0)
		if p.kind != scanner.EOF {
			p.fail(p.line, "text follows the closing }")
		}
	default:
		root = p.body(scanner.EOF, p.line, 1)
	}
	if p.err != nil {
		return nil, p.err
	}
	return root, nil
}

// hclParser stops at the lexer's first fault; the tree is then of no use.
type hclParser struct{ *lexer }

// body reads entries up to and including the token end.
func (p hclParser) body(end rune, line, depth int) *yaml.Node {
	node := &yaml.Node{Kind: yaml.MappingNode, Line: line}
	for p.err == nil && !p.accept(end) {
		switch {
		case p.atName():
			node.Content = append(node.Content, p.entry(depth)...)
			p.accept(',')
		case p.kind == scanner.EOF:
			p.fail(line, "this { is never closed")
		default:
			p.fail(p.line, "expected a key or the end of a block")
		}
	}
	return node
}

// entry returns a key and its value. Each label becomes a nested block, so `a "b" { ... }` is read as `a { b { ... } }`.
func (p hclParser) entry(depth int) []*yaml.Node {
	key := p.scalar("!!str")
	if p.accept('=') || p.accept(':') {
		return []*yaml.Node{key, p.value(key.Value, depth)}
	}
	var labels []*yaml.Node
	for p.atName() {
		labels = append(labels, p.scalar("!!str"))
	}
	if p.kind != '{' {
		p.fail(key.Line, shown(key.Value)+": expected =, : or { after the key")
		return nil
	}
	key.Tag = blockTag
	value := p.value(key.Value, depth+len(labels))
	for i := len(labels) - 1; i >= 0; i-- {
		value = &yaml.Node{Kind: yaml.MappingNode, Line: key.Line, Content: []*yaml.Node{labels[i], value}}
	}
	return []*yaml.Node{key, value}
}

// value reads the value of key, which lies inside depth lists and blocks.
func (p hclParser) value(key string, depth int) *yaml.Node {
	line := p.line
	switch {
	case depth >= maxDepth && (p.kind == '{' || p.kind == '['):
		p.fail(line, fmt.Sprintf("nested more than %d levels deep", maxDepth))
	case p.accept('{'):
		return p.body('}', line, depth+1)
	case p.accept('['):
		return p.list(key, line, depth+1)
	case p.kind == scanner.Ident && p.text == "null":
		return p.scalar("!!null")
	case p.kind == scanner.String, p.kind == scanner.Ident && isLiteral(p.text):
		return p.scalar("!!str")
	default:
		p.fail(line, shown(key)+": expected a value; text needs double quotes")
	}
	return nil
}

func (p hclParser) list(key string, line, depth int) *yaml.Node {
	node := &yaml.Node{Kind: yaml.SequenceNode, Line: line}
	for p.err == nil && !p.accept(']') {
		if p.kind == scanner.EOF {
			p.fail(line, shown(key)+": this [ is never closed")
			break
		}
		node.Content = append(node.Content, p.value(key, depth))
		if !p.accept(',') && p.kind != ']' && p.kind != scanner.EOF {
			p.fail(p.line, shown(key)+": expected , or ]")
		}
	}
	return node
}

func (p hclParser) scalar(tag string) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Tag: tag, Value: p.text, Line: p.line}
	p.next()
	return node
}

// isLiteral reports whether a bare word is a number or a boolean. Any other
// word is the next key after a missing value, or text that lost its quotes.
func isLiteral(word string) bool {
	_, notFloat := strconv.ParseFloat(word, 64)
	_, notInt := strconv.ParseInt(word, 0, 64)
	return notFloat == nil || notInt == nil || strings.EqualFold(word, "true") || strings.EqualFold(word, "false")
}
