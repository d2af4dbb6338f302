package configuration

import (
	"fmt"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// entry is a key with its value, or an item of a list under the list's key.
type entry struct {
	key   string
	line  int
	value *yaml.Node
	// isBlock marks HCL's `key { ... }`, which is repeated to make a list.
	isBlock bool
}

func (e entry) is(name string) bool { return fold(e.key) == fold(name) }

func (e entry) fail(format string, args ...any) error {
	return fmt.Errorf("%d: %s: %s", e.line, shown(e.key), fmt.Sprintf(format, args...))
}

func (e entry) unknown(known ...string) error {
	if name, edits := nearest(e.key, known...); edits <= len(name)/3+1 {
		return e.fail("unknown key; did you mean %s?", name)
	}
	return e.fail("unknown key; the keys here are %s", strings.Join(known, ", "))
}

// isNull reports whether the key has no value, which counts as not set.
func (e entry) isNull() bool { return e.value.ShortTag() == "!!null" }

func (e entry) text() (string, error) {
	switch {
	case e.isNull():
		return "", nil
	case e.value.Kind != yaml.ScalarNode:
		return "", e.fail("should be a single value, not a list or a block")
	case e.value.Style&yaml.TaggedStyle != 0 && (!strings.HasPrefix(e.value.Tag, "!!") || e.value.Tag == "!!binary"):
		return "", e.fail("YAML tags are not supported: quote a value that starts with !")
	}
	return strings.TrimSpace(e.value.Value), nil
}

func (e entry) number() (*int64, error) {
	text, err := e.text()
	if err != nil || e.isNull() {
		return nil, err
	}
	// Tools that hold every number as a float write 10 as 10.0.
	n, err := strconv.ParseInt(strings.TrimSuffix(text, ".0"), 10, 64)
	if err != nil {
		return nil, e.fail("should be a whole number, without a unit")
	}
	return &n, nil
}

func (e entry) boolean() (*bool, error) {
	text, err := e.text()
	if err != nil || e.isNull() {
		return nil, err
	}
	switch strings.ToLower(text) {
	case "true", "yes", "on", "1":
		return new(true), nil
	case "false", "no", "off", "0":
		return new(false), nil
	}
	return nil, e.fail("should be true or false")
}

// each visits the items of a list. A lone value is a list of one.
func (d *decoder) each(list entry, visit func(entry) error) error {
	if list.isNull() {
		return nil
	}
	if list.value.Kind != yaml.SequenceNode {
		return visit(list)
	}
	if err := d.count(list); err != nil {
		return err
	}
	for _, item := range list.value.Content {
		if err := visit(entry{key: list.key, line: item.Line, value: dealias(item)}); err != nil {
			return err
		}
	}
	return nil
}

// fields visits the entries of a mapping, and refuses a key that comes twice.
func (d *decoder) fields(parent entry, visit func(entry) error) error {
	entries, err := d.entries(parent, fold)
	if err != nil {
		return err
	}
	seen := keySet{}
	for _, e := range entries {
		if err := seen.add(e); err != nil {
			return err
		}
		if err := visit(e); err != nil {
			return err
		}
	}
	return nil
}

// entries returns a mapping's own entries, followed by the entries that YAML merge keys (<<) add. A merged entry is skipped if
// its key is present already. Two keys are the same if canonical returns the same string for them.
func (d *decoder) entries(parent entry, canonical func(string) string) ([]entry, error) {
	var all []entry
	taken := map[string]bool{}
	visited := map[*yaml.Node]bool{}
	var collect func(entry) error
	collect = func(from entry) error {
		if from.isNull() || visited[from.value] {
			return nil
		}
		visited[from.value] = true
		own, merges, err := d.split(from)
		if err != nil {
			return err
		}
		for _, e := range own {
			if !taken[canonical(e.key)] {
				all = append(all, e)
			}
		}
		for _, e := range own {
			taken[canonical(e.key)] = true
		}
		for _, merge := range merges {
			if err := d.each(merge, collect); err != nil {
				return err
			}
		}
		return nil
	}
	if err := collect(parent); err != nil {
		return nil, err
	}
	return all, nil
}

// split separates a mapping's merge keys from its other entries.
func (d *decoder) split(parent entry) (own, merges []entry, err error) {
	if parent.value.Kind != yaml.MappingNode {
		return nil, nil, parent.fail("should be a block of keys and values")
	}
	content := parent.value.Content
	for i := 0; i < len(content); i += 2 {
		key := dealias(content[i])
		e := entry{key: key.Value, line: content[i].Line, value: dealias(content[i+1]), isBlock: key.Tag == blockTag}
		if key.Tag == "!!merge" {
			merges = append(merges, e)
		} else {
			own = append(own, e)
		}
	}
	return own, merges, d.count(parent)
}

func (d *decoder) count(e entry) error {
	if d.values += len(e.value.Content); d.values > maxValues {
		return e.fail("the file expands to more than %d keys and values", maxValues)
	}
	return nil
}

func dealias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}
