package configuration

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/haproxynomad/haproxy-nomad/models"
)

// Nomads is the list `service_discovery.nomads` as a field of another program's
// configuration struct, such as the Data Plane API's:
//
//	Nomads *configuration.Nomads `yaml:"nomads,omitempty"`
//
// It works with versions 2 and 3 of the YAML library. It is written back with
// the keys and values that it was read with, even if they are not valid.
type Nomads struct{ value hostValue }

// UnmarshalYAML stores the block without validating it.
func (n *Nomads) UnmarshalYAML(unmarshal func(any) error) error {
	return n.value.UnmarshalYAML(unmarshal)
}

// MarshalYAML returns the block as it was read.
func (n Nomads) MarshalYAML() (any, error) { return n.value.MarshalYAML() }

// Sources decodes the block as Load would if it were in the file at path. The sources that it returns are valid, and have their
// ids and defaults. If n is nil, there are no sources.
func (n *Nomads) Sources(path string) ([]models.Nomad, error) {
	if n == nil {
		return nil, nil
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	// The host's parser gives no line numbers, so an entry's number stands in for them.
	root := n.value.node(1)
	if n.value.list != nil {
		for i, item := range n.value.list {
			root.Content[i] = item.node(i + 1)
		}
	}
	d := decoder{dir: dir}
	if err := d.each(entry{key: "nomads", line: 1, value: root}, d.addSource); err != nil {
		return nil, fmt.Errorf("%s: service_discovery.nomads, entry %w", path, err)
	}
	return d.file.Sources, nil
}

// Settings is the block `haproxy_nomad` as a field of another program's configuration struct, as Nomads is for the sources:
//
//	HAProxyNomad *configuration.Settings `yaml:"haproxy_nomad,omitempty"`
type Settings struct{ value hostValue }

// UnmarshalYAML stores the block without validating it.
func (s *Settings) UnmarshalYAML(unmarshal func(any) error) error {
	return s.value.UnmarshalYAML(unmarshal)
}

// MarshalYAML returns the block as it was read.
func (s Settings) MarshalYAML() (any, error) { return s.value.MarshalYAML() }

// File decodes the block as Load would if it were in the file at path. It also reads the files that policies name, such as
// files of users. If s is nil, the result has no settings.
func (s *Settings) File(path string) (*File, error) {
	dir, err := filepath.Abs(filepath.Dir(path))
	d := decoder{dir: dir, file: File{Path: path}}
	if s == nil || err != nil {
		return &d.file, err
	}
	if err := d.fields(entry{key: "haproxy_nomad", value: s.value.node(0)}, d.setting); err != nil {
		// The host's parser gives no line numbers.
		return nil, fmt.Errorf("%s: haproxy_nomad: %s", path, strings.TrimPrefix(err.Error(), "0: "))
	}
	return &d.file, nil
}

// hostValue is a value as a host's YAML parser gave it. At most one field is set.
type hostValue struct {
	// text is a scalar exactly as it was written, so that `name: no` and `name: 010` stay strings.
	text   *string
	list   []*hostValue
	fields map[string]*hostValue
}

func (v *hostValue) UnmarshalYAML(unmarshal func(any) error) error {
	var text string
	if unmarshal(&text) == nil {
		v.text = &text
		return nil
	}
	if unmarshal(&v.list) == nil {
		return nil
	}
	return unmarshal(&v.fields)
}

func (v hostValue) MarshalYAML() (any, error) {
	switch {
	case v.list != nil:
		return v.list, nil
	case v.fields != nil:
		return v.fields, nil
	case v.text == nil:
		return nil, nil
	}
	// Return numbers and booleans with their own types. As strings, the YAML library would write them in quotes.
	if number, err := strconv.Atoi(*v.text); err == nil && strconv.Itoa(number) == *v.text {
		return number, nil
	}
	if *v.text == "true" || *v.text == "false" {
		return *v.text == "true", nil
	}
	return *v.text, nil
}

func (v *hostValue) node(line int) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null", Line: line}
	switch {
	case v == nil:
	case v.text != nil:
		node.Tag, node.Value = "!!str", *v.text
	case v.list != nil:
		node.Kind, node.Tag = yaml.SequenceNode, "!!seq"
		for _, item := range v.list {
			node.Content = append(node.Content, item.node(line))
		}
	case v.fields != nil:
		node.Kind, node.Tag = yaml.MappingNode, "!!map"
		for _, key := range slices.Sorted(maps.Keys(v.fields)) {
			node.Content = append(node.Content, (&hostValue{text: &key}).node(line), v.fields[key].node(line))
		}
	}
	return node
}
