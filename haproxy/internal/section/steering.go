package section

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/rules"
)

// This file has the rules for the tags redirect, maintenance and hold. They run after a route's policies. So a client that the
// policies refuse learns nothing from these rules, and can't use up one of the places for held requests.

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

// hold adds the rules that make a request wait while the backend has no server up. In that state all of the backend's requests
// are waiting, so be_conn counts the waiting requests.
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
