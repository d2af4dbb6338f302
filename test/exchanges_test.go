package test

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/exchange"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// exchangePolicies has a policy of each kind, none of which refuses a generated exchange. Each has a host of its name.
const exchangePolicies = `
    allow:   {allow: [127.0.0.0/8]}
    limit:   {rate_limit: {requests: 1000000, per: 1s}}
    cors:    {cors: {origins: ["https://app.example.com"]}}
    login:   {basic_auth: {users_file: staff.users}}
    sso:     {forward_auth: {url: "AUTH", copy_headers: [Remote-Token], copy_cookies: [renewed]}}
    body:    {max_body: 50MB}
    headers: {request_headers: {X-Added: a}, response_headers: {X-Added: b}}
    lines:   {haproxy: ["http-request set-var(txn.seen) bool(1)"]}
    gzip:    {compress: true}
`

const (
	trustedProxy = "127.0.0.9"
	remoteClient = "127.0.0.33"
)

// way is how a client reaches the app, directly and through us.
type way struct {
	name            string
	direct, proxied *exchange.Client
	// forwarded holds what we add to a request, and sent what a trusted proxy has added before.
	forwarded, sent http.Header
}

// SEED gives the first seed, and EXCHANGES their number.
func TestAppAndClientSeeThroughUsWhatTheySeeDirectly(t *testing.T) {
	s := newEdgeStack(t)
	token := strings.Repeat("t", 4000)
	auth := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Remote-Token", token)
		w.Header().Set("Set-Cookie", "renewed="+token)
	}))
	defer auth.Close()
	app, front := exchange.StartApp(t, s.ca.Config("*.example.com")), s.listener()
	testbed.WriteFile(t, filepath.Join(s.haproxy.Dir, "staff.users"), annsLine)
	s.run(fmt.Sprintf("haproxy_nomad:\n  entrypoints: {front: {bind: %q, tls: true, trusted_proxies: [%s]}}\n  policies:", front, trustedProxy) +
		strings.Replace(exchangePolicies, "AUTH", auth.URL, 1))
	tagsOf := map[string][]string{"plain": nil, "h2": {"proto=h2"}, "all": {"proto=h2", "policies=allow,limit,cors,login,sso,body,headers,lines,gzip"}}
	for _, name := range strings.Split(strings.TrimPrefix(tagsOf["all"][1], "policies="), ",") {
		tagsOf[name] = []string{"policies=" + name}
	}
	names := slices.Sorted(maps.Keys(tagsOf))
	for _, name := range names {
		s.serve(name, app.Address, tagsOf[name]...)
	}
	for _, name := range names {
		s.awaitStatus("https://"+name+".example.com/", http.StatusOK, annsLogin)
	}
	isNewer := s.haproxyIsAtLeast("3.0")

	firstSeed, count := numberFromEnvironment(t, "SEED", 1), numberFromEnvironment(t, "EXCHANGES", 1200)
	const workers = 4
	var playing sync.WaitGroup
	var failures atomic.Int64
	for worker := range uint64(workers) {
		ways := s.ways(app, front)
		playing.Go(func() {
			for seed := firstSeed + worker; seed < firstSeed+count && failures.Load() < 10; seed += workers {
				e, name := exchange.Generate(seed), names[seed/workers%uint64(len(names))]
				w, has := ways[seed/7%uint64(len(ways))], func(policy string) bool { return name == policy || name == "all" }
				e.HTTP2 = e.HTTP2 && w.name != "http"
				avoidListedLimits(&e, has, isNewer)
				maps.Copy(e.Request.Header, w.sent)
				e.Request.Header.Set("Authorization", strings.TrimPrefix(annsLogin, "Authorization: "))
				host := name + ".example.com"
				direct, proxied := w.direct.Play(app, host, e), w.proxied.Play(app, host, e)
				expectListedDifferences(e, &direct, &proxied, w.forwarded, has, token)
				if found := exchange.Differences(direct, proxied); len(found) > 0 {
					failures.Add(1)
					t.Errorf("seed %d, %s by %s: %v\n%s", seed, host, w.name, e, strings.Join(found[:min(len(found), 5)], "\n"))
				}
			}
		})
	}
	playing.Wait()
}

func numberFromEnvironment(t *testing.T, variable string, otherwise uint64) uint64 {
	number, err := strconv.ParseUint(cmp.Or(os.Getenv(variable), fmt.Sprint(otherwise)), 10, 64)
	testbed.Must(t, err)
	return number
}

func (s *edgeStack) ways(app *exchange.App, front string) []way {
	plain := func(address string) *exchange.Client { return exchange.NewClient(s, "127.0.0.1", address, nil) }
	secure := func(from, address string) *exchange.Client { return exchange.NewClient(s, from, address, s.trust) }
	return []way{
		{
			name: "http", direct: plain(app.Address), proxied: plain(s.ingress),
			forwarded: http.Header{"X-Forwarded-For": {"127.0.0.1"}, "X-Forwarded-Proto": {"http"}},
		},
		{
			name: "https", direct: secure("127.0.0.1", app.TLSAddress), proxied: secure("127.0.0.1", s.secure),
			forwarded: http.Header{"X-Forwarded-For": {"127.0.0.1"}, "X-Forwarded-Proto": {"https"}},
		},
		{
			name: "a trusted proxy", direct: secure(trustedProxy, app.TLSAddress), proxied: secure(trustedProxy, front),
			sent: http.Header{
				"X-Forwarded-For": {remoteClient}, "X-Forwarded-Proto": {"https"}, "X-Forwarded-Host": {"www.example.com"}, "X-Forwarded-Port": {"8443"},
			},
			forwarded: http.Header{"X-Forwarded-For": {remoteClient, trustedProxy}, "X-Real-Ip": {remoteClient}},
		},
	}
}

// avoidListedLimits turns an exchange that docs/apps.md says can't pass into the nearest one that can.
func avoidListedLimits(e *exchange.Exchange, has func(policy string) bool, isNewerHAProxy bool) {
	if has("h2") && e.Upgrade != "" {
		e.Upgrade = "websocket"
	}
	// HAProxy's gzip can end a piece in the middle of a block, and a client's gunzip may wait for the rest.
	waitsForPieces := e.Reply.Pauses || e.Duplex || e.Abort == exchange.ClientInReply || e.Abort == exchange.AppInReply
	if has("gzip") && len(e.Reply.Pieces) > 0 && waitsForPieces {
		e.Reply.Header.Set("Content-Type", "text/event-stream")
	}
	if isNewerHAProxy {
		return
	}
	if e.HTTP2 && e.Abort == exchange.AppInReply {
		e.Reply.Sized, e.Reply.Trailer = true, nil
	}
	if has("h2") && e.Abort == exchange.ClientInUpload {
		e.Request.Sized, e.Request.Trailer = true, nil
	}
}

// expectListedDifferences changes the direct record by each difference that docs/apps.md lists, or takes it out of both.
func expectListedDifferences(e exchange.Exchange, direct, proxied *exchange.Record, forwarded http.Header, has func(policy string) bool, token string) {
	for _, seen := range []*exchange.Seen{&direct.App, &direct.Client, &proxied.App, &proxied.Client} {
		// Go shows Expect in only one version of HTTP, and Host, which Start has too, in only the other.
		for _, name := range []string{"Connection", "Date", "Expect", "Host"} {
			seen.Header.Del(name)
		}
	}
	if request := direct.App.Header; request != nil {
		maps.Copy(request, forwarded)
		if id := proxied.App.Header.Get("X-Request-Id"); len(id) == len(sourceID) {
			request.Set("X-Request-Id", id)
		}
		if has("sso") {
			request.Set("Remote-Token", token)
		}
		if has("headers") {
			request.Set("X-Added", "a")
		}
	}
	if reply := direct.Client.Header; reply != nil {
		expectReplyHeaders(reply, proxied.Client.Header, has, token)
	}
	if e.Abort == exchange.AppBeforeReply {
		if proxied.Client.Start == "502" {
			proxied.Client = direct.Client
		}
		// We repeat only safe requests. Go's client repeats any without a body, if HAProxy resets its HTTP/2 stream.
		if slices.Contains([]string{"GET", "HEAD", "OPTIONS"}, e.Method) || e.HTTP2 && len(e.Request.Pieces) == 0 {
			proxied.Calls = direct.Calls
		}
	}
}

func expectReplyHeaders(reply, proxied http.Header, has func(policy string) bool, token string) {
	if has("sso") {
		reply.Add("Set-Cookie", "renewed="+token)
	}
	if has("headers") {
		reply.Set("X-Added", "b")
	}
	if has("cors") {
		reply.Add("Vary", "Origin")
	}
	if has("gzip") && proxied.Get("Content-Encoding") == "gzip" {
		reply.Set("Content-Encoding", "gzip")
		// HAProxy may add to the Vary header, or add a second.
		reply.Set("Vary", strings.Join(append(reply.Values("Vary"), "Accept-Encoding"), ","))
		proxied.Set("Vary", strings.Join(proxied.Values("Vary"), ","))
		reply.Del("Content-Length")
		if reply.Get("Etag") == `"v1"` {
			reply.Set("Etag", `W/"v1-haproxy-gzip"`)
		}
	}
}
