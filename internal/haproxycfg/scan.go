// Package haproxycfg reads HAProxy configuration text into sections and words.
// It never writes, and unlike client-native it keeps the order of sections,
// which decides what each one inherits.
package haproxycfg

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// MaxFileSize is about thirty times a file with 10,000 backends.
const MaxFileSize = 256 << 20

// Section is one section of a configuration.
type Section struct {
	Kind string
	Name string
	From string
	// Lines holds the words of each directive, without quotes or comments.
	Lines [][]string
	// Text is the section as it stands in the file, from its heading to its last directive.
	Text string
	// Conditional means that the heading is inside an .if block.
	Conditional bool
}

// Value returns the first argument of the section's last line with a keyword.
func (s Section) Value(keyword string) string {
	value := ""
	for _, words := range s.Lines {
		if words[0] == keyword && len(words) > 1 {
			value = words[1]
		}
	}
	return value
}

// IsProxy reports whether the section is a frontend, a backend or a listen section. Their names can collide
// with those of our backends.
func (s Section) IsProxy() bool {
	return s.Kind == "frontend" || s.Kind == "backend" || s.Kind == "listen"
}

// Read returns the text of a file, or of the .cfg files in a folder, as HAProxy's -f option loads them. It leaves out
// the file at the path skip.
func Read(path, skip string) (string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	if other, err := os.Stat(skip); err == nil && os.SameFile(info, other) {
		return "", nil
	}
	if !info.IsDir() {
		return readFile(path)
	}
	files, err := Expand(path)
	if err != nil {
		return "", err
	}
	var all strings.Builder
	for _, file := range files {
		text, err := Read(file, skip)
		if err != nil {
			return "", err
		}
		all.WriteString(text + "\n")
	}
	return all.String(), nil
}

// Expand lists the files that HAProxy loads for -f path.
func Expand(path string) ([]string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return []string{path}, nil
	}
	entries, err := os.ReadDir(path)
	var files []string
	for _, entry := range entries {
		if name := entry.Name(); !entry.IsDir() && strings.HasSuffix(name, ".cfg") && name[0] != '.' {
			files = append(files, filepath.Join(path, name))
		}
	}
	return files, err
}

func readFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, MaxFileSize+1))
	if len(data) > MaxFileSize {
		return "", fmt.Errorf("%s is larger than %d MiB", path, MaxFileSize>>20)
	}
	return string(data), err
}

// Scan splits a configuration into sections. Lines of both branches of a
// conditional block are kept.
func Scan(text string) []Section {
	var sections []Section
	text = strings.TrimPrefix(text, "\ufeff")
	start, end, depth := 0, 0, 0
	for line := range strings.Lines(text) {
		end += len(line)
		words := split(line)
		if len(words) == 0 {
			continue
		}
		depth += nesting(words[0])
		switch {
		case opensSection(words[0]):
			sections, start = append(sections, newSection(words)), end-len(line)
			sections[len(sections)-1].Conditional = depth > 0
		case len(sections) == 0:
			continue
		default:
			last := &sections[len(sections)-1]
			last.Lines = append(last.Lines, words)
		}
		sections[len(sections)-1].Text = text[start:end]
	}
	return sections
}

func newSection(words []string) Section {
	section := Section{Kind: words[0]}
	rest := words[1:]
	if len(rest) > 0 && (rest[0] != "from" || len(rest) != 2) {
		section.Name, rest = rest[0], rest[1:]
	}
	if len(rest) == 2 && rest[0] == "from" {
		section.From = rest[1]
	}
	return section
}

func opensSection(keyword string) bool {
	switch keyword {
	case "global", "defaults", "frontend", "backend", "listen", "userlist", "peers", "mailers",
		"resolvers", "cache", "program", "http-errors", "ring", "log-forward", "fcgi-app",
		"crt-store", "traces", "acme", "log-profile", "healthcheck":
		return true
	}
	return false
}

// variableMark stands before each $ that HAProxy would expand.
const variableMark = "\x00"

// HasVariable reports whether a word depends on HAProxy's environment, which we don't know.
func HasVariable(word string) bool { return strings.Contains(word, variableMark) }

// AsTyped returns a word without the marks that Scan puts before its variables, for use in a message.
func AsTyped(word string) string { return strings.ReplaceAll(word, variableMark, "") }

// split applies HAProxy's quoting rules.
func split(line string) []string {
	if !strings.ContainsAny(line, `"'\#`) {
		return strings.Fields(line)
	}
	var (
		words  []string
		word   []byte
		inWord bool
		quote  byte
	)
	for i := 0; i < len(line); i++ {
		switch c := line[i]; {
		case c == '\\' && quote != '\'' && i+1 < len(line) && strings.IndexByte(` #\'"$`, line[i+1]) >= 0:
			i++
			word, inWord = append(word, line[i]), true
		case quote == '"' && c == '$':
			word = append(word, variableMark+"$"...)
		case quote != 0 && c == quote:
			quote = 0
		case quote == 0 && (c == '"' || c == '\''):
			quote, inWord = c, true
		case quote == 0 && c == '#':
			i = len(line)
		case quote == 0 && strings.IndexByte(" \t\r\n", c) >= 0:
			if inWord {
				words, word, inWord = append(words, string(word)), word[:0], false
			}
		default:
			word, inWord = append(word, c), true
		}
	}
	if inWord {
		words = append(words, string(word))
	}
	return words
}
