package scanner

import "strings"

// treatment is what becomes of an inherited keyword.
type treatment int

const (
	// unknown keywords get a warning, since a later HAProxy may have given them any meaning.
	unknown treatment = iota
	// honoured keywords apply to our sections, and do no harm there.
	honoured
	// linked keywords change how HAProxy connects to an instance. They apply, and the daemon's probe follows them too.
	linked
	// unprobed keywords change how HAProxy connects in a way that the probe can't follow, so HAProxy alone checks.
	unprobed
	// overridden keywords have no effect, as our sections always say otherwise or have no use for them.
	overridden
	// undone keywords would work against us. A section of ours that inherits one gets an extra line to override it.
	undone
	// named keywords work against us and can't be overridden, so the operator is told.
	named
	// risky keywords apply, but can make requests fail, so the operator is told.
	risky
)

// keyword is how to treat one keyword.
type keyword struct {
	treatment treatment
	// arguments is how many words follow a default-server option.
	arguments int
	// fixed marks a default-server option that `add server` lacks in some supported HAProxy.
	fixed bool
	// harm is what a named or risky keyword does.
	harm string
}

type keywords map[string]keyword

// add gives each of the comma-separated names the same treatment.
func (k keywords) add(as keyword, names string) {
	for name := range strings.SplitSeq(names, ",") {
		k[strings.TrimSpace(name)] = as
	}
}

// proxyKeywords covers what HAProxy 2.6 to 3.4 allow in a defaults section. An entry of two words, such as "timeout check",
// takes precedence over the entry for its first word.
func proxyKeywords() keywords {
	k := keywords{}
	k.add(keyword{treatment: honoured}, `acl, backlog, balance, bind-process, clitcpka-cnt, clitcpka-idle, clitcpka-intvl, compression,
		default-server, description, dynamic-cookie-key, email-alert, enabled, errorfile, errorfiles, errorloc, errorloc302, errorloc303,
		error-log-format, fullconn, hash-balance-factor, hash-preserve-affinity, hash-type, http-after-response,
		http-check send-state, http-error, http-request, http-response, http-reuse, log, log-format,
		log-format-sd, log-steps, log-tag, max-keep-alive-queue, max-session-srv-conns, maxconn, mode, option, persist,
		quic-initial, rate-limit, srvtcpka-cnt, srvtcpka-idle, srvtcpka-intvl, tcp-request, tcp-response, timeout,
		unique-id-format, unique-id-header`)
	k.add(keyword{treatment: overridden}, `default_backend, external-check, http-check, option external-check, option httpchk,
		option ldap-check, option mysql-check, option pgsql-check, option redis-check, option redispatch, option smtpchk,
		option spop-check, option ssl-hello-chk, option tcp-check, retries, server-state-file-name, timeout check`)
	k.add(keyword{treatment: undone}, `load-server-state-from-file, option httplog, option httpslog, option persist`)
	// A backend that inherits retry-on must know of it, so that it leaves out our own retry-on line.
	k.add(keyword{treatment: undone}, `retry-on`)
	// This one is undone only for TCP, where a client may close its half and still await a reply.
	k.add(keyword{treatment: undone}, `option abortonclose`)
	// These are undone only in the relay.
	k.add(keyword{treatment: undone}, `cookie, http-send-name-header, option forwardfor, option originalto`)
	k.add(keyword{treatment: unprobed}, `source`)
	k.add(keyword{treatment: named, harm: "switches our sections off"}, `disabled`)
	k.add(keyword{treatment: named, harm: "becomes part of every TCP check, so other kinds of service fail it"}, `tcp-check`)
	k.add(keyword{treatment: named, harm: "keeps an instance that answers 404 to its check serving its sticky sessions"}, `http-check disable-on-404`)
	k.add(keyword{treatment: named, harm: "makes HAProxy answer a path on every routed host by itself"}, `monitor-uri, stats`)
	k.add(keyword{treatment: named, harm: "may send a request to the address that its client chose"}, `option transparent, transparent`)
	return k
}

// serverKeywords covers what HAProxy 2.6 to 3.4 allow in a default-server line.
func serverKeywords() keywords {
	k := keywords{}
	k.add(keyword{treatment: honoured}, `allow-0rtt, no-ssl-reuse, no-sslv3, no-tls-tickets, no-tlsv10, no-tlsv11, no-tlsv12, no-tlsv13, tfo, tls-tickets`)
	k.add(keyword{treatment: honoured, arguments: 1}, `agent-addr, agent-inter, agent-port, agent-send, ca-file, crl-file, error-limit, maxconn,
		maxqueue, minconn, observe, on-error, on-marked-up, pool-low-conn, pool-max-conn, pool-purge-delay, slowstart, ws`)
	k.add(keyword{treatment: honoured, fixed: true}, `check-reuse-pool, no-agent-check, no-check-reuse-pool, no-check-sni-auto, no-check-ssl,
		no-renegotiate, no-sni-auto, no-tfo, no-verifyhost, non-stick, renegotiate, sni-auto, ssl-reuse, stick, strict-maxconn`)
	k.add(keyword{treatment: honoured, arguments: 1, fixed: true}, `cc, check-pool-conn-name, hash-key, idle-ping, init-state, ktls, max-reuse,
		pool-conn-name, quic-cc-algo, tcp-ut`)
	k.add(keyword{treatment: linked}, `send-proxy, send-proxy-v2, ssl`)
	k.add(keyword{treatment: linked, arguments: 1}, `verify`)
	k.add(keyword{treatment: linked, fixed: true}, `no-send-proxy, no-send-proxy-v2, no-send-proxy-v2-ssl, no-send-proxy-v2-ssl-cn, no-ssl`)
	k.add(keyword{treatment: unprobed}, `check-send-proxy, check-ssl, check-via-socks4, force-sslv3, force-tlsv10, force-tlsv11, force-tlsv12,
		force-tlsv13, send-proxy-v2-ssl, send-proxy-v2-ssl-cn`)
	k.add(keyword{treatment: unprobed, arguments: 1}, `alpn, check-alpn, check-proto, check-sni, ciphers, ciphersuites, crt, npn, proto,
		proxy-v2-options, sni, source, ssl-max-ver, ssl-min-ver, usesrc, verifyhost`)
	k.add(keyword{treatment: unprobed, fixed: true}, `check-sni-auto`)
	k.add(keyword{treatment: unprobed, arguments: 1, fixed: true}, `client-sigalgs, curves, interface, namespace, set-proxy-v2-tlv-fmt, sigalgs, socks4, tcp-md5sig`)
	k.add(keyword{treatment: overridden}, `enabled, no-backup, no-check`)
	k.add(keyword{treatment: overridden, arguments: 1}, `downinter, fall, fastinter, init-addr, inter, log-bufsize, log-proto, resolve-net,
		resolve-opts, resolve-prefer, resolvers, rise, shard, weight`)
	k.add(keyword{treatment: undone}, `agent-check, backup, check, disabled`)
	k.add(keyword{treatment: named, arguments: 1, fixed: true, harm: "sends every instance's check to the same place"}, `addr, port`)
	k.add(keyword{treatment: named, arguments: 1, fixed: true, harm: "replaces the jobs' own checks"}, `healthcheck, track`)
	k.add(keyword{treatment: named, arguments: 1, fixed: true, harm: "gives all instances one identity"}, `cookie, guid, id`)
	k.add(keyword{treatment: named, arguments: 1, fixed: true, harm: "redirects requests away from the instances"}, `redir`)
	k.add(keyword{treatment: risky, arguments: 1, harm: "cuts off the requests that an instance still has when it leaves"}, `on-marked-down`)
	k.add(keyword{treatment: risky, arguments: 1, fixed: true, harm: "takes every instance out of service for a moment at each reload"},
		`init-state down, init-state fully-down`)
	return k
}
