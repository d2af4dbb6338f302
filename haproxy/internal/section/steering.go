package section

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/rules"
)

// This file has the rules of the tags redirect, maintenance and hold. They run after a route's policies, so a client that may not
// get in learns nothing from them and can't take a place among the waiting.

// rememberTarget keeps the path and query as the client has sent them, since a middleware may change both.
func (s *Section) rememberTarget(carried options.Carried) {
	if carried.Has(options.Hold) || carried.Has(options.Redirect) {
		s.Set("target", "pathq", "")
	}
}

func (s *Section) steer(carried options.Carried) {
	for _, r := range carried.Redirects() {
		isFrom := rules.Test(rules.Value("target")+",field(1,?)", "str "+r.From)
		location := options.LogFormat(r.To)
		if !strings.ContainsAny(r.To, "?#") {
			location += rules.Format(rules.Value("target") + ",regsub(^[^?]*,)")
		}
		s.Redirect(location, true, isFrom)
	}
	if carried.Has(options.Maintenance) {
		s.Deny(http.StatusServiceUnavailable, "")
	}
	if carried.Has(options.Hold) {
		s.hold(carried)
	}
}

// hold has a request wait while no server is up. All requests that the backend has then are waiting, so be_conn counts them.
func (s *Section) hold(carried options.Carried) {
	const hasNoServer = " { nbsrv eq 0 }"
	s.needs.Waiting = true
	s.Request(hasNoServer+" { be_conn le "+strconv.Itoa(options.MaxHeld)+" }", models.HTTPRequestRule{
		Type: "lua", LuaAction: "nomad_hold", LuaParams: strconv.FormatInt(carried.Duration(options.Hold).Milliseconds(), 10),
	})
	// The servers of an old worker never change. So after a reload the client is asked to repeat its request, which the new worker gets.
	s.Request(hasNoServer+" { stopping } "+plainHost+rules.Not(isLastWorker), models.HTTPRequestRule{
		Type: "redirect", RedirType: "location", RedirCode: new(int64(http.StatusTemporaryRedirect)),
		RedirValue: "//%[req.fhdr(host)]" + rules.Format(rules.Value("target")),
	})
}
