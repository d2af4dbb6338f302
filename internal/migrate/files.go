// Package migrate works out the config that takes over from a Traefik, and which services will work with it.
package migrate

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/BurntSushi/toml"
	"go.yaml.in/yaml/v3"
)

const maxFileSize = 4 << 20

// settings are Traefik's files as keys with dots, in lower case. A list is its items with commas.
type settings map[string]string

func (s settings) read(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	var tree map[string]any
	switch ending := strings.ToLower(filepath.Ext(path)); {
	case err != nil:
	case len(data) > maxFileSize:
		err = errors.New("it is larger than 4 MiB")
	case ending == ".toml":
		err = toml.Unmarshal(data, &tree)
	case ending == ".yaml" || ending == ".yml":
		err = yaml.Unmarshal(data, &tree)
	default:
		err = errors.New("its name must end in .yaml, .yml or .toml")
	}
	isTraefiks := func(key string) bool {
		return slices.Contains(strings.Fields("entrypoints providers certificatesresolvers serverstransport http tcp udp tls"), strings.ToLower(key))
	}
	if err == nil && !slices.ContainsFunc(slices.Collect(maps.Keys(tree)), isTraefiks) {
		err = errors.New("it has none of Traefik's entrypoints, providers, resolvers or middlewares")
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	s.flatten("", tree)
	return nil
}

func (s settings) flatten(key string, node any) {
	switch node := node.(type) {
	case map[string]any:
		for name, child := range node {
			s.flatten(strings.TrimPrefix(key+"."+strings.ToLower(name), "."), child)
		}
		if len(node) == 0 {
			s[key] = "true"
		}
	case []map[string]any:
		for _, item := range node {
			s.flatten(key, item)
		}
	case []any:
		var items []string
		for _, item := range node {
			if _, isTable := item.(map[string]any); isTable {
				s.flatten(key, item)
			} else {
				items = append(items, fmt.Sprint(item))
			}
		}
		s[key] = strings.Join(items, ",")
	case nil:
		s[key] = ""
	default:
		s[key] = fmt.Sprint(node)
	}
}

// names lists what comes directly under a key.
func (s settings) names(key string) (names []string) {
	for full := range s {
		if rest, found := strings.CutPrefix(full, key+"."); found {
			name, _, _ := strings.Cut(rest, ".")
			names = append(names, name)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

func (s settings) has(key string) bool {
	_, found := s[key]
	return found || len(s.names(key)) > 0
}

func (s settings) is(key, word string) bool { return strings.EqualFold(s[key], word) }

// says reports whether a key has this truth value, in any spelling that Traefik takes.
func (s settings) says(key string, want bool) bool {
	value, err := strconv.ParseBool(strings.ToLower(s[key]))
	return err == nil && value == want
}

func (s settings) list(key string) []string {
	return strings.FieldsFunc(s[key], func(r rune) bool { return r == ',' || r == ' ' })
}
