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
	m.edge.Policies, m.usersFiles = map[string]models.Policy{}, map[string]string{}
	all := traefik.Middlewares{}
	for _, protocol := range []string{"http", "tcp"} {
		for _, name := range m.names(protocol + ".middlewares") {
			if _, taken := all[name]; taken {
				m.block("An HTTP and a TCP middleware are both named %s. Its policy is that of the first: give the other a name and a policy of its own.", name)
			} else if config := traefik.Read(m.tagsOf(protocol, name)); config != nil {
				all.Add(config.Middlewares(anywhere))
			}
		}
		for _, name := range m.names(protocol + ".routers") {
			m.note("The router %s is in a file, and is not carried over. Register its servers in Nomad, or use a frontend of your own.", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		var policy models.Policy
		steps, err := unfold(all, name, 0)
		for _, step := range steps {
			err = cmp.Or(err, addStep(&policy, step))
			m.usersFiles[name] = cmp.Or(m.usersFiles[name], m.settings["http.middlewares."+step.Name+".basicauth.usersfile"])
		}
		_, nameErr := options.ParseName(name)
		if err = cmp.Or(nameErr, err); err == nil {
			policy, err = edge.CheckPolicy(policy)
		}
		if err == nil && edge.Encode([]edge.Step{{Policy: policy}}) == edge.Encode([]edge.Step{{}}) {
			err = errors.New("it does nothing, so remove it from them")
		}
		if err != nil {
			m.note("The middleware %s has no policy, so its routers get no route: %v.", name, err)
			continue
		}
		if first, second := misordered(steps); first != "" {
			m.block("The policy %s runs %s before %s, unlike its chain. Name the two in the routers instead, or have the entrypoint redirect.", name, second, first)
		}
		if m.edge.Policies[name] = policy; policy.BasicAuth != nil && m.usersFiles[name] == "" {
			m.block("Copy the users of the middleware %s into %[1]s.users, one on each line. The config does not load without it.", name)
		}
	}
}

// tagsOf gives a middleware of a file as the tags that would define it.
func (m *migration) tagsOf(protocol, name string) (tags []string) {
	for key, value := range m.settings {
		field, isOwn := strings.CutPrefix(key, protocol+".middlewares."+name+".")
		if field == "basicauth.usersfile" {
			// No tag may name a file. This user only stands in for those that the policy will read from it.
			field, value = "basicauth.users", "anyone:$6$salt$"+strings.Repeat("x", 86)
		}
		if isOwn {
			tags = append(tags, "traefik.http.middlewares."+name+"."+field+"="+value)
		}
	}
	return tags
}

// misordered names two steps that a policy would run the other way round, where that may matter.
func misordered(steps []edge.Step) (first, second string) {
	// stageOf is a step's place in a policy, or -1 for one that leaves the request alone.
	stageOf := func(s edge.Step) int {
		return slices.Index([]bool{
			len(s.Allow) > 0 || s.RateLimit != nil, s.CORS != nil, s.BasicAuth != nil, s.ForwardAuth != nil, len(s.RequestHeaders) > 0,
			len(s.StripPrefixes) > 0 || s.AddPrefix != "" || s.Redirect != nil,
		}, true)
	}
	for i, earlier := range steps {
		for _, later := range steps[i+1:] {
			// It does no harm to refuse a client by its address sooner.
			if stageOf(later) > 0 && stageOf(later) < stageOf(earlier) {
				return earlier.Name, later.Name
			}
		}
	}
	return "", ""
}

// unfold gives the steps of a middleware, which may be a chain.
func unfold(all traefik.Middlewares, name string, depth int) (steps []edge.Step, err error) {
	const deepest, mostSteps = 4, 64
	middleware, defined := all[strings.TrimSuffix(strings.ToLower(name), "@file")]
	switch {
	case !defined || depth > deepest:
		return nil, fmt.Errorf("%s is not in these files, or is nested too deeply", name)
	case middleware.Fault != "":
		return nil, errors.New(middleware.Fault)
	case middleware.UserHeader != "" || middleware.Redirect != nil && middleware.Redirect.Scheme == "" || len(middleware.StripPrefixes) > 1:
		return nil, errors.New("write it as a policy's haproxy lines")
	}
	for _, inner := range middleware.Chain {
		more, err := unfold(all, inner, depth+1)
		if steps = append(steps, more...); err != nil || len(steps) > mostSteps {
			return nil, cmp.Or(err, fmt.Errorf("it has more than %d middlewares", mostSteps))
		}
	}
	return append(steps, middleware.Step), nil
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
		pattern := strings.NewReplacer(".", "[.]", "+", "[+]").Replace(prefix)
		p.HAProxy = append(p.HAProxy,
			// Stripping "/api" from "/api../x" would leave the route.
			fmt.Sprintf("http-request deny deny_status 400 if { path_reg -i ^%s([.]|%%(25)*2e)([.]|%%(25)*2e) }", pattern),
			fmt.Sprintf("http-request set-header X-Forwarded-Prefix %s if { path_beg %[1]s }", prefix),
			fmt.Sprintf(`http-request replace-path ^%s/?(.*) /\1`, pattern))
	}
	if step.AddPrefix != "" {
		p.HAProxy = append(p.HAProxy, "http-request set-path "+step.AddPrefix+"%[path]")
	}
	if r := step.Redirect; r != nil {
		plain, keepingMethod := http.StatusFound, http.StatusTemporaryRedirect
		if r.Permanent {
			plain, keepingMethod = http.StatusMovedPermanently, http.StatusPermanentRedirect
		}
		line := func(code int) string {
			return fmt.Sprintf("http-request redirect location %s://%%[req.hdr(host),field(1,:)]%s%%[pathq] code %d if { req.hdr(x-forwarded-proto) -m str %s }",
				r.Scheme, strings.TrimSuffix(":"+r.Port, ":"), code, r.FromScheme)
		}
		p.HAProxy = append(p.HAProxy, line(plain)+" { method GET }", line(keepingMethod))
	}
	return nil
}

func joined(a, b map[string]string) map[string]string {
	both := map[string]string{}
	maps.Copy(both, a)
	maps.Copy(both, b)
	return both
}
