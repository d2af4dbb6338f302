package explain

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/route"
	"github.com/haproxynomad/haproxy-nomad/internal/suggest"
	"github.com/haproxynomad/haproxy-nomad/models"
)

func (w *way) lookUp(entrypoint, path string) *route.Entry {
	return w.Routes.Lookup(route.Request{Entrypoint: entrypoint, Host: w.host, Path: path})
}

// follow adds the steps from an entrypoint through the route to the instances.
func (w *way) follow(e models.Entrypoint) {
	found := w.choose(e.Name)
	plain := w.lookUp(e.Name, w.path)
	reading, isRefused := w.refusedReading(e.Name, plain)
	switch {
	case !e.TCP && parentSegment.MatchString(w.path):
		w.refuse(http.StatusBadRequest, "route", `the path has "..", so the reply is 400`)
		return
	case !e.TCP && w.hasUnreadableQuery(e.Name):
		w.refuse(http.StatusBadRequest, "condition", "a route tests the query, which has a malformed escape, so the reply is 400")
		return
	case !e.TCP && isRefused && (plain == nil || !plain.Serves()):
		w.refuse(0, "route", "none serves the path, and a server may read it as %s, so it gets 404 or 400", reading)
		return
	case !e.TCP && isRefused:
		w.refuse(http.StatusBadRequest, "route", "a server may read the path as %s, which has another route, so the reply is 400", reading)
		return
	case found == nil || found.Backend == "":
		w.refuse(http.StatusNotFound, "route", "none is for %s%s, so the reply is 404", w.host, w.path)
		w.whyNoRoute(e)
		return
	case found.Closed != nil:
		w.refuse(http.StatusNotFound, "route", "%s is closed, so the reply is 404: %s", found.Key, found.Closed.Text)
		return
	}
	w.tell("route", "%s, to %s", found.Key, found.Backend)
	if found.Redirect != "" {
		w.redirect(true, w.scheme()+"://"+w.authorityOn(found.Redirect)+w.path+w.rawQuery, "to the same path on %s", found.Redirect)
		return
	}
	if found.IsLoginPath() {
		w.tell("login", "this is one of a forward_auth's login_paths, so it goes to the auth service without that login")
	}
	w.restrictions(found)
	isRedirected := w.hasEnded && w.replies[len(w.replies)-1].Status/100 == 3
	if !isRedirected && !w.steering(found.Backend) {
		w.instances(found.Backend)
	}
}

func (w *way) whyNoRoute(e models.Entrypoint) {
	const most = 10
	var hints, hosts []string
	for _, other := range w.Routes {
		hosts = append(hosts, other.Host)
		switch {
		case !other.Serves() || other.Host != w.host:
		case other.Entrypoint == e.Name:
			hints = append(hints, "the host has the route "+other.String())
		case other.Entrypoint != "" && other.Matches(w.path):
			hints = append(hints, "it has a route on entrypoint "+other.Entrypoint)
		}
	}
	label, _, _ := strings.Cut(w.host, ".")
	for _, status := range w.Statuses {
		if status.Stale != "" && status.HAProxy.Reachable && status.WatchMode != models.WatchDisabled {
			w.tell("status", "this may be out of date: %s", status.Stale)
		}
		for _, p := range status.Problems {
			if p.Service != "" && (strings.Contains(p.Message, w.host) || p.Service == label) {
				hints = append(hints, fmt.Sprintf("%s/%s: %s", p.Namespace, p.Service, p.Message))
			}
		}
		for _, out := range status.LeftOut {
			if strings.Contains(out.Hosts, w.host) || out.Service == label {
				hints = append(hints, fmt.Sprintf("%s/%s is left out: %s", out.Namespace, out.Service, out.Reason))
			}
		}
	}
	if nearest := suggest.Nearest(w.host, slices.Compact(hosts)); len(hints) == 0 && nearest != "" && nearest != w.host {
		hints = append(hints, "did you mean "+nearest+"?")
	}
	for _, hint := range slices.Compact(hints[:min(len(hints), most)]) {
		w.tell("hint", "%s", hint)
	}
}
