package policy

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/go-openapi/strfmt"
	configparser "github.com/haproxytech/client-native/v5/config-parser"
	parseroptions "github.com/haproxytech/client-native/v5/config-parser/options"
	"github.com/haproxytech/client-native/v5/configuration"
	native "github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/internal/rules"
)

// Lines are the operator's own http-request and http-response lines.
type Lines []string

// Check implements Kind.
func (l Lines) Check() error {
	for _, line := range l {
		if _, _, err := parseLine(line); err != nil {
			return err
		}
	}
	return nil
}

// Traits implements Kind. The operator's lines can do anything, so they get the most cautious traits.
func (Lines) Traits() Traits {
	return Traits{Key: "haproxy", Summary: "the operator's lines", Effect: KeepsOut}
}

// Render implements Kind. A line's own condition may hold "or" or be an "unless", and so
// can't be joined with ours. It is therefore tested first, and its result put in a variable.
func (l Lines) Render(b *Builder) {
	const holds = "when"
	b.Set("scheme", rules.Scheme, b.When)
	when, onReply := b.When, b.When
	for _, line := range l {
		// A request that came through the relay has no TLS of its own.
		line = strings.ReplaceAll(line, "{ ssl_fc }", strings.TrimSpace(rules.Is("scheme", "str https")))
		request, response, _ := parseLine(line)
		switch {
		case request != nil && request.Type == "capture":
			renderCapture(b, request)
		case request != nil:
			b.Unset(holds, b.When)
			b.Requests = append(b.Requests, &native.HTTPRequestRule{
				Type: "set-var", VarScope: "txn", VarName: rules.Prefix + holds, VarExpr: "bool(1)", Cond: request.Cond, CondTest: request.CondTest,
			})
			if request.Type == "allow" {
				// HAProxy's own "allow" would also skip the route's other policies. Here it skips only the rest of these lines.
				b.Mark(b.Own("allowed"), when+rules.Has(holds))
				when = b.When + rules.Not(rules.Has(b.Own("allowed")))
				continue
			}
			b.Request(when+rules.Has(holds), *request)
		case response != nil:
			b.Responses = append(b.Responses,
				&native.HTTPResponseRule{Type: "unset-var", VarScope: "txn", VarName: rules.Prefix + holds},
				&native.HTTPResponseRule{
					Type: "set-var", VarScope: "txn", VarName: rules.Prefix + holds, VarExpr: "bool(1)", Cond: response.Cond, CondTest: response.CondTest,
				})
			cond, test := rules.If(onReply + rules.Has(holds))
			if response.Type == "allow" {
				response = &native.HTTPResponseRule{Type: "set-var", VarScope: "txn", VarName: rules.Prefix + b.Own("reply_allowed"), VarExpr: "bool(1)"}
				onReply = b.When + rules.Not(rules.Has(b.Own("reply_allowed")))
			}
			response.Cond, response.CondTest = cond, test
			b.Responses = append(b.Responses, response)
		}
	}
}

// renderCapture adds an "http-request capture" line, which HAProxy accepts only in a frontend.
// The line is not tied to a list, so it also covers the routes that run the entrypoint's
// policies in their backend.
func renderCapture(b *Builder, capture *native.HTTPRequestRule) {
	if !b.Section.IsBackend && !b.Retired {
		b.Requests = append(b.Requests, capture)
	}
}

// Captures reports whether there is a capture line. Such a line works only in the policy of an entrypoint.
func (l Lines) Captures() bool {
	return slices.ContainsFunc(l, func(line string) bool {
		request, _, _ := parseLine(line)
		return request != nil && request.Type == "capture"
	})
}

// Answer predicts what the lines do with a request. It returns the status with which they answer every request, or 0 if they
// let every request go on. isKnown is false if the outcome depends on the request, or on a line whose effect we can't predict.
func (l Lines) Answer() (status int, isKnown bool) {
	for _, line := range l {
		request, response, _ := parseLine(line)
		harmless := []string{"add-header", "set-header", "del-header", "replace-header", "replace-value", "set-var", "capture", "set-log-level"}
		switch {
		case request != nil && slices.Contains(harmless, request.Type), response != nil && slices.Contains(harmless, response.Type):
		case request == nil || request.Cond != "":
			return 0, false
		case request.Type == "deny":
			return int(*cmp.Or(request.DenyStatus, request.ReturnStatusCode, new(int64(http.StatusForbidden)))), true
		case request.Type == "return":
			return int(*cmp.Or(request.ReturnStatusCode, new(int64(http.StatusOK)))), true
		default:
			return 0, false
		}
	}
	return 0, true
}

// parseLine parses one of the operator's lines. On success, exactly one of request and response is set.
func parseLine(line string) (request *native.HTTPRequestRule, response *native.HTTPResponseRule, err error) {
	const kind, name = string(configparser.Frontends), "policy"
	unsupported := fmt.Errorf("%.200q can't be used: a policy takes only http-request and http-response lines whose options are all supported", line)
	if !printable.MatchString(line) {
		return nil, nil, unsupported
	}
	parser, err := configparser.New(parseroptions.String(kind + " " + name + "\n" + line + "\n"))
	if err != nil {
		return nil, nil, unsupported
	}
	requests, _ := configuration.ParseHTTPRequestRules(kind, name, parser)
	responses, _ := configuration.ParseHTTPResponseRules(kind, name, parser)
	var written string
	switch {
	case len(requests) == 1 && requests[0].Validate(strfmt.Default) == nil:
		request = requests[0]
		if action, err := configuration.SerializeHTTPRequestRule(*request); err == nil {
			written = "http-request " + action.String()
		}
	case len(responses) == 1 && responses[0].Validate(strfmt.Default) == nil:
		response = responses[0]
		if action, err := configuration.SerializeHTTPResponseRule(*response); err == nil {
			written = "http-response " + action.String()
		}
	}
	// client-native silently drops the words that it does not know. To detect that, compare the number of
	// words. The text itself may differ: client-native writes "deny_status" for "status", for example.
	if written == "" || len(strings.Fields(written)) < len(strings.Fields(line)) {
		return nil, nil, unsupported
	}
	return request, response, nil
}
