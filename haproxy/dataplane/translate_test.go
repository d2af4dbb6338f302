package dataplane

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
	"github.com/haproxynomad/haproxy-nomad/internal/sections"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func everyOption() plan.Config {
	tuned := backendNamed("tuned", serving(1001), plan.Slot{State: plan.Held, Address: serving(1002).Address, CheckPort: 1003},
		plan.Slot{Link: plan.Link{TLS: true, H2: true}})
	tuned.Settings = plan.Settings{
		Mode: plan.ModeHTTP, ForceMode: true, Balance: "uri", MaxConn: 25, ServerTimeout: time.Minute, TunnelTimeout: time.Hour, Cookie: "visit",
		Check: plan.Check{Kind: plan.CheckHTTP, Method: "HEAD", Path: "/up?a=1", Host: "example.com", Interval: time.Minute, Timeout: time.Second, Direct: true, TLS: true},
	}
	linked := backendNamed("linked",
		plan.Slot{Link: plan.Link{Backup: true, ProxyProtocol: 1}}, plan.Slot{Link: plan.Link{H2: true, ProxyProtocol: 2}},
		plan.Slot{Link: plan.Link{TLS: true, H2: true, CAFile: "/ca.pem"}})
	linked.Settings.Check = plan.Check{Kind: plan.CheckHTTP, Method: "GET", Path: "/", Interval: 300 * time.Millisecond, Timeout: time.Second}
	stream := backendNamed("stream")
	stream.Settings = plan.Settings{Defaults: "stream", Mode: plan.ModeTCP, Balance: "leastconn", Check: plan.Check{Kind: plan.CheckTCP, Interval: time.Second, Timeout: time.Second}}
	return plan.Config{Backends: []*plan.Backend{linked, backendNamed("plain"), stream, tuned}, Frontends: []plan.Frontend{
		{Name: "nomad-http", Bind: "127.0.0.1:8080", RoutesMap: "/routes.map"},
		{Name: "nomad-https", Bind: "[::1]:8443", RoutesMap: "/routes.map", CertDir: "/certs"},
		{Name: "nomad-tcp", Bind: ":5432", Backend: stream.Name},
	}}
}

// meaning lists the lines of our sections in a form that ignores spelling: the
// order of options, the unit "ms" and a bind's name. Rules keep their order.
func meaning(text string) (lines []string) {
	for _, section := range haproxycfg.Scan(text) {
		if !sections.IsOurs(section) {
			continue
		}
		var ordered []string
		for _, words := range section.Lines {
			line := strings.ReplaceAll(strings.Join(words, " ")+" ", " name main ", " ")
			line = strings.ReplaceAll(line, "0ms ", "0 ")
			if words[0] == "http-request" || words[0] == "http-check" {
				ordered = append(ordered, line)
				continue
			}
			if words[0] == "default-server" {
				// They add up, on one line or on several.
				for _, option := range optionsOf(strings.Fields(line)[1:]) {
					lines = append(lines, section.Name+": default-server "+option)
				}
				continue
			}
			if words[0] == "server" || words[0] == "bind" {
				line = strings.Join(optionsOf(strings.Fields(line)), ", ")
			}
			lines = append(lines, section.Name+": "+line)
		}
		for _, keyword := range []string{"http-request", "http-check"} {
			rules := slices.DeleteFunc(slices.Clone(ordered), func(line string) bool { return !strings.HasPrefix(line, keyword) })
			lines = append(lines, section.Name+" from "+section.From+": "+strings.Join(rules, "; "))
		}
	}
	slices.Sort(lines)
	return lines
}

// optionsOf joins each option to its argument, and sorts them.
func optionsOf(words []string) (options []string) {
	takesArgument := strings.Fields("weight port verify ca-file proto alpn check-alpn crt inter fastinter downinter rise fall maxconn")
	for i := 0; i < len(words); i++ {
		option := words[i]
		if slices.Contains(takesArgument, option) {
			i++
			option += " " + words[i]
		}
		options = append(options, option)
	}
	slices.Sort(options)
	return options
}

func TestTransactionSaysWhatTheTextSays(t *testing.T) {
	onEveryAPI(t, func(t *testing.T, start startAPI) {
		h := startHAProxy(t, strings.Replace(operatorConfig(t), "defaults\n", "defaults stream\n  mode tcp\n\ndefaults main\n", 1))
		target := connect(t, start(t, h))
		doc, err := target.read(t.Context())
		testbed.Must(t, err)
		edits, err := doc.edits(everyOption())
		testbed.Must(t, err)
		d, err := target.api.dialect(t.Context())
		testbed.Must(t, err)

		id, err := target.stage(t.Context(), doc.version, d.calls(edits, "main"))
		testbed.Must(t, err)
		defer target.abandon(t.Context(), id)
		get := request{path: rawPath}.with("transaction_id", id)
		body, err := target.api.do(t.Context(), get)
		staged := string(body)
		if d == v2 {
			var reply struct{ Data string }
			reply, err = fetch[struct{ Data string }](t.Context(), target.api, get)
			staged = reply.Data
		}
		testbed.Must(t, err)

		got, want := meaning(staged), meaning(doc.edited(edits))
		if !slices.Equal(got, want) {
			t.Errorf("the transaction holds\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
		}
	})
}
