package migrate

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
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
				maps.Copy(all, config.Middlewares(anywhere))
			}
		}
		for _, name := range m.names(protocol + ".routers") {
			m.note("The router %s is in a file, and is not carried over. Register its servers in Nomad, or use a frontend of your own.", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		var config models.Policy
		steps, err := unfold(all, name, 0)
		for _, step := range steps {
			err = cmp.Or(err, addMiddleware(&config, step))
			m.usersFiles[name] = cmp.Or(m.usersFiles[name], m.settings["http.middlewares."+step.Name+".basicauth.usersfile"])
		}
		_, nameErr := options.ParseName(name)
		checked, checkErr := policy.FromConfig(name, config)
		if err = cmp.Or(nameErr, err, checkErr); err == nil && len(checked.Kinds) == 0 {
			err = errors.New("it does nothing, so remove it from them")
		}
		if err != nil {
			m.note("The middleware %s has no policy, so its routers get no route: %v.", name, err)
			continue
		}
		if first, second := misordered(steps); first != "" {
			m.block("The policy %s runs %s before %s, unlike its chain. Name the two in the routers instead, or have the entrypoint redirect.", name, second, first)
		}
		m.edge.Policies[name] = config
		if config.BasicAuth != nil && m.usersFiles[name] == "" {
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

// unfold gives the steps of a middleware, which may be a chain.
func unfold(all traefik.Middlewares, name string, depth int) (steps []policy.Policy, err error) {
	const deepest, mostSteps = 4, 64
	middleware, defined := all[strings.TrimSuffix(strings.ToLower(name), "@file")]
	switch {
	case !defined || depth > deepest:
		return nil, fmt.Errorf("%s is not in these files, or is nested too deeply", name)
	case middleware.Fault != "":
		return nil, errors.New(middleware.Fault)
	}
	for _, inner := range middleware.Chain {
		more, err := unfold(all, inner, depth+1)
		if steps = append(steps, more...); err != nil || len(steps) > mostSteps {
			return nil, cmp.Or(err, fmt.Errorf("it has more than %d middlewares", mostSteps))
		}
	}
	return append(steps, middleware.Policy), nil
}
