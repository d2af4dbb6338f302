package migrate

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/traefik"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// anywhere stands in for the look-up of an auth service, since this command asks only Nomad.
func anywhere(string) (netip.Addr, error) { return netip.IPv6Unspecified(), nil }

// policies makes one of each middleware in the dynamic files.
func (m *migration) policies() {
	m.edge.Policies = map[string]models.Policy{}
	all := traefik.Middlewares{}
	for _, protocol := range []string{"http", "tcp"} {
		for _, name := range m.names(protocol + ".middlewares") {
			var tags []string
			for key, value := range m.settings {
				if strings.HasPrefix(key, protocol+".middlewares."+name+".") {
					tags = append(tags, "traefik.http"+strings.TrimPrefix(key, protocol)+"="+value)
				}
			}
			if config := traefik.Read(tags); config != nil {
				all.Add(config.Middlewares(anywhere))
			}
		}
		for _, name := range m.names(protocol + ".routers") {
			m.note("The router %s is in a file, and is not carried over. Register its servers in Nomad, or use a frontend of your own.", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		var policy models.Policy
		_, err := options.ParseName(name)
		if err = cmp.Or(err, addMiddleware(&policy, all, name, 0)); err == nil {
			policy, err = edge.CheckPolicy(policy)
		}
		if err == nil && edge.Encode([]edge.Step{{Policy: policy}}) == edge.Encode([]edge.Step{{}}) {
			err = errors.New("it does nothing, so remove it from them")
		}
		if err != nil {
			m.note("The middleware %s has no policy, so its routers get no route: %v.", name, err)
			continue
		}
		if m.edge.Policies[name] = policy; policy.BasicAuth != nil {
			m.block("Copy the users of the middleware %s into %[1]s.users, one on each line. The config does not load without it.", name)
		}
	}
}

func addMiddleware(p *models.Policy, all traefik.Middlewares, name string, depth int) error {
	const deepest = 4
	middleware, defined := all[strings.TrimSuffix(strings.ToLower(name), "@file")]
	switch {
	case !defined || depth > deepest:
		return fmt.Errorf("%s is not in these files, or is nested too deeply", name)
	case middleware.Fault != "":
		return errors.New(middleware.Fault)
	case middleware.UserHeader != "" || middleware.Redirect != nil && middleware.Redirect.Scheme == "" || len(middleware.StripPrefixes) > 1:
		return errors.New("write it as a policy's haproxy lines")
	}
	for _, inner := range middleware.Chain {
		if err := addMiddleware(p, all, inner, depth+1); err != nil {
			return err
		}
	}
	return addStep(p, middleware.Step)
}

func addStep(p *models.Policy, step edge.Step) error {
	twice := func(had, has bool) bool { return had && has }
	if twice(len(p.Allow) > 0, len(step.Allow) > 0) || twice(p.BasicAuth != nil, step.BasicAuth != nil) ||
		twice(p.ForwardAuth != nil, step.ForwardAuth != nil) || twice(p.RateLimit != nil, step.RateLimit != nil) {
		return errors.New("it has two middlewares of one kind, and a policy can have one")
	}
	p.Allow, p.Compress = append(p.Allow, step.Allow...), p.Compress || step.Compress
	p.BasicAuth, p.ForwardAuth = cmp.Or(p.BasicAuth, step.BasicAuth), cmp.Or(p.ForwardAuth, step.ForwardAuth)
	p.RateLimit, p.CORS = cmp.Or(p.RateLimit, step.RateLimit), cmp.Or(p.CORS, step.CORS)
	p.RequestHeaders, p.ResponseHeaders = joined(p.RequestHeaders, step.RequestHeaders), joined(p.ResponseHeaders, step.ResponseHeaders)
	if step.HSTS != "" {
		p.ResponseHeaders["strict-transport-security"] = step.HSTS
	}
	if step.HidesPassword {
		p.RequestHeaders["authorization"] = ""
	}
	for _, prefix := range step.StripPrefixes {
		p.HAProxy = append(p.HAProxy,
			fmt.Sprintf("http-request set-header X-Forwarded-Prefix %s if { path_beg %[1]s }", prefix),
			fmt.Sprintf(`http-request replace-path ^%s/?(.*) /\1`, strings.NewReplacer(".", "[.]", "+", "[+]").Replace(prefix)))
	}
	if step.AddPrefix != "" {
		p.HAProxy = append(p.HAProxy, "http-request set-path "+step.AddPrefix+"%[path]")
	}
	if r := step.Redirect; r != nil {
		code := http.StatusFound
		if r.Permanent {
			code = http.StatusMovedPermanently
		}
		p.HAProxy = append(p.HAProxy, fmt.Sprintf("http-request redirect location %s://%%[req.hdr(host),field(1,:)]%s%%[pathq] code %d if { req.hdr(x-forwarded-proto) -m str %s }",
			r.Scheme, strings.TrimSuffix(":"+r.Port, ":"), code, r.FromScheme))
	}
	return nil
}

func joined(a, b map[string]string) map[string]string {
	both := map[string]string{}
	maps.Copy(both, a)
	maps.Copy(both, b)
	return both
}
