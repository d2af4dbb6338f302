// Package explain follows a request for a URL through entrypoints, routes and policies to instances. It sends nothing.
package explain

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// Facts are what the daemon knows.
type Facts struct {
	Entrypoints       []models.Entrypoint
	Policies          map[string]models.Policy
	AnswersChallenges bool
	// KnowsCertificates is false if the daemon does not manage the certificates, as when the operator fills a Data Plane API's
	// storage.
	KnowsCertificates bool
	Routes            route.Table
	Backends          []*plan.Backend
	Statuses          []models.NomadStatus
}

// request is a URL as routes see it.
type request struct {
	tls              bool
	host, port, path string
	// rawQuery starts with "?", unless it is empty.
	rawQuery string
}

// way follows one request, and collects the steps and replies of its explanation.
type way struct {
	Facts
	request
	steps   []models.ExplanationStep
	replies []models.Reply
	// hasEnded means that a reply has been recorded which every remaining request gets, so that no further reply is possible.
	hasEnded bool
	// hasErrors means that the instances have lately answered only 5xx, though perhaps for other paths.
	hasErrors bool
	// redirects counts the redirects that have led to this request.
	redirects int
}

func (w *way) tell(subject, format string, args ...any) {
	w.steps = append(w.steps, models.ExplanationStep{Subject: subject, Detail: fmt.Sprintf(format, args...)})
}

func (w *way) fail(subject, format string, args ...any) {
	w.tell(subject, format, args...)
	w.steps[len(w.steps)-1].Fails = true
}

// errNoURL matches models.ErrInvalid, but has its own text, since the text of ErrInvalid is about sources.
type errNoURL struct{}

func (errNoURL) Error() string { return "expected a URL such as https://shop.example.com/cart" }

func (errNoURL) Unwrap() error { return models.ErrInvalid }

func parse(text string) (request, error) {
	const longest = 8192
	if text = strings.TrimSpace(text); !strings.Contains(text, "://") {
		text = "http://" + text
	}
	address, err := url.Parse(text)
	if err != nil || len(text) > longest || address.Hostname() == "" || address.Scheme != "http" && address.Scheme != "https" {
		return request{}, errNoURL{}
	}
	return request{
		tls: address.Scheme == "https", host: strings.TrimSuffix(strings.ToLower(address.Hostname()), "."), port: address.Port(),
		path: cmp.Or(address.EscapedPath(), "/"), rawQuery: strings.TrimSuffix("?"+address.RawQuery, "?"),
	}, nil
}

// Explain returns one explanation for each entrypoint that a request for the URL in text may arrive at.
func (f Facts) Explain(text string) (all []models.Explanation, err error) {
	r, err := parse(text)
	if err != nil {
		return nil, err
	}
	for _, e := range f.listeners(r) {
		w := way{Facts: f, request: r}
		w.enter(e)
		all = append(all, w.result())
	}
	if len(all) > 0 {
		return all, nil
	}
	w := way{Facts: f, request: r}
	if len(f.Entrypoints) == 0 {
		w.tell("entrypoint", "there is none, so this is for a frontend of your own with the routing lines")
		w.follow(models.Entrypoint{})
	} else {
		w.fail("entrypoint", "none takes this scheme%s", strings.TrimSuffix(" on port "+r.port, " on port "))
	}
	return []models.Explanation{w.result()}, nil
}

// listeners returns the entrypoints that fit a request's scheme and port. If the URL has no port and no entrypoint is on the
// scheme's usual one, it returns those that fit the scheme, since a load balancer may forward to any of them. A TCP entrypoint
// then counts only if it shares its port with an HTTPS one.
func (f Facts) listeners(r request) []models.Entrypoint {
	fitting := slices.DeleteFunc(slices.Clone(f.Entrypoints), func(e models.Entrypoint) bool { return e.TLS != r.tls && (!e.TCP || !r.tls) })
	usual := "80"
	if r.tls {
		usual = "443"
	}
	onPort := slices.DeleteFunc(slices.Clone(fitting), func(e models.Entrypoint) bool {
		return !slices.ContainsFunc(e.Bind, func(address string) bool {
			bind, _ := haproxycfg.ParseBind(address)
			return strconv.Itoa(int(bind.FirstPort)) == cmp.Or(r.port, usual)
		})
	})
	if len(onPort) == 0 && r.port == "" {
		onPort = slices.DeleteFunc(fitting, func(e models.Entrypoint) bool { return e.TCP && edge.PortPartner(f.Entrypoints, e) == nil })
	}
	return slices.DeleteFunc(onPort, func(e models.Entrypoint) bool { return f.goesToPartner(e, r.host) })
}

// goesToPartner reports whether e shares its port with another entrypoint, and the connections for host go to that other one.
func (f Facts) goesToPartner(e models.Entrypoint, host string) bool {
	partner := edge.PortPartner(f.Entrypoints, e)
	if partner == nil {
		return false
	}
	tcp := *partner
	if e.TCP {
		tcp = e
	}
	found := f.Routes.Lookup(route.Request{Entrypoint: tcp.Name, Host: host})
	passesThrough := found != nil && found.Serves()
	return passesThrough != e.TCP
}

func (w *way) enter(e models.Entrypoint) {
	w.tell("entrypoint", "%s, on %s", e.Name, strings.Join(e.Bind, ", "))
	w.listening(e)
	if e.TLS {
		w.certificate()
	}
	isChallenge := w.AnswersChallenges && !e.TCP && strings.HasPrefix(w.path, route.ChallengesPath)
	challenges := models.Entrypoint{Name: route.ChallengesOf(e.Name)}
	switch found := w.lookUp(challenges.Name, w.path); {
	case isChallenge && found != nil && found.Serves():
		w.tell("challenge", "no certificate is ordered for %s, so its job answers ACME challenges", w.host)
		w.follow(challenges)
	case isChallenge:
		w.tell("route", "HAProxy itself answers ACME challenges")
		w.mayAnswer(0, "for a token that is not well formed")
		w.answer(http.StatusOK)
	case w.path == e.HealthPath:
		w.tell("route", "HAProxy itself answers the health_path")
		w.answer(http.StatusOK)
	case e.RedirectTo != "":
		w.tell("redirect", "to the same URL with https, on entrypoint %s", e.RedirectTo)
		w.answer(http.StatusMovedPermanently)
		if at := slices.IndexFunc(w.Entrypoints, func(other models.Entrypoint) bool { return other.Name == e.RedirectTo }); at >= 0 {
			further := way{Facts: w.Facts, request: w.request, redirects: w.redirects + 1}
			further.tls, further.port = true, ""
			target := w.Entrypoints[at]
			if w.goesToPartner(target, w.host) {
				target = *edge.PortPartner(w.Entrypoints, target)
			}
			further.enter(target)
			w.tell("target", "%s", further.result().Verdict)
			w.steps = append(w.steps, further.steps...)
		}
	default:
		w.follow(e)
	}
}

// listening adds a step if HAProxy can't be reached, and a failing one if it does not listen on the request's port.
func (w *way) listening(e models.Entrypoint) {
	if len(w.Statuses) == 0 {
		return
	}
	// All sources describe the same HAProxy.
	status := w.Statuses[0]
	if !status.HAProxy.Reachable {
		// HAProxy may serve all the same, as when only a Data Plane API is down.
		w.tell("status", "%s", status.Stale)
		w.answer(0)
	}
	for _, known := range status.Entrypoints {
		isAsked := func(bind string) bool { return w.port != "" && strings.HasSuffix(bind, ":"+w.port) }
		if known.Name != e.Name || len(known.Unbound) < len(e.Bind) && !slices.ContainsFunc(known.Unbound, isAsked) {
			continue
		}
		w.refuse(0, "entrypoint", "HAProxy does not listen on %s", strings.Join(known.Unbound, ", "))
		for _, p := range status.Problems {
			if p.Subject == problem.About(problem.Entrypoint, e.Name) || p.Code == string(problem.ReloadFailed) {
				w.tell("problem", "%s", p.Message)
			}
		}
	}
}

func (w *way) certificate() {
	if len(w.Statuses) == 0 {
		return
	}
	all, reason := w.Statuses[0].Certificates, ""
	for _, host := range []string{w.host, route.WildcardOf(w.host)} {
		at := slices.IndexFunc(all, func(c models.CertificateStatus) bool { return c.Host == host })
		switch {
		case at < 0:
		case all[at].NotAfter.IsZero():
			reason = ": " + cmp.Or(all[at].LastError, "it is being ordered")
		case time.Now().After(all[at].NotAfter):
			w.fail("certificate", "that of %s expired on %s", host, all[at].NotAfter.Format(time.DateOnly))
			return
		default:
			w.tell("certificate", "for %s, from %s, valid until %s", host, all[at].Issuer, all[at].NotAfter.Format(time.DateOnly))
			return
		}
	}
	if w.KnowsCertificates {
		w.fail("certificate", "none is for %s, so clients get a warning%s", w.host, reason)
	}
}
