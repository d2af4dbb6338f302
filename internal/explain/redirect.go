package explain

import (
	"net/http"
	"net/url"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/internal/route"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// maxRedirects is how many redirects in a row count as a loop.
const maxRedirects = 10

func (r request) scheme() string {
	if r.tls {
		return "https"
	}
	return "http"
}

func (r request) authority() string { return r.authorityOn(r.host) }

func (r request) authorityOn(host string) string {
	if r.port == "" {
		return host
	}
	return host + ":" + r.port
}

// redirect records a redirect as the reply, and adds the steps that a client meets when it follows the redirect.
func (w *way) redirect(isPermanent bool, location, format string, args ...any) {
	if w.hasEnded {
		return
	}
	w.tell("redirect", format, args...)
	if isPermanent {
		w.answer(http.StatusMovedPermanently)
	} else {
		w.answer(http.StatusFound)
	}
	base := url.URL{Scheme: w.scheme(), Host: w.authority(), Path: w.path}
	address, err := base.Parse(location)
	if err != nil {
		return
	}
	next, err := parse(address.String())
	isOurs := func(e route.Entry) bool { return e.Host == next.host || e.Host == route.WildcardOf(next.host) }
	switch {
	case err != nil || next.host != w.host && !slices.ContainsFunc(w.Routes, isOurs):
		w.tell("target", "it has no route here, so it is not followed")
	case w.redirects >= maxRedirects:
		w.fail("target", "the redirects go on without end")
	default:
		w.followRedirect(next)
	}
}

// followRedirect adds the steps for a redirect's target, on one entrypoint: the first that serves the request, or else the last
// that it may arrive at. From the second redirect on, only the first entrypoint is tried.
func (w *way) followRedirect(next request) {
	var steps []models.ExplanationStep
	for _, e := range w.listeners(next) {
		further := way{Facts: w.Facts, request: next, redirects: w.redirects + 1}
		further.enter(e)
		result := further.result()
		steps = append([]models.ExplanationStep{{Subject: "target", Detail: result.Verdict}}, result.Steps...)
		if result.Served || w.redirects > 0 {
			break
		}
	}
	if steps == nil {
		w.tell("target", "no entrypoint takes it, so it is not followed")
	}
	w.steps = append(w.steps, steps...)
}
