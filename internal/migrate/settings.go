package migrate

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// settings holds Traefik's settings by dotted key, in lower case. Reading a key's value marks it as handled, so that the keys
// which nothing has read can be reported.
type settings map[string]*setting

type setting struct {
	// spelling is the key as the input has it.
	spelling string
	// values has one element, unless the setting is a list.
	values []string
	isRead bool
}

// add flattens a decoded document, or a part of one, into settings under the key spelling. A table in a list gets its index as
// a part of its key.
func (s settings) add(spelling string, node any) error {
	switch node := node.(type) {
	case map[string]any:
		return s.addTable(spelling, node)
	case map[any]any:
		table := map[string]any{}
		for name, child := range node {
			table[fmt.Sprint(name)] = child
		}
		return s.addTable(spelling, table)
	case []map[string]any:
		items := make([]any, len(node))
		for i, table := range node {
			items[i] = table
		}
		return s.addList(spelling, items)
	case []any:
		return s.addList(spelling, node)
	case nil:
		return s.set(spelling, "")
	}
	return s.set(spelling, fmt.Sprint(node))
}

func (s settings) addTable(spelling string, table map[string]any) error {
	if len(table) == 0 {
		return s.set(spelling, "true")
	}
	spellings := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(table)) {
		key := strings.TrimPrefix(spelling+"."+name, ".")
		if other, isTaken := spellings[strings.ToLower(name)]; isTaken {
			return fmt.Errorf("%.200q and %.200q differ only in letter case, so they would be one here: rename one", other, key)
		}
		if parent := strings.ToLower(spelling); strings.Contains(name, ".") && (parent == "http.routers" || parent == "tcp.routers") {
			// Its keys would be taken for those of another router, and what it guards would seem open.
			return fmt.Errorf("the router %.200q has a dot in its name: rename it, or read it with --traefik-api alone", name)
		}
		spellings[strings.ToLower(name)] = key
		if err := s.add(key, table[name]); err != nil {
			return err
		}
	}
	return nil
}

func (s settings) addList(spelling string, items []any) error {
	var values []string
	for i, item := range items {
		if _, isTable := item.(map[string]any); !isTable {
			values = append(values, fmt.Sprint(item))
		} else if err := s.add(spelling+"."+strconv.Itoa(i), item); err != nil {
			return err
		}
	}
	if len(values) == 0 {
		return nil
	}
	return s.set(spelling, values...)
}

func (s settings) set(spelling string, values ...string) error {
	key := strings.ToLower(spelling)
	if known := s[key]; known != nil && !slices.Equal(known.values, values) {
		return fmt.Errorf("%.200q is set twice, to different values", spelling)
	}
	s[key] = &setting{spelling: spelling, values: values}
	return nil
}

// under lists, sorted, a key and all keys below it.
func (s settings) under(key string) (keys []string) {
	for full := range s {
		if rest, found := strings.CutPrefix(full, key); found && (rest == "" || rest[0] == '.') {
			keys = append(keys, full)
		}
	}
	slices.Sort(keys)
	return keys
}

// names lists what comes directly under a key.
func (s settings) names(key string) (names []string) {
	for _, full := range s.under(key) {
		if rest, found := strings.CutPrefix(full, key+"."); found {
			name, _, _ := strings.Cut(rest, ".")
			names = append(names, name)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

func (s settings) has(key string) bool { return len(s.under(key)) > 0 }

// isOn reports whether a key or anything below it is set, and the key's own value is not false.
func (s settings) isOn(key string) bool {
	isOff := s.says(key, false)
	return !isOff && s.has(key)
}

// markRead marks a key and all keys below it as handled.
func (s settings) markRead(key string) {
	for _, full := range s.under(key) {
		s[full].isRead = true
	}
}

func (s settings) remove(key string) {
	for _, full := range s.under(key) {
		delete(s, full)
	}
}

// items returns a key's values, without splitting them at commas, and marks the key as handled.
func (s settings) items(key string) []string {
	found := s[key]
	if found == nil {
		return nil
	}
	found.isRead = true
	return slices.Clone(found.values)
}

func (s settings) text(key string) string { return strings.Join(s.items(key), ",") }

// list returns a key's values, and also splits each at commas and spaces.
func (s settings) list(key string) []string {
	return strings.FieldsFunc(s.text(key), func(r rune) bool { return r == ',' || r == ' ' })
}

func (s settings) is(key, word string) bool { return strings.EqualFold(s.text(key), word) }

// says reports whether a key has this truth value, in any spelling that Traefik takes.
func (s settings) says(key string, want bool) bool {
	value, err := strconv.ParseBool(strings.ToLower(s.text(key)))
	return err == nil && value == want
}

// tagsOf converts a router, service or middleware from a dynamic file to the tags that would define it.
func (s settings) tagsOf(element string) (tags []string) {
	for _, key := range s.under(element) {
		tags = append(tags, "traefik."+key+"="+s.text(key))
	}
	return tags
}
