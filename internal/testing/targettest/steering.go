package targettest

import (
	"net/http"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/condition"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
	"github.com/haproxynomad/haproxy-nomad/models"
)

func steeringWorks(b *bench) {
	const page = "<p>\"Back\" soon # $HOME \\ é</p>\n"
	e := b.bootEdge(map[string]models.Policy{
		"pages":   {ErrorPages: map[int][]byte{http.StatusServiceUnavailable: []byte(page)}},
		"rewrite": {ReplacePath: &models.Rewrite{Regex: `^/a{1,2}(.*)$`, Replacement: "/b$1"}, RedirectRegex: &models.Rewrite{Regex: `/old$`, Replacement: "/#/new"}},
	})
	if !slices.Contains(e.surroundings().Enforces, policy.ConditionsKey) {
		b.Skip("the Target does not list conditions")
	}
	if line := e.globalLineFor("forward_auth"); line != "" {
		e.loadScript(line)
	}
	chosen, waiting, rewritten := e.service("chosen", route.Access{}), e.service("waiting", picking("pages")), e.service("rewritten", picking("rewrite"))
	var err error
	chosen.rules[0].When, err = condition.Set{}.With(
		condition.Test{Kind: condition.Cookie, Name: "a", Value: "b"}, condition.Test{Kind: condition.Query, Name: "q", Value: "#"}, condition.Test{Kind: condition.Path, Value: `.*/x+$`})
	e.must(err)
	waiting.backend.Slots[0].State = plan.Held
	waiting.backend.Settings.Options = string(options.Carried("").With(options.Hold, "20ms").With(options.Redirect, "/from /to").With(options.Retries, "1").With(options.SlowStart, "1s"))
	config := e.serveEdge(chosen, waiting, rewritten)
	e.client.Await(rig.Visit{URL: "http://chosen.test/xx?q=%23", Sends: rig.Headers("Cookie: a=b"), Status: http.StatusOK})
	e.client.Check(
		rig.Visit{URL: "http://chosen.test/xx?q=%23", Status: http.StatusNotFound},
		rig.Visit{URL: "http://waiting.test/", Status: http.StatusServiceUnavailable, Body: page},
		rig.Visit{URL: "http://waiting.test/from", Status: http.StatusMovedPermanently, Wants: rig.Headers("Location: /to")},
		rig.Visit{URL: "http://rewritten.test/aa/c", Status: http.StatusOK, Wants: rig.Headers("Seen-URI: /b/c")},
		rig.Visit{URL: "http://rewritten.test/old", Status: http.StatusFound, Wants: rig.Headers("Location: http://rewritten.test/#/new")})
	testbed.Eventually(e, "the slot's request is counted", func() error {
		worker, _ := e.target.Worker(e.Context())
		counters, err := e.target.(plan.SlotMeter).SlotCounters(e.Context(), worker, chosen.backend.Name)
		if err != nil {
			return err
		}
		return rig.Same(slices.Equal(counters, []plan.SlotCounters{{Succeeded: 1}}), true)
	})
	e.expectAtRest(config)

	// The policy is stored already, so a Target may write this backend alone.
	second := e.service("second", picking("pages"))
	second.backend.Slots[0].State = plan.Held
	config = e.serveEdge(chosen, waiting, rewritten, second)
	e.client.Await(rig.Visit{URL: "http://second.test/", Status: http.StatusServiceUnavailable, Body: page})
	e.expectAtRest(config)
}
