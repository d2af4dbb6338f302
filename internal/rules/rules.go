// Package rules builds HAProxy's HTTP rules as client-native models.
//
// Each method that adds a rule takes its condition as "when". A condition is tests from Is, Has,
// Not and the like, joined with +. All of them must hold. An empty condition always holds.
// Variables are named without their common prefix.
package rules

import (
	"net/http"
	"net/netip"
	"strings"

	"github.com/haproxytech/client-native/v5/models"
)

// Rules are the HTTP rules of one section.
type Rules struct {
	Requests  []*models.HTTPRequestRule
	Responses []*models.HTTPResponseRule
	// Afters are http-after-response rules. Unlike Responses, they also apply to HAProxy's own replies.
	Afters []*models.HTTPAfterResponseRule
}

// If returns a condition as the values for a model's Cond and CondTest fields.
func If(when string) (cond, condTest string) {
	when = strings.TrimSpace(when)
	if when == "" {
		return "", ""
	}
	return "if", when
}

// Request adds any http-request rule.
func (r *Rules) Request(when string, rule models.HTTPRequestRule) {
	rule.Cond, rule.CondTest = If(when)
	r.Requests = append(r.Requests, &rule)
}

// After adds any http-after-response rule.
func (r *Rules) After(when string, rule models.HTTPAfterResponseRule) {
	rule.Cond, rule.CondTest = If(when)
	r.Afters = append(r.Afters, &rule)
}

// Set sets a variable. If the expression has no value, the variable stays as it is.
func (r *Rules) Set(name, expression, when string) {
	r.Request(when, models.HTTPRequestRule{Type: "set-var", VarScope: "txn", VarName: Prefix + name, VarExpr: expression})
}

// Mark sets a variable whose only use is to be tested with Has.
func (r *Rules) Mark(name, when string) { r.Set(name, "bool(1)", when) }

// Unset removes a variable.
func (r *Rules) Unset(name, when string) {
	r.Request(when, models.HTTPRequestRule{Type: "unset-var", VarScope: "txn", VarName: Prefix + name})
}

// Deny ends a request with HAProxy's page for a status.
func (r *Rules) Deny(status int64, when string) {
	r.Request(when, models.HTTPRequestRule{Type: "deny", DenyStatus: &status})
}

// Answer ends a request with a status and no body.
func (r *Rules) Answer(status int64, when string) {
	r.Request(when, models.HTTPRequestRule{Type: "return", ReturnStatusCode: &status})
}

// AnswerText ends a request with a status and a plain text, which is given as a log format.
func (r *Rules) AnswerText(status int64, format, when string) {
	r.Request(when, models.HTTPRequestRule{
		Type: "return", ReturnStatusCode: &status, ReturnContentType: new("text/plain"), ReturnContentFormat: "lf-string", ReturnContent: format,
	})
}

// SetHeader sets a header of the request. An empty format removes the header.
func (r *Rules) SetHeader(name, format, when string) {
	if format == "" {
		r.Request(when, models.HTTPRequestRule{Type: "del-header", HdrName: name})
		return
	}
	r.Request(when, models.HTTPRequestRule{Type: "set-header", HdrName: name, HdrFormat: format})
}

// AddHeader adds a header to the request, after any of the same name.
func (r *Rules) AddHeader(name, format, when string) {
	r.Request(when, models.HTTPRequestRule{Type: "add-header", HdrName: name, HdrFormat: format})
}

// SetReplyHeader is SetHeader for every reply, HAProxy's own included.
func (r *Rules) SetReplyHeader(name, format, when string) {
	if format == "" {
		r.After(when, models.HTTPAfterResponseRule{Type: "del-header", HdrName: name})
		return
	}
	r.After(when, models.HTTPAfterResponseRule{Type: "set-header", HdrName: name, HdrFormat: format})
}

// SetPath replaces the request's path.
func (r *Rules) SetPath(format, when string) {
	r.Request(when, models.HTTPRequestRule{Type: "set-path", PathFmt: format})
}

// Redirect sends the client to a location. Browsers turn a request into a GET
// after 301 and 302, so any other method gets 308 or 307.
func (r *Rules) Redirect(location string, permanent bool, when string) {
	forGet, forOthers := int64(http.StatusFound), int64(http.StatusTemporaryRedirect)
	if permanent {
		forGet, forOthers = http.StatusMovedPermanently, http.StatusPermanentRedirect
	}
	r.Request(when+" { method GET }", models.HTTPRequestRule{Type: "redirect", RedirType: "location", RedirValue: location, RedirCode: &forGet})
	r.Request(when, models.HTTPRequestRule{Type: "redirect", RedirType: "location", RedirValue: location, RedirCode: &forOthers})
}

// MarkSource sets a variable if the client's address is in one of the networks, and removes it otherwise.
func (r *Rules) MarkSource(name string, networks []netip.Prefix, when string) {
	r.Unset(name, when)
	for _, test := range SourceIn(networks) {
		r.Mark(name, when+test)
	}
}
