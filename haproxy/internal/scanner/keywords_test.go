package scanner

import (
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
)

// Every keyword that the manuals of HAProxy 2.6 to 3.4 allow in a defaults section, with what must come of it.
func TestEveryInheritedKeywordIsHonouredOverriddenOrNamed(t *testing.T) {
	for _, test := range []struct {
		prefix, lines string
		want          func(plan.Inheritance) bool
	}{
		{"", `acl a, backlog 1, balance leastconn, clitcpka-cnt 1, clitcpka-idle 1, clitcpka-intvl 1, compression algo gzip,
			default_backend a, email-alert to a, enabled, errorfile 1 a, errorfiles a, errorloc 1 a, errorloc302 1 a, errorloc303 1 a,
			error-log-format a, external-check path a, fullconn 1, hash-balance-factor 1, hash-preserve-affinity always, hash-type consistent,
			http-after-response allow, http-check expect status 200, http-check send-state, http-error status 400, http-request allow,
			http-response allow, http-reuse safe, log global, log-format a, log-format-sd a, log-steps a, log-tag a,
			max-keep-alive-queue 1, max-session-srv-conns 1, maxconn 1, mode http, option httpchk, option redis-check,
			no option persist, persist rdp-cookie, quic-initial accept, rate-limit sessions 1, retries 1,
			server-state-file-name a, srvtcpka-cnt 1, srvtcpka-idle 1, srvtcpka-intvl 1, tcp-request content accept,
			tcp-response content accept, timeout check 1, timeout server 1, unique-id-format a, unique-id-header a`, isHarmless},
		{"", `load-server-state-from-file global, http-send-name-header a, cookie a, option forwardfor, option originalto,
			option httplog, option httpslog, option persist, balance source, balance hdr(a), retry-on none`, isUndone},
		{"", `disabled, monitor-uri /a, stats enable, option transparent, tcp-check send a, http-check disable-on-404, some-later-keyword`, isNamed},
		{"", `source 127.0.0.2`, isLeftToHAProxy},
		{"default-server ", `agent-addr a, agent-inter 1, agent-port 1, agent-send a, allow-0rtt, ca-file a, cc a, check-pool-conn-name a,
			check-reuse-pool, crl-file a, downinter 1, enabled, error-limit 1, fall 1, fastinter 1, hash-key id, idle-ping 1, init-addr none,
			init-state up, inter 1, ktls on, log-bufsize 1, log-proto a, max-reuse 1, maxconn 1, maxqueue 1, minconn 1, no-agent-check, no-backup,
			no-check, no-check-reuse-pool, no-check-sni-auto, no-check-ssl, no-renegotiate, no-send-proxy, no-send-proxy-v2, no-send-proxy-v2-ssl,
			no-send-proxy-v2-ssl-cn, no-sni-auto, no-ssl, no-ssl-reuse, no-sslv3, no-tfo, no-tls-tickets, no-tlsv10, no-tlsv11, no-tlsv12,
			no-tlsv13, no-verifyhost, non-stick, observe layer4, on-error a, on-marked-up a, pool-conn-name a, pool-low-conn 1,
			pool-max-conn 1, pool-purge-delay 1, quic-cc-algo a, renegotiate, resolve-net a, resolve-opts a, resolve-prefer a, resolvers a, rise 1,
			shard 1, slowstart 1, sni-auto, ssl-reuse, stick, strict-maxconn, tcp-ut 1, tfo, tls-tickets, verify none, weight 1, ws auto`, isHarmless},
		{"default-server ", `agent-check, backup, check, disabled`, isUndone},
		{"default-server ", `send-proxy, send-proxy-v2, ssl verify none`, func(in plan.Inheritance) bool { return in.Link != plan.Link{} && !in.Unprobed }},
		{"default-server ", `alpn h2, check-alpn h2, check-proto h2, check-send-proxy, check-sni a, check-sni-auto, check-ssl, check-via-socks4,
			ciphers a, ciphersuites a, client-sigalgs a, crt a, curves a, force-sslv3, force-tlsv10, force-tlsv11, force-tlsv12, force-tlsv13,
			namespace a, npn a, proto h2, proxy-v2-options a, send-proxy-v2-ssl, send-proxy-v2-ssl-cn, set-proxy-v2-tlv-fmt(1) a, sigalgs a,
			sni a, socks4 a, source a usesrc b, ssl, ssl-max-ver a, ssl-min-ver a, tcp-md5sig a, verifyhost a`, isLeftToHAProxy},
		{"default-server ", `addr a, cookie a, guid a, healthcheck a, id 1, port 1, redir a, track a, on-marked-down a, init-state down,
			init-state fully-down, some-later-option`, isNamed},
		{"default-server ", `max-reuse 1, agent-send "a;b", some-later-option`, func(in plan.Inheritance) bool { return in.FixedSlots }},
	} {
		for line := range strings.SplitSeq(test.lines, ",") {
			line = test.prefix + strings.TrimSpace(line)
			sections := haproxycfg.Scan("defaults parent\n" + line + "\ndefaults from parent\n")
			if got := Surroundings(sections, sections).Inherited[""]; !test.want(got) {
				t.Errorf("%s: got %+v", line, got)
			}
		}
	}
}

func isHarmless(in plan.Inheritance) bool      { return !isUndone(in) && !isNamed(in) && !in.Unprobed }
func isUndone(in plan.Inheritance) bool        { return in.Undo != "" }
func isNamed(in plan.Inheritance) bool         { return len(in.Warnings) == 1 }
func isLeftToHAProxy(in plan.Inheritance) bool { return in.Unprobed && !isNamed(in) }
