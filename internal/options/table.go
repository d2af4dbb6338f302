package options

import (
	"strings"
	"time"

	"github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/condition"
)

// NewTable returns every option.
func NewTable() Table {
	return Table{{
		Key: "enable", Scope: Instance, Reloads: never,
		Values: "`false` leaves the instance out", Default: "the source's `exposed_by_default`",
		set: func(t *Tags, in input) (err error) { t.Enable, err = optional(ParseBool(in.word)); return err },
	}, {
		Key: "domain", Scope: Route, Repeatable: true, Reloads: never,
		Values: "a host, or `*.` and a host. Repeat the tag or separate with commas", Default: "none",
		set: func(t *Tags, in input) error { return addToList(&t.Domains, in.word, ParseDomain) },
	}, {
		Key: "path", Scope: Route, Repeatable: true, Reloads: never,
		Values: "a prefix of whole segments, for every `domain`. Repeatable", Default: "the whole host",
		set: func(t *Tags, in input) error { return addToList(&t.Paths, in.text, ParsePath) },
	}, {
		Key: "route", Scope: Route, Repeatable: true, Reloads: never,
		Values: "one host with one path, as `shop.example.com/api`. Repeatable", Default: "none",
		set: func(t *Tags, in input) error { return addToList(&t.Pairs, in.text, parsePair) },
	}, {
		Key: "match.header", Scope: Route, Repeatable: true, FailsClosed: true, Reloads: "for a new condition",
		Values: "`name:value`: its routes take [only requests that have it](steering.md#conditions). Repeatable", Default: "any request",
		set: matchPair(condition.Header),
	}, {
		Key: "match.cookie", Scope: Route, Repeatable: true, FailsClosed: true, Reloads: "for a new condition",
		Values: "the same for a cookie", Default: "any request",
		set: matchPair(condition.Cookie),
	}, {
		Key: "match.query", Scope: Route, Repeatable: true, FailsClosed: true, Reloads: "for a new condition",
		Values: "the same for a parameter of the query", Default: "any request",
		set: matchPair(condition.Query),
	}, {
		Key: "match.method", Scope: Route, FailsClosed: true, Reloads: "for a new condition",
		Values: "the same for one of some methods, with commas", Default: "any request",
		set: matchMethods,
	}, {
		Key: "redirect-from", Scope: Route, Repeatable: true, Reloads: never,
		Values: "hosts that redirect to the first `domain`", Default: "none",
		set: func(t *Tags, in input) error { return addToList(&t.RedirectFrom, in.word, ParseDomain) },
	}, {
		Key: Redirect, Scope: Backend, Repeatable: true, Reloads: always,
		Values: "`/from /to` or `/from https://to`: a [permanent redirect](steering.md#redirects-and-rewrites) of one path. Repeatable", Default: "none",
		carry: carryRedirects,
	}, {
		Key: "sni", Scope: Route, Repeatable: true, Reloads: never,
		Values: "a host on a [TCP entrypoint](edge.md#tcp-by-sni)", Default: "none",
		set: func(t *Tags, in input) error { return addToList(&t.SNI, in.word, ParseDomain) },
	}, {
		Key: "entrypoints", Alias: "entrypoint", Scope: Route, Repeatable: true, FailsClosed: true, Reloads: never,
		Values: "the [entrypoints](edge.md#entrypoints) that its routes are on", Default: "the default ones",
		set: func(t *Tags, in input) error { return addToList(&t.Entrypoints, in.word, ParseName) },
	}, {
		Key: "policies", Alias: "policy", Scope: Route, Repeatable: true, FailsClosed: true, Reloads: "unless they are only allow-lists",
		Values: "the operator's [policies](edge.md#policies) for its routes", Default: "none",
		set: func(t *Tags, in input) error { return addToList(&t.Policies, in.word, ParseName) },
	}, {
		Key: "allow", Scope: Route, Repeatable: true, FailsClosed: true, Reloads: never,
		Values: "the only client addresses or CIDRs, at most 2048, on top of any policy", Default: "all",
		set: func(t *Tags, in input) error { return addToList(&t.Allow, in.word, ParseNetwork) },
	}, {
		Key: "strip-path", Scope: Route, Reloads: never,
		Values: "`true` removes the prefix that `path` or `route` matched", Default: "`false`",
		set: func(t *Tags, in input) (err error) { t.Strip, err = ParseBool(in.word); return err },
	}, {
		Key: "mode", Scope: Backend, Reloads: always,
		Values: "`http` or `tcp`", Default: "`http` with a key that needs it; `tcp` with a TCP port; else inherited",
		set: func(t *Tags, in input) (err error) {
			t.Mode, err = oneOf(in.word, plan.ModeHTTP, plan.ModeTCP)
			return err
		},
		backend: renderMode,
	}, {
		Key: "balance", Scope: Backend, Reloads: always,
		Values: "`roundrobin`, `leastconn`, `random`, `source`, `uri`, `first`, `static-rr`, `inherit`", Default: "the source's",
		set: func(t *Tags, in input) (err error) {
			t.Balance, err = oneOf(in.word, "roundrobin", "leastconn", "random", "source", "uri", "first", "static-rr", "inherit")
			return err
		},
		backend: renderBalance,
	}, {
		Key: "slots", Scope: Backend, Reloads: "only where slots can't be added at run time",
		Values: "the least number of slots, 1 to 1000", Default: "the source's `server_slots_base`",
		set: func(t *Tags, in input) (err error) { t.Slots, err = ParseInt(in.word, 1, maxSlots); return err },
	}, {
		Key: "maxconn", Scope: Backend, Reloads: always,
		Values: "requests at once for each instance; more wait in a queue", Default: "no limit",
		set:     func(t *Tags, in input) (err error) { t.MaxConn, err = ParseInt(in.word, 1, 1_000_000); return err },
		backend: renderMaxConn,
	}, {
		Key: "timeout.queue", Scope: Backend, Reloads: always,
		Values: "how long a request may wait in that queue", Default: "inherited",
		carry:   carryTimeout,
		backend: func(b *models.Backend, from source) { b.QueueTimeout = from.timeout() },
	}, {
		Key: "timeout.server", Scope: Backend, Reloads: always,
		Values: "how long an instance may stay silent", Default: "inherited",
		set:     func(t *Tags, in input) (err error) { t.ServerTimeout, err = parseTimeout(in.word); return err },
		backend: func(b *models.Backend, from source) { b.ServerTimeout = Millis(from.ServerTimeout) },
	}, {
		Key: "timeout.tunnel", Scope: Backend, Reloads: always,
		Values: "the same for WebSockets and TCP connections", Default: "inherited",
		set:     func(t *Tags, in input) (err error) { t.TunnelTimeout, err = parseTimeout(in.word); return err },
		backend: func(b *models.Backend, from source) { b.TunnelTimeout = Millis(from.TunnelTimeout) },
	}, {
		Key: Hold, Scope: Backend, Reloads: always,
		Values: "how long a request [waits](steering.md#waiting-for-an-instance) while no instance serves, up to 5m", Default: "off",
		carry: carryDuration(maxHold),
	}, {
		Key: Retries, Scope: Backend, Reloads: always,
		Values: "[further tries](steering.md#instances-that-fail) of a request that is safe to repeat, 0 to 10", Default: "3, and only without a reply",
		carry:   carryNumber(0, 10),
		backend: func(b *models.Backend, from source) { b.Retries = new(int64(Carried(from.Options).Number(Retries))) },
	}, {
		Key: SlowStart, Scope: Backend, Reloads: always,
		Values: "the time over which a new instance's share rises to its weight, up to 1h", Default: "off",
		carry:   carryDuration(time.Hour),
		backend: func(b *models.Backend, from source) { DefaultServer(b).Slowstart = from.timeout() },
	}, {
		Key: Eject, Scope: Backend, Reloads: always,
		Values: "the failures in a row that [take an instance out](steering.md#instances-that-fail) for a while, up to 1000", Default: "off",
		carry: carryNumber(0, 1000),
	}, {
		Key: Maintenance, Scope: Backend, Reloads: always,
		Values: "`true` answers 503, with [its page](steering.md#error-pages-and-maintenance), and raises no alert", Default: "`false`",
		carry: carryFlag,
	}, {
		Key: "cookie", Scope: Backend, Reloads: always,
		Values: "a cookie name, or `true` for `SERVERID`: sticky sessions. " +
			"Its value is a hash of the instance's address, so it holds across replicas and slot reuse", Default: "off",
		set:     func(t *Tags, in input) (err error) { t.Cookie, err = ParseCookie(in.text); return err },
		backend: renderCookie,
	}, {
		Key: "cookie.attributes", Scope: Backend, Reloads: always,
		Values: "any of `Secure`, `SameSite=Lax` (or `Strict`, `None`) and `Max-Age=3600`, with commas", Default: "only `HttpOnly`",
		carry: carryCookieAttributes, backend: renderCookieAttributes,
	}, {
		Key: "weight", Scope: Instance, Reloads: never,
		Values: "this instance's weight, 0 to 256", Default: "128",
		set: func(t *Tags, in input) (err error) {
			t.Weight, err = optional(ParseInt(in.word, 0, MaxWeight))
			return err
		},
	}, {
		Key: "backup", Scope: Instance, Reloads: "for the first such instance",
		Values: "`true` uses this instance only when no other serves", Default: "`false`",
		set:    func(t *Tags, in input) (err error) { t.Link.Backup, err = ParseBool(in.word); return err },
		server: func(s *models.ServerParams, link plan.Link, _ plan.Check) { s.Backup = EnabledIf(link.Backup) },
	}, {
		Key: "canary", Scope: Instance, Reloads: never,
		Values: "the percentage of traffic for all [canaries](routing.md#canaries) together", Default: "none",
		set: func(t *Tags, in input) (err error) {
			t.Canary, err = optional(ParseInt(strings.TrimSpace(strings.TrimSuffix(in.word, "%")), 0, 100))
			return err
		},
	}, {
		Key: "check", Scope: Backend, Reloads: always,
		Values: "`off` lets instances in unchecked", Default: "on",
		set: func(t *Tags, in input) error {
			on, err := ParseBool(in.word)
			t.CheckOff = err == nil && !on
			return err
		},
	}, {
		Key: "check.path", Scope: Backend, Reloads: always,
		Values: "makes the check an HTTP one, of this path", Default: "the job's",
		set: func(t *Tags, in input) (err error) { t.CheckPath, err = ParseCheckPath(in.text); return err },
	}, {
		Key: "check.host", Scope: Backend, Reloads: always,
		Values: "its `Host` header", Default: "the job's, else `localhost`",
		set: func(t *Tags, in input) (err error) { t.CheckHost, err = ParseCheckHost(in.text); return err },
	}, {
		Key: "check.interval", Scope: Backend, Reloads: always,
		Values: "100ms to 1h", Default: "the job's, else 2s",
		set: func(t *Tags, in input) (err error) {
			t.CheckInterval, err = ParseDuration(in.word, MinCheckInterval, time.Hour)
			return err
		},
	}, {
		Key: "ssl", Scope: Instance, Reloads: always,
		Values: "`verify` (or `true`) checks the certificate's chain, but not its name, " +
			"against the operator's `--backend-ca-file`; `noverify` takes any", Default: "off",
		set: func(t *Tags, in input) (err error) {
			t.Link.TLS, t.Link.CAFile, err = parseSSL(in.word, in.caFile)
			return err
		},
		server: renderTLS,
	}, {
		Key: "proto", Scope: Instance, Reloads: always,
		Values: "`h2` speaks HTTP/2 to the instance, as gRPC needs", Default: "`h1`",
		set: func(t *Tags, in input) error {
			protocol, err := oneOf(in.word, "h2", "h1")
			t.Link.H2 = protocol == "h2"
			return err
		},
		server: renderProtocol,
	}, {
		Key: "send-proxy", Scope: Instance, Reloads: always,
		Values: "`true` or `v1`, or `v2`: sends the PROXY protocol", Default: "off",
		set: func(t *Tags, in input) (err error) { t.Link.ProxyProtocol, err = parseSendProxy(in.word); return err },
		server: func(s *models.ServerParams, link plan.Link, _ plan.Check) {
			s.SendProxy, s.SendProxyV2 = EnabledIf(link.ProxyProtocol == 1), EnabledIf(link.ProxyProtocol == 2)
		},
	}}
}
