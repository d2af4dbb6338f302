package explain

import (
	"cmp"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
	"github.com/haproxynomad/haproxy-nomad/models"
)

func (w *way) backend(name string) *plan.Backend {
	if at := slices.IndexFunc(w.Backends, func(b *plan.Backend) bool { return b.Name == name }); at >= 0 {
		return w.Backends[at]
	}
	return &plan.Backend{}
}

// restrictions adds a step for each of a route's policies and middlewares, and records the replies that they may give.
func (w *way) restrictions(found *route.Entry) {
	if found.Allow != nil {
		w.tell("allow", "only clients in %s; others get 403", found.Allow)
		w.mayAnswer(http.StatusForbidden, "for a client outside %.200s", found.Allow)
	}
	inBackend := policy.Loaded(w.backend(found.Backend).Lists, found.Lists.Backend)
	var inFrontend []policy.Policy
	for _, name := range found.Policies {
		// The error is dropped: the daemon has checked the policy already.
		p, _ := policy.FromConfig(name, w.Policies[name])
		w.tell("policy", "%s: %s", name, p.Summary())
		if found.Lists.Frontend != "" && !slices.ContainsFunc(inBackend.All(), func(other policy.Policy) bool { return other.Operator && other.Name == name }) {
			// The entry's allow-list, which is reported above, already includes this policy's.
			p.Kinds = slices.DeleteFunc(p.Kinds, func(kind policy.Kind) bool { return kind.Traits().Key == policy.Allow{}.Traits().Key })
			inFrontend = append(inFrontend, p)
		}
	}
	if found.Strip {
		w.tell("path", "%s is stripped", found.Path)
	}
	if inBackend != nil {
		for _, m := range inBackend.Middlewares {
			name := m.Name
			if m.Operator {
				name += "@file"
			}
			w.tell("middleware", "%s: %s", name, m.Summary())
		}
	}
	path := w.path
	for _, list := range []*policy.List{policy.NewList(inFrontend, nil), inBackend} {
		for p, kind := range list.InOrder {
			if !w.hasEnded {
				path = w.meet(p.Name, kind, path, found.Backend)
			}
		}
	}
}

// meet records what one kind of policy does to the request, and returns the request's path after it.
func (w *way) meet(name string, kind policy.Kind, path, backend string) string {
	switch kind := kind.(type) {
	case policy.Allow:
		w.mayAnswer(http.StatusForbidden, "for a client that %s does not allow", name)
	case policy.ClientCertificate:
		w.mayAnswer(0, "without a client certificate for %s", name)
	case policy.RateLimit:
		w.mayAnswer(http.StatusTooManyRequests, "past the rate limit of %s", name)
	case policy.BasicAuth:
		w.mayAnswer(http.StatusUnauthorized, "without a password for %s", name)
	case policy.ForwardAuth:
		w.askAuthService(name, backend)
	case policy.Lines:
		w.meetLines(name, kind)
	case policy.Block:
		w.refuse(http.StatusTeapot, "middleware", "%s answers 418", name)
	case policy.Redirect:
		w.meetRedirect(kind, path)
	case policy.RedirectRegex:
		// The daemon has checked the pattern.
		address := w.scheme() + "://" + w.authority() + path + w.rawQuery
		if target := regexp.MustCompile(kind.Regex).ReplaceAllString(address, kind.Replacement); target != address {
			w.redirect(kind.Permanent, target, "to %s, by %s", target, name)
		}
	default:
		return rewritten(kind, path)
	}
	return path
}

func rewritten(kind policy.Kind, path string) string {
	switch kind := kind.(type) {
	case policy.StripPrefix:
		if at := slices.IndexFunc(kind, func(prefix string) bool { return strings.HasPrefix(path, prefix) }); at >= 0 {
			return "/" + strings.TrimPrefix(path[len(kind[at]):], "/")
		}
	case policy.AddPrefix:
		return string(kind) + path
	case policy.ReplacePath:
		if kind.Regex == "" {
			return kind.Replacement
		}
		return "/" + strings.TrimPrefix(regexp.MustCompile(kind.Regex).ReplaceAllString(path, kind.Replacement), "/")
	}
	return path
}

func (w *way) askAuthService(name, backend string) {
	for _, status := range w.Statuses {
		isFailing := func(p models.Problem) bool {
			return p.Backend == backend && p.Code == string(problem.AuthFailing) && strings.Contains(p.Message, " "+name+" ")
		}
		if at := slices.IndexFunc(status.Problems, isFailing); at >= 0 {
			w.refuse(http.StatusServiceUnavailable, "problem", "%s", status.Problems[at].Message)
		}
	}
	w.mayAnswer(0, "unless the auth service of %s lets it in", name)
}

func (w *way) meetLines(name string, lines policy.Lines) {
	switch status, isKnown := lines.Answer(); {
	case !isKnown:
		w.tell("policy", "what the haproxy lines of %s do to this request is not known", name)
		w.answer(0)
	case status >= http.StatusBadRequest:
		w.refuse(status, "policy", "a haproxy line of %s answers %d", name, status)
	case status != 0:
		w.tell("policy", "a haproxy line of %s answers %d", name, status)
		w.answer(status)
	}
}

func (w *way) meetRedirect(r policy.Redirect, path string) {
	if r.FromScheme != "" && r.FromScheme != w.scheme() || r.FromHost != "" && r.FromHost != w.authority() {
		return
	}
	host := cmp.Or(r.Host, strings.TrimSuffix(w.host+":"+r.Port, ":"))
	target := cmp.Or(r.Scheme, w.scheme()) + "://" + host + path + w.rawQuery
	w.redirect(r.Permanent, target, "to %s", target)
}
