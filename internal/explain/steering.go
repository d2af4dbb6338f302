package explain

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/condition"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// choose returns the route for a GET of the URL without any special header or client address. It adds a step for each route
// with conditions that it tries, to show where other requests go.
func (w *way) choose(entrypoint string) *route.Entry {
	for _, e := range w.choices(entrypoint) {
		tests := e.When.Tests()
		switch {
		case !slices.ContainsFunc(tests, func(t condition.Test) bool { return !w.meets(t) }):
			w.tell("condition", "the request has %s", e.When)
			return e
		case e.Closed != nil:
			w.tell("condition", "a request with %s gets 404: %s", e.When, e.Closed.Text)
			w.mayMeet(tests, e)
		default:
			w.tell("condition", "a request with %s goes to %s", e.When, e.Backend)
			w.mayMeet(tests, e)
		}
	}
	return w.lookUp(entrypoint, w.path)
}

func (w *way) choices(entrypoint string) []*route.Entry {
	return w.Routes.Choices(route.Request{Entrypoint: entrypoint, Host: w.host, Path: w.path})
}

// hasUnreadableQuery reports whether a route's condition needs the query, which has a malformed escape.
func (w *way) hasUnreadableQuery(entrypoint string) bool {
	_, err := url.QueryUnescape(w.rawQuery)
	return err != nil && slices.ContainsFunc(w.choices(entrypoint), func(e *route.Entry) bool {
		return slices.ContainsFunc(e.When.Tests(), func(t condition.Test) bool { return t.Kind == condition.Query })
	})
}

// mayMeet records a possible reply for a route whose only unmet conditions are on the client's address.
func (w *way) mayMeet(tests []condition.Test, e *route.Entry) {
	if !slices.ContainsFunc(tests, func(t condition.Test) bool { return !w.meets(t) && t.Kind != condition.Client }) {
		w.mayAnswer(0, "with %s", e.When)
	}
}

// meets reports whether a GET of the URL passes a test. It is false for a test of something that a URL does not show, such as a
// header.
func (r request) meets(t condition.Test) bool {
	switch t.Kind {
	case condition.Query:
		// Like HAProxy's rule, this decodes the whole query before it splits it, and splits at ";" too.
		decoded, _ := url.QueryUnescape(strings.TrimPrefix(r.rawQuery, "?"))
		pairs := strings.FieldsFunc(decoded, func(c rune) bool { return c == '&' || c == ';' })
		return slices.Contains(pairs, t.Name+"="+t.Value) || t.Value == "" && slices.Contains(pairs, t.Name)
	case condition.Method:
		return slices.Contains(t.Methods, http.MethodGet)
	case condition.Host:
		return t.Pattern().MatchString(r.host)
	case condition.Path:
		return t.Pattern().MatchString(r.path)
	default:
		return false
	}
}

// steering adds steps for what a backend's tags do to the request, and reports whether HAProxy then answers the request itself.
func (w *way) steering(backend string) (answers bool) {
	carried := options.Carried(w.backend(backend).Settings.Options)
	for _, r := range carried.Redirects() {
		if r.From == w.path {
			location := r.To
			if !strings.ContainsAny(location, "?#") {
				location += w.rawQuery
			}
			w.redirect(true, location, "to %s, by the tag redirect", r.To)
			return true
		}
	}
	if carried.Has(options.Maintenance) {
		w.refuse(http.StatusServiceUnavailable, "maintenance", "its tag maintenance is set, so the reply is 503")
		return true
	}
	for _, step := range [][2]string{
		{options.Hold, "while no instance serves, a request waits for up to %s"},
		{options.Retries, "a GET, HEAD or OPTIONS that fails is tried up to %s more time(s)"},
		{options.Eject, "an instance is taken out for a while after %s failure(s) in a row"},
		{options.SlowStart, "a new instance's share rises over %s"},
	} {
		if value := carried.Get(step[0]); value != "" && value != "0" {
			w.tell(step[0], step[1], value)
		}
	}
	if carried.Has(options.AllBackups) {
		w.tell("datacenter", "the instances outside the source's prefer_datacenter serve only while none in it does")
	}
	return false
}
