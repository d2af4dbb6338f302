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
// It works with versions 2 and 3 of the YAML library, and is written back with
// the keys and values that it was read with, also if they have a fault.
type Nomads struct{ value hostValue }

// UnmarshalYAML keeps the block, and judges nothing in it.
func (n *Nomads) UnmarshalYAML(unmarshal func(any) error) error {
	return n.value.UnmarshalYAML(unmarshal)
}

// MarshalYAML gives the block back.
func (n Nomads) MarshalYAML() (any, error) { return n.value.MarshalYAML() }

// Sources reads the block as Load would in the file at path: the sources are
// valid, and have their ids and defaults. A nil block has none.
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

// UnmarshalYAML keeps the block, and judges nothing in it.
func (s *Settings) UnmarshalYAML(unmarshal func(any) error) error {
	return s.value.UnmarshalYAML(unmarshal)
}

// MarshalYAML gives the block back.
func (s Settings) MarshalYAML() (any, error) { return s.value.MarshalYAML() }

// File reads the block as Load would in the file at path, and the files of users that it names. A nil block sets nothing.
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
	// text is a scalar as it was typed: `name: no` and `name: 010` are names.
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
	// A string that looks like a number or a boolean would be written in quotes.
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
