package migrate

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/internal/traefik"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// anywhere is a traefik.Locate that returns a placeholder address, since migrate does not resolve the hosts of auth services.
func anywhere(string) (netip.Addr, error) { return netip.IPv6Unspecified(), nil }

// policies makes a policy of each middleware that would disappear along with Traefik: those in Traefik's files, and those in
// the tags of Traefik's own job.
func (m *migration) policies() {
	m.edge.Policies, m.usersFiles = map[string]models.Policy{}, map[string]string{}
	all := traefik.Middlewares{}
	for _, protocol := range []string{"http", "tcp"} {
		for _, name := range m.names(protocol + ".middlewares") {
			tags := m.middlewareTags(protocol, name)
			if _, taken := all[name]; taken {
				m.doubtPolicy(name, "An HTTP and a TCP middleware are both named %s. Its policy is that of the first: give the other a name and a policy of its own.", name)
			} else if config := traefik.Read(tags); config != nil {
				// A policy serves both protocols, so its name does not say which.
				for _, middleware := range config.Middlewares(anywhere) {
					all[middleware.Name] = middleware
				}
			}
		}
	}
	ofTags := m.middlewaresOfTags(all)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if err := m.addPolicy(all, name); err != nil {
			m.note("The middleware %s has no policy, so its routers get no route: %v.", name, err)
		} else if owner := ofTags[name]; owner != nil {
			m.edge.TraefikMiddlewares = append(m.edge.TraefikMiddlewares, name)
			m.note("The middleware %s is defined in the tags of %s, and would go when that job is stopped. It is now the policy %[1]s, which routers use by the same name.", name, owner)
		}
	}
}

// middlewaresOfTags adds to all the middlewares in the tags of Traefik's own job, and those of any job that an entrypoint uses.
// It returns, by middleware, the service that defines it.
func (m *migration) middlewaresOfTags(all traefik.Middlewares) map[string]*service {
	var ofEntrypoints []string
	for _, name := range m.names("entrypoints") {
		ofEntrypoints = append(ofEntrypoints, lowered(m.list("entrypoints."+name+".http.middlewares"))...)
	}
	owners := map[string]*service{}
	for _, s := range m.services {
		for _, taken := range s.taken {
			for _, middleware := range taken.config.Middlewares(anywhere) {
				name := middleware.Name
				if !slices.Contains(m.traefikJobs, jobName{s.Namespace, s.Job}) && !slices.Contains(ofEntrypoints, name+"@"+s.provider.nameFor(s.Namespace)) {
					continue
				}
				switch known, exists := all[name]; {
				case !exists:
					all[name], owners[name] = middleware, s
				case reflect.DeepEqual(known, middleware):
					owners[name] = s
				default:
					m.block("The middleware %s of %s is not carried over, since another has its name. Rename it.", name, s)
				}
			}
		}
	}
	return owners
}

func (m *migration) addPolicy(all traefik.Middlewares, name string) error {
	var config models.Policy
	steps, err := unfold(all, name, 0)
	for _, step := range steps {
		err = cmp.Or(err, addMiddleware(&config, step))
		m.usersFiles[name] = cmp.Or(m.usersFiles[name], m.text("http.middlewares."+step.Name+".basicauth.usersfile"))
	}
	_, nameErr := options.ParseName(name)
	checked, checkErr := policy.FromConfig(name, config)
	if err = cmp.Or(nameErr, err, checkErr); err != nil {
		return err
	}
	if len(checked.Kinds) == 0 {
		// A policy may not be empty, but the routers need a policy of this name. So it gets a line without effect.
		config.HAProxy = []string{"http-request allow"}
		m.note("The policy %s does nothing. A connection that fails is tried again anyway, and the tag haproxy.eject takes the place of a circuit breaker.", name)
	}
	if first, second := misordered(steps); first != "" {
		m.doubtPolicy(name, "The policy %s runs %s before %s, unlike its chain. Name the two in the routers instead, or have the entrypoint redirect.", name, second, first)
	}
	if config.BasicAuth != nil && m.usersFiles[name] == "" {
		m.note("This config holds the password hashes of %s. Let only the daemon's user read it.", name)
	}
	m.edge.Policies[name] = config
	return nil
}

func (m *migration) doubtPolicy(name, format string, args ...any) {
	m.block(format, args...)
	m.policyDoubts[name] = appendNew(m.policyDoubts[name], "the policy "+name+" differs from the middleware")
}

// standInUser is a placeholder for the users in a middleware's usersFile. We read a file's middlewares by turning them
// into tags, and a tag may not name a file.
const standInUser = "anyone:$6$salt$xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx"

// middlewareTags converts a middleware from a file to the tags that would define it.
func (m *migration) middlewareTags(protocol, name string) []string {
	key := protocol + ".middlewares." + name
	tags := m.tagsOf(key)
	if !m.has(key + ".basicauth.usersfile") {
		return tags
	}
	prefix := "traefik." + key + ".basicauth.users"
	tags = slices.DeleteFunc(tags, func(tag string) bool { return strings.HasPrefix(tag, prefix) })
	return append(tags, prefix+"="+strings.Join(append(m.list(key+".basicauth.users"), standInUser), ","))
}

// unfold returns the steps of a middleware, with any chain replaced by its parts.
func unfold(all traefik.Middlewares, reference string, depth int) (steps []policy.Policy, err error) {
	const deepest, mostSteps = 4, 64
	name, _, _ := strings.Cut(strings.ToLower(reference), "@")
	middleware, defined := all[name]
	switch {
	case !defined || depth > deepest:
		return nil, fmt.Errorf("%s is neither in Traefik's files nor in its job, or is nested too deeply", reference)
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
