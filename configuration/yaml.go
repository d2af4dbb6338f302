package configuration

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"
)

// parseYAML returns the file's one document, or nil if it has none.
func parseYAML(data []byte) (*yaml.Node, error) {
	var root *yaml.Node
	stream := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var document yaml.Node
		err := stream.Decode(&document)
		switch {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, syntaxError(err, data)
		case document.Content[0].ShortTag() == "!!null":
			continue
		case root != nil:
			return nil, fmt.Errorf("%d: a second YAML document starts here: the file should hold one", document.Line)
		}
		root = document.Content[0]
		if err := checkDepth(root, 1); err != nil {
			return nil, err
		}
	}
}

func checkDepth(node *yaml.Node, depth int) error {
	if depth > maxDepth && node.Kind != yaml.ScalarNode {
		return fmt.Errorf("%d: nested more than %d levels deep", node.Line, maxDepth)
	}
	for _, child := range node.Content {
		if err := checkDepth(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// syntaxError rewords the library's error, which is plain text and often gives
// the line where the enclosing block starts.
func syntaxError(err error, data []byte) error {
	const quoteStar = "quote a value that starts with * or &"
	line, cause := 1, strings.TrimPrefix(err.Error(), "yaml: ")
	if _, err := fmt.Sscanf(cause, "line %d:", &line); err == nil {
		_, cause, _ = strings.Cut(cause, ": ")
	}
	// This is the only syntax error that quotes the file.
	if name, found := strings.CutPrefix(cause, "unknown anchor '"); found {
		name, _, _ = strings.Cut(name, "'")
		if before, _, found := bytes.Cut(data, []byte("*"+name)); found {
			line = 1 + bytes.Count(before, []byte("\n"))
		}
		cause = "unknown anchor: " + quoteStar
	}
	// The library's messages don't name these causes. Two of them, a tab and a no-break space, are invisible in an editor.
	switch {
	case strings.Contains(cause, "expected alphabetic or numeric"):
		cause = quoteStar
	case strings.Contains(cause, "cannot start any token"):
		cause = "found a tab, `, @ or %: indent with spaces, and quote a value that starts with such a sign"
	case bytes.Contains(data, []byte(":\u00a0")):
		cause += "; a colon is followed by a no-break space"
	}
	return fmt.Errorf("%d: invalid YAML on or after this line: %s", line, cause)
}
