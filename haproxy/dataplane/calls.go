package dataplane

import (
	"encoding/json"
	"net/http"
	"slices"

	"github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/section"
)

// calls returns the requests that make the edits within a transaction. Each section names its defaults section explicitly,
// since the API reorders the defaults sections when it writes the file.
func (d dialect) calls(edits []section.Edit, lastDefaults string) []request {
	var calls []request
	for _, edit := range edits {
		collection := "configuration/" + string(edit.Kind) + "s"
		if edit.Stored != nil {
			calls = append(calls, request{method: http.MethodDelete, path: join(collection, edit.Name), long: true})
		}
		wanted := edit.Models()
		if wanted == nil {
			continue
		}
		wanted.SetFrom(defaultsOf(edit, wanted.From(), lastDefaults))
		if d == v2 {
			calls = append(calls, piecewise(collection, wanted)...)
		} else {
			calls = append(calls, whole(collection, wanted))
		}
	}
	return calls
}

// lacksCalls reports whether an edit has lines for which we make no API call, so that the whole text must be sent. We have calls
// only for frontends and backends, and not for error pages or for all that the relay and a shared port need.
func lacksCalls(edit section.Edit) bool {
	if !edit.IsProxy() || section.FrontendOfCompanion(edit.Name) != "" {
		return true
	}
	wanted := edit.Models()
	return wanted != nil && wanted.HasErrorPages()
}

func create[Body any](path string, body Body) request {
	return withJSON(request{method: http.MethodPost, path: path, long: true}, body)
}

func createBare(collection string, s *section.Section) request {
	if s.Frontend != nil {
		return create(collection, s.Frontend)
	}
	return create(collection, s.Backend)
}

// piecewise creates a section on v2, which takes its lists one line at a time.
func piecewise(collection string, s *section.Section) []request {
	lines := slices.Concat(
		createEach("binds", s.Binds), createEach("http_request_rules", s.Requests),
		createEach("http_response_rules", s.Responses), createEach("http_after_response_rules", s.Afters), createEach("tcp_request_rules", s.TCPRequests),
		createEach("http_checks", s.Checks), createEach("servers", s.Servers))
	calls := []request{createBare(collection, s)}
	for _, call := range lines {
		calls = append(calls, call.with("parent_type", string(s.Kind)).with("parent_name", s.Name))
	}
	for _, call := range createEach("backend_switching_rules", s.Switches) {
		calls = append(calls, call.with("frontend", s.Name))
	}
	return calls
}

func createEach[Model any](collection string, list []Model) (calls []request) {
	for _, item := range list {
		calls = append(calls, create("configuration/"+collection, item))
	}
	return calls
}

// lists is how v3 spells a section's lists, beside the section's own fields.
type lists struct {
	Binds       map[string]*models.Bind         `json:"binds,omitempty"`
	Requests    []*models.HTTPRequestRule       `json:"http_request_rule_list,omitempty"`
	Checks      []*models.HTTPCheck             `json:"http_check_list,omitempty"`
	Switches    []*models.BackendSwitchingRule  `json:"backend_switching_rule_list,omitempty"`
	Servers     map[string]*models.Server       `json:"servers,omitempty"`
	Responses   []*models.HTTPResponseRule      `json:"http_response_rule_list,omitempty"`
	Afters      []*models.HTTPAfterResponseRule `json:"http_after_response_rule_list,omitempty"`
	TCPRequests []*models.TCPRequestRule        `json:"tcp_request_rule_list,omitempty"`
}

// whole creates a section on v3, in one call.
func whole(collection string, s *section.Section) request {
	children := lists{
		Binds: map[string]*models.Bind{}, Requests: s.Requests, Checks: s.Checks, Switches: s.Switches, Servers: map[string]*models.Server{},
		Responses: s.Responses, Afters: s.Afters, TCPRequests: s.TCPRequests,
	}
	for _, bind := range s.Binds {
		children.Binds[bind.Name] = bind
	}
	for _, server := range s.Servers {
		children.Servers[server.Name] = server
	}
	// Decoding both into one map merges them. Neither can fail: both were just encoded.
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(createBare(collection, s).body, &fields)
	_ = json.Unmarshal(create(collection, children).body, &fields)
	return create(collection, fields).with("full_section", "true")
}
