package scanner

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/section"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
)

// inherited is what one defaults section passes on.
type inherited struct {
	plan.Inheritance
	// mode is empty if it depends on an .if block or a variable.
	mode       plan.Mode
	algorithm  string
	consistent bool
	noVerify   bool
	hasRules   bool
	undo       []string
	timeouts   map[string]string
}

// inheritAll returns what each defaults section passes on, by the section's name. The key "" stands for the last section.
func inheritAll(sections []haproxycfg.Section) map[string]inherited {
	all := map[string]inherited{"": {mode: plan.ModeTCP}}
	proxy, server := proxyKeywords(), serverKeywords()
	for _, defaults := range sections {
		if defaults.Kind != "defaults" {
			continue
		}
		in := inherited{mode: plan.ModeTCP}
		if parent, known := all[defaults.From]; known && defaults.From != "" {
			in = parent
			in.undo, in.Warnings = slices.Clone(parent.undo), slices.Clone(parent.Warnings)
		}
		in.timeouts = maps.Collect(maps.All(in.timeouts))
		for words, inDoubt := range defaults.Directives() {
			in.readLine(proxy, words, inDoubt)
			if words[0] == "default-server" {
				in.readServer(server, words[1:], inDoubt)
			}
		}
		if earlier := all[""]; defaults.Conditional {
			// This section is in an .if block, so HAProxy may skip it and use the previous one. Allow for both.
			in.mode, in.undo = "", append(in.undo, earlier.undo...)
			in.Unprobed = in.Unprobed || earlier.Unprobed || in.Link != earlier.Link
			in.FixedSlots = in.FixedSlots || earlier.FixedSlots || in.ServerWords != earlier.ServerWords
		}
		all[defaults.Name], all[""] = in, in
	}
	return all
}

func (in *inherited) readLine(table keywords, words []string, inDoubt bool) {
	if words[0] == "no" || words[0] == "default" {
		return
	}
	name, argument := words[0], ""
	if len(words) > 1 {
		argument = words[1]
	}
	if _, known := table[name+" "+argument]; known {
		name += " " + argument
	}
	in.treat(table[name], name)
	switch name {
	case "mode":
		in.mode = plan.Mode(argument)
		if inDoubt || haproxycfg.HasVariable(argument) {
			in.mode = ""
		}
	case "timeout":
		in.timeouts[argument] = words[len(words)-1]
	case "log-format":
		// These fields need HTTP, as those of `option httplog` do.
		if strings.Contains(argument, "%tr") || strings.Contains(argument, "%ST") {
			in.undo = append(in.undo, "httplog")
		}
	case "cookie":
		in.DynamicCookie = slices.Contains(words[1:], "dynamic")
	case "balance":
		in.algorithm, _, _ = strings.Cut(argument, "(")
	case "hash-type":
		in.consistent = argument == "consistent" && !inDoubt
	case "tcp-check":
		in.Unprobed = true
	}
	in.hasRules = in.hasRules || IsRule(words)
	if IsRule(words) && slices.ContainsFunc(words, func(word string) bool { return strings.Contains(word, "ssl_") }) {
		in.Warnings = append(in.Warnings, "a rule with `ssl_fc` or the like runs again, without TLS, for a request that is compressed or comes from an old worker: move it to a policy")
	}
}

// safeOption is what may stand in a runtime command as it is.
var safeOption = regexp.MustCompile(`^[A-Za-z0-9_.:/@,()+=*-]+$`)

func (in *inherited) readServer(table keywords, words []string, inDoubt bool) {
	for len(words) > 0 {
		name, _, _ := strings.Cut(words[0], "(")
		if _, known := table[strings.Join(words[:min(2, len(words))], " ")]; known && len(words) > 1 {
			name += " " + words[1]
		}
		k := table[name]
		option := words[:min(1+k.arguments, len(words))]
		words = words[len(option):]
		in.treat(k, name)
		switch k.treatment {
		case unknown:
			// We don't know how many arguments this option has, so the rest of the line can't be parsed.
			in.Unprobed, in.FixedSlots = true, true
			return
		case overridden, undone:
			continue
		case linked:
			in.readLink(option)
			in.Unprobed = in.Unprobed || inDoubt
		case named:
			in.Unprobed = true
		}
		unsafe := slices.ContainsFunc(option, func(word string) bool { return !safeOption.MatchString(word) })
		in.FixedSlots = in.FixedSlots || k.fixed || inDoubt || unsafe
		in.ServerWords = strings.TrimSpace(in.ServerWords + " " + strings.Join(option, " "))
	}
}

func (in *inherited) readLink(option []string) {
	switch option[0] {
	case "ssl", "no-ssl":
		in.Link.TLS = option[0] == "ssl"
	case "verify":
		in.noVerify = slices.Contains(option, "none")
	case "send-proxy":
		in.Link.ProxyProtocol = 1
	case "send-proxy-v2":
		in.Link.ProxyProtocol = 2
	default:
		in.Link.ProxyProtocol = 0
	}
}

func (in *inherited) treat(k keyword, name string) {
	switch k.treatment {
	case unprobed:
		in.Unprobed = true
	case undone:
		in.undo = append(in.undo, strings.TrimPrefix(name, "option "))
	case named, risky:
		in.Warnings = append(in.Warnings, fmt.Sprintf("`%s` %s", name, k.harm))
	case unknown:
		in.Warnings = append(in.Warnings, fmt.Sprintf("%.40q is not known to this release, and may or may not suit its sections", haproxycfg.AsTyped(name)))
	}
}

// inheritance returns the plan.Inheritance, including the parts that can be decided only after all lines are read.
func (in inherited) inheritance() plan.Inheritance {
	result, undo := in.Inheritance, slices.Clone(in.undo)
	// The daemon's probe can't verify a server's certificate as HAProxy would: it lacks the operator's CAs and names.
	result.Unprobed = in.Unprobed || in.Link.TLS && !in.noVerify
	result.StaticBalance = in.algorithm == "static-rr"
	if !in.consistent && slices.Contains([]string{"source", "uri", "url_param", "hdr", "rdp-cookie", "hash"}, in.algorithm) {
		undo = append(undo, "hash-type")
	}
	slices.Sort(undo)
	result.Undo, result.Warnings = strings.Join(slices.Compact(undo), ","), slices.Compact(slices.Sorted(slices.Values(in.Warnings)))
	return result
}

// Rules reports whether the last defaults section has rules, and whether one of the operator's frontends inherits them. spare
// names a defaults section without rules, or is empty if there is none.
func Rules(sections []haproxycfg.Section) (exist, forFrontends bool, spare string) {
	all := inheritAll(sections)
	var last haproxycfg.Section
	for _, s := range sections {
		switch {
		case s.Kind == "defaults":
			last, forFrontends = s, false
			if in := all[s.Name]; s.Name != "" && !in.hasRules && (spare == "" || in.mode == plan.ModeHTTP) {
				spare = s.Name
			}
		case s.Kind == "frontend" && !section.IsOurs(s):
			forFrontends = forFrontends || s.From == "" || s.From == last.Name
		}
	}
	return all[""].hasRules, forFrontends, spare
}

// IsRule reports whether HAProxy counts a line as a rule. A defaults section with rules can be inherited by frontends or by
// backends, but not by both.
func IsRule(words []string) bool {
	return slices.Contains([]string{"http-request", "http-response", "http-after-response", "tcp-request", "tcp-response"}, words[0]) &&
		!slices.Contains(words, "inspect-delay")
}
