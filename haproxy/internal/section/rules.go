package section

import (
	"net/url"
	"slices"
	"strings"

	"github.com/haproxytech/client-native/v5/models"
)

// Short ways to write rules. In each, test is the condition, or empty for none.

func ifSo(test string) (cond, condTest string) {
	if test = strings.TrimSpace(test); test == "" {
		return "", ""
	}
	return "if", test
}

func (s *Section) request(test string, rule models.HTTPRequestRule) {
	rule.Cond, rule.CondTest = ifSo(test)
	s.Requests = append(s.Requests, &rule)
}

func (s *Section) set(name, expression, test string) {
	s.request(test, models.HTTPRequestRule{Type: "set-var", VarScope: "txn", VarName: "nomad_" + name, VarExpr: expression})
}

func (s *Section) unset(name, test string) {
	s.request(test, models.HTTPRequestRule{Type: "unset-var", VarScope: "txn", VarName: "nomad_" + name})
}

func (s *Section) deny(status int64, test string) {
	s.request(test, models.HTTPRequestRule{Type: "deny", DenyStatus: &status})
}

// setHeader removes the header if the format is empty.
func (s *Section) setHeader(name, format, test string) {
	if format == "" {
		s.request(test, models.HTTPRequestRule{Type: "del-header", HdrName: name})
	} else {
		s.request(test, models.HTTPRequestRule{Type: "set-header", HdrName: name, HdrFormat: format})
	}
}

// setReplyHeader is setHeader for every reply, HAProxy's own included.
func (s *Section) setReplyHeader(name, format, test string) {
	rule := &models.HTTPAfterResponseRule{Type: "set-header", HdrName: name, HdrFormat: format}
	if format == "" {
		rule.Type = "del-header"
	}
	rule.Cond, rule.CondTest = ifSo(test)
	s.Afters = append(s.Afters, rule)
}

func (s *Section) redirect(code int64, location, test string) {
	s.request(test, models.HTTPRequestRule{Type: "redirect", RedirType: "location", RedirValue: location, RedirCode: &code})
}

func (s *Section) use(backend, test string) {
	rule := &models.BackendSwitchingRule{Name: backend}
	rule.Cond, rule.CondTest = ifSo(test)
	s.Switches = append(s.Switches, rule)
}

// value reads one of our variables.
func value(name string) string { return "var(txn.nomad_" + name + ")" }

// is tests one of our variables.
func is(name, test string) string { return " { " + value(name) + " -m " + test + " }" }

func not(test string) string { return " !" + strings.TrimSpace(test) }

// text is an expression whose value is just this text.
func text(plain string) string {
	return "str(" + strings.ReplaceAll(url.QueryEscape(plain), "+", "%20") + "),url_dec"
}

// maxPerTest keeps a line within HAProxy's 64 words.
const maxPerTest = 32

// markSource sets a variable if the client's address is in some networks, and clears it otherwise.
func (s *Section) markSource(name string, networks []string, test string) {
	s.unset(name, test)
	for some := range slices.Chunk(networks, maxPerTest) {
		s.set(name, "bool(1)", test+" { src "+strings.Join(some, " ")+" }")
	}
}
