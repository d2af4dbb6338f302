package scanner

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
)

// Advise returns advice about the lines that the operator's configuration lacks and that our own sections can't set.
func Advise(sections []haproxycfg.Section) []plan.Advice {
	return slices.Concat(adviseOnWorkers(sections), adviseOnIdleTime(sections), adviseOnHeaders(sections), adviseOnUploads(sections), adviseOnLeaving(sections))
}

func adviseOnWorkers(sections []haproxycfg.Section) []plan.Advice {
	missing := slices.DeleteFunc([]string{convention.MaxOldWorkers, convention.MaxOldWorkerAge}, func(line string) bool {
		keyword, _, _ := strings.Cut(line, " ")
		return Global(sections, keyword) != ""
	})
	return adviseGlobal("old workers", "each reload leaves a worker for as long as it has a WebSocket or another open connection, without a bound", missing)
}

func adviseOnIdleTime(sections []haproxycfg.Section) (advice []plan.Advice) {
	timeouts := inheritAll(sections)[""].timeouts
	if timeouts["tunnel"] == "" && timeouts["client"]+timeouts["server"] != "" {
		advice = append(advice, plan.Advice{
			Subject: "idle connections",
			Detail: fmt.Sprintf("WebSockets, gRPC streams and database sessions end when they are idle for `timeout client %s` or `timeout server %s`",
				timeouts["client"], timeouts["server"]),
			Fix: "add `timeout tunnel 1h` to the defaults section, or tag the service haproxy.timeout.tunnel=1h",
		})
	}
	const fiveMinutes = 300_000
	if limit, isTime := haproxycfg.Milliseconds(timeouts["server"]); isTime && limit > 0 && limit < fiveMinutes {
		advice = append(advice, plan.Advice{
			Subject: "slow replies",
			Detail:  fmt.Sprintf("a reply gets 504, and an event or gRPC stream is cut, once it has been quiet for `timeout server %s`", timeouts["server"]),
			Fix:     "set `timeout server 1h` in the defaults section, or tag the service haproxy.timeout.server=1h",
		})
	}
	return advice
}

func adviseOnHeaders(sections []haproxycfg.Section) []plan.Advice {
	return adviseGlobal("large headers", "the cookies and tokens of single sign-on may not fit, and such a request then gets 400, 500 or 502",
		unmet(sections, convention.LargeBuffers, convention.RoomForHeaders, convention.ManyHeaders))
}

func adviseOnUploads(sections []haproxycfg.Section) []plan.Advice {
	return adviseGlobal("uploads", "before HAProxy 3.1, an HTTP/2 upload sends only 64 KB in each round trip", unmet(sections, convention.WideUploadWindow))
}

// adviseOnLeaving asks for `option abortonclose` in the defaults section. Our backends set that option themselves, but HAProxy
// 2.6 also needs it in the frontend, and a frontend can only inherit it.
func adviseOnLeaving(sections []haproxycfg.Section) []plan.Advice {
	if slices.Contains(inheritAll(sections)[""].undo, "abortonclose") {
		return nil
	}
	return []plan.Advice{{
		Subject: "clients that leave", Detail: "on HAProxy 2.6, an app is not told when an HTTP/1 client leaves while it waits for a reply",
		Fix: "add `option abortonclose` to the defaults section",
	}}
}

// unmet returns the wanted global lines that the operator's sections do not satisfy. Each line is a keyword and a number. It
// is satisfied if the operator may have set that keyword to at least that number.
func unmet(sections []haproxycfg.Section, lines ...string) []string {
	return slices.DeleteFunc(lines, func(line string) bool {
		keyword, number, _ := strings.Cut(line, " ")
		least, _ := strconv.Atoi(number)
		return slices.ContainsFunc(GlobalNumbers(sections, keyword), func(given int) bool { return given >= least })
	})
}

func adviseGlobal(subject, detail string, missing []string) []plan.Advice {
	if len(missing) == 0 {
		return nil
	}
	return []plan.Advice{{Subject: subject, Detail: detail, Fix: "add `" + strings.Join(missing, "` and `") + "` to the global section"}}
}

// TunnelTimeout returns `timeout tunnel` of the last defaults section in milliseconds, or "" if it has none.
func TunnelTimeout(sections []haproxycfg.Section) string {
	if limit, isTime := haproxycfg.Milliseconds(inheritAll(sections)[""].timeouts["tunnel"]); isTime && limit > 0 {
		return strconv.FormatInt(limit, 10)
	}
	return ""
}
