package reconcile

import (
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// loginPaths derives the route entries that send a forward_auth's login_paths to its auth service.
//
// These entries are computed from the settled routes and the lists of policies that those routes name. So they appear and
// disappear with the forward_auth, and never claim a host. A loginPaths holds only copies, and can be used beside the loop.
type loginPaths struct {
	// definitions holds the text of each list that the sections have, by version.
	definitions map[string]string
	// bases holds, by entrypoint, the restrictions of a route there that has no policy of its own.
	bases map[string]route.Entry
}

// newLoginPaths returns nil if no policy has login paths.
func newLoginPaths(g gate) *loginPaths {
	if !g.site.HasLoginPaths() {
		return nil
	}
	l := &loginPaths{definitions: map[string]string{}, bases: map[string]route.Entry{}}
	for _, f := range g.upcoming.frontends {
		l.learn(f.lists)
	}
	for _, e := range g.site.Entrypoints {
		if base, exists := g.baseOf(e.Name); exists {
			l.bases[e.Name] = base
		}
	}
	return l
}

// baseOf returns edge.Site.BaseEntry, with a version of the entrypoint's list that HAProxy can run. exists is false if there is
// no such version, or if the entry is closed.
func (g gate) baseOf(entrypoint string) (base route.Entry, exists bool) {
	base = g.site.BaseEntry(entrypoint)
	canRun := func() bool {
		return g.loaded.frontendsHave(entrypoint, base.Lists.Frontend) && g.upcoming.frontendsHave(entrypoint, base.Lists.Frontend)
	}
	if canRun() {
		return base, base.Closed == nil
	}
	// The entrypoint's policies have changed, and its routes keep the loaded ones until the reload.
	at := slices.IndexFunc(g.loaded.frontends, func(f frontendLists) bool { return f.entrypoint == entrypoint })
	if at < 0 {
		return base, false
	}
	base.Lists.Frontend = ""
	for _, list := range g.loaded.frontends[at].lists {
		if !list.Retired {
			base.Lists.Frontend = list.Version
		}
	}
	return base, base.Closed == nil && canRun()
}

func (l *loginPaths) learn(lists []plan.List) {
	if l == nil {
		return
	}
	for _, list := range lists {
		l.definitions[list.Version] = list.Definition
	}
}

// addTo returns table with the entries of the login paths added. It does not change its argument.
func (l *loginPaths) addTo(table route.Table) route.Table {
	if l == nil {
		return table
	}
	authsByVersion := map[string][]policy.ForwardAuth{}
	derived := map[route.Key]route.Entry{}
	for _, guarded := range table {
		base, hasBase := l.bases[guarded.Entrypoint]
		if !hasBase || !guarded.Serves() || guarded.Redirect != "" {
			continue
		}
		for _, version := range []string{guarded.Lists.Frontend, guarded.Lists.Backend} {
			if _, isParsed := authsByVersion[version]; !isParsed {
				authsByVersion[version] = l.authsOf(version)
			}
			for _, auth := range authsByVersion[version] {
				addLoginEntries(derived, table, guarded, base, auth)
			}
		}
	}
	all := slices.Clone(table)
	for _, e := range derived {
		all = append(all, e)
	}
	return route.NewTable(all)
}

func (l *loginPaths) authsOf(version string) (auths []policy.ForwardAuth) {
	for _, p := range policy.Loaded([]plan.List{{Version: version, Definition: l.definitions[version]}}, version).All() {
		if auth, has := policy.Find[policy.ForwardAuth](p); has && auth.Asks() != "" {
			auths = append(auths, auth)
		}
	}
	return auths
}

// addLoginEntries adds the login paths of one guarded route, unless a job routes such a path itself.
func addLoginEntries(derived map[route.Key]route.Entry, table route.Table, guarded, base route.Entry, auth policy.ForwardAuth) {
	for _, path := range auth.LoginPaths {
		isSamePath := func(e route.Entry) bool {
			return e.Entrypoint == guarded.Entrypoint && e.When.IsZero() && e.Match != plan.MatchExact && strings.TrimSuffix(e.Path, "/") == strings.TrimSuffix(path, "/")
		}
		if slices.ContainsFunc(table.OfHost(guarded.Host), isSamePath) {
			continue
		}
		login := base
		login.Key, login.Backend, login.Allow = route.LoginKey(guarded.Entrypoint, guarded.Host, path), auth.Asks(), guarded.Allow
		// Every client that one of the host's guarded routes allows must be able to log in. So if their allow-lists differ,
		// only the entrypoint's applies.
		if earlier, exists := derived[login.Key]; exists {
			login.Backend = earlier.Backend
			if earlier.Allow.String() != login.Allow.String() {
				login.Allow = base.Allow
			}
		}
		derived[login.Key] = login
	}
}
