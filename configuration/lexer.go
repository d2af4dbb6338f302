package configuration

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"text/scanner"
	"unicode"
)

// lexer splits HCL or JSON into words, strings and punctuation. Its messages
// never quote the input.
type lexer struct {
	scanner scanner.Scanner
	// kind is scanner.Ident, scanner.String, scanner.EOF or the character itself.
	kind rune
	text string
	line int
	// err is the first fault.
	err error
}

func newLexer(data []byte) *lexer {
	l := &lexer{}
	l.scanner.Init(strings.NewReader(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))))
	// Scan numbers as words, and leave strings to quoted: Go's rules for both differ from HCL's.
	l.scanner.Mode = scanner.ScanIdents | scanner.ScanComments | scanner.SkipComments
	l.scanner.IsIdentRune = func(r rune, _ int) bool {
		return unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("_-+.", r)
	}
	l.scanner.Error = func(s *scanner.Scanner, message string) { l.fail(s.Pos().Line, message) }
	l.next()
	return l
}

func (l *lexer) fail(line int, cause string) {
	if l.err == nil {
		l.err = fmt.Errorf("%d: %s", line, cause)
	}
}

func (l *lexer) next() {
	// The scanner skips only ASCII white space; pasted text has no-break spaces.
	for l.kind = l.scanner.Scan(); l.kind == '#' || unicode.IsSpace(l.kind); l.kind = l.scanner.Scan() {
		if l.kind == '#' {
			l.restOfLine()
		}
	}
	l.text, l.line = l.scanner.TokenText(), max(l.scanner.Line, 1)
	switch {
	case l.kind == '"':
		l.kind, l.text = scanner.String, l.quoted()
	case l.kind == '<' && l.scanner.Peek() == '<':
		l.kind, l.text = scanner.String, l.heredoc()
	}
}

// accept moves past the current token if it is of the given kind.
func (l *lexer) accept(kind rune) bool {
	if l.kind != kind {
		return false
	}
	l.next()
	return true
}

func (l *lexer) atName() bool { return l.kind == scanner.Ident || l.kind == scanner.String }

func (l *lexer) restOfLine() string {
	var text strings.Builder
	for r := l.scanner.Next(); r != '\n' && r != scanner.EOF; r = l.scanner.Next() {
		text.WriteRune(r)
	}
	return text.String()
}

func (l *lexer) quoted() string {
	var body strings.Builder
	for escaped := false; ; {
		r := l.scanner.Next()
		if r == '\n' || r == scanner.EOF {
			l.fail(l.line, "a string has no closing quote")
			return ""
		}
		if r == '"' && !escaped {
			break
		}
		escaped = r == '\\' && !escaped
		body.WriteRune(r)
	}
	literal := `"` + body.String() + `"`
	// HCL's escapes are Go's; JSON adds \/ and surrogate pairs.
	text, err := strconv.Unquote(literal)
	if err != nil && json.Unmarshal([]byte(literal), &text) != nil {
		l.fail(l.line, `a string has an unknown escape: write a backslash as \\`)
	}
	return text
}

func (l *lexer) heredoc() string {
	marker := strings.Trim(l.restOfLine(), "<- \t")
	var lines []string
	for marker != "" && l.scanner.Peek() != scanner.EOF {
		line := l.restOfLine()
		if strings.TrimSpace(line) == marker {
			return strings.Join(lines, "\n")
		}
		lines = append(lines, line)
	}
	l.fail(l.line, "a << text has no closing marker")
	return ""
}
