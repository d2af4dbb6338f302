package migrate

import (
	"fmt"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/models"
)

type jobName struct{ namespace, job string }

type migration struct {
	*Traefik
	cluster       Cluster
	nomad, consul *provider
	services      []*service
	// traefikJobs are the jobs that run Traefik itself.
	traefikJobs []jobName
	// defaultEntrypoints are the entrypoints that Traefik uses for a router that names none.
	defaultEntrypoints []string
	// hasUnseenLimits means that Traefik lacks a router that the tags define, for a reason that neither its files nor its API
	// show.
	hasUnseenLimits bool

	edge models.Edge
	site edge.Site
	// usersFiles are by policy.
	usersFiles map[string]string
	// tlsPolicies maps the name of a set of Traefik's TLS options to the policy that stands for it.
	tlsPolicies map[string]string
	// hostless is the namespace that gets the routes without a host.
	hostless string

	notes, assumptions []string
	// doubts are open questions that affect every service. entrypointDoubts and policyDoubts, by name, affect only the services
	// that use that entrypoint or policy.
	doubts                         []string
	entrypointDoubts, policyDoubts map[string][]string
}

func (m *migration) note(format string, args ...any) {
	m.notes = appendNew(m.notes, fmt.Sprintf(format, args...))
}

// block adds a note about something that the operator must do before the switch from Traefik.
func (m *migration) block(format string, args ...any) { m.note(firstMark+format, args...) }

func (m *migration) assume(format string, args ...any) {
	m.assumptions = appendNew(m.assumptions, fmt.Sprintf(format, args...))
}

// Report returns the text of a config file. Its comments say what is left to do, what is assumed, and how each service will
// fare. Report fails if it can't tell which services Traefik leaves out.
func Report(t *Traefik, cluster Cluster) (string, error) {
	m := &migration{Traefik: t, cluster: cluster, entrypointDoubts: map[string][]string{}, policyDoubts: map[string][]string{}}
	var err error
	if m.nomad, err = m.readProvider(nomadName); err != nil {
		return "", err
	}
	if m.consul, err = m.readProvider(consulName); err != nil {
		return "", err
	}
	m.inferExposure(m.nomad)
	m.inferExposure(m.consul)
	for _, registered := range cluster.Services {
		m.addService(registered)
	}
	m.listAssumptions()
	others := m.findRouters()
	m.findTraefik()

	m.policies()
	m.tlsOptions()
	m.entrypoints(others)
	if _, err := edge.Check(m.edge); err != nil {
		m.block("Correct this: %v", err)
		m.doubts = append(m.doubts, "the config does not load yet")
	}
	m.site = edge.NewSite(m.edge, plan.Surroundings{Enforces: append(policy.PortableKeys(), policy.ClientCertificate{}.Traits().Key)}, nil)
	m.judge(m.carryRouters(others))

	config, err := m.config()
	m.reportLeftovers()
	return m.preface() + config + "\n" + m.verdicts(), err
}

func (m *migration) listAssumptions() {
	if m.running == nil {
		m.assume("Traefik has no flags, variables or files beyond those given, and reads the tags as we expect. --traefik-api checks its routers.")
	}
	for _, p := range []*provider{m.nomad, m.consul} {
		switch {
		case !p.isOn || p.isInFiles:
		case m.running != nil:
			m.assume("Traefik's provider %s has no constraints that would keep a new service out. Its API does not show them.", p.name)
		default:
			m.assume("Traefik's provider %s is on, with no constraints and its own default rule, and serves only what is tagged traefik.enable=true.", p.name)
		}
	}
	if failure := m.cluster.ConsulFailure; failure != nil {
		m.block("Check the address and the token under consul. It could not be read: %v.", failure)
	}
	hasDynamicFile := m.has("http") || m.has("tcp") || m.has("tls") || m.has("udp")
	if m.isOn("providers.file") && !hasDynamicFile && m.running == nil {
		m.block("Traefik has a file provider, whose routers may guard some paths. Run migrate again with those files too, or with --traefik-api.")
		m.doubts = append(m.doubts, "Traefik's dynamic files were not given")
	}
	m.markRead("providers.file.filename")
	m.markRead("providers.file.directory")
	if m.running != nil && !m.has("tls") {
		m.assume("Traefik's default TLS options ask for no client certificate. Its API shows neither those nor its resolvers: give its files too.")
	}
}

// findTraefik marks Traefik's own service, which the new config does not serve. The other services of Traefik's job are served.
func (m *migration) findTraefik() {
	for _, s := range m.services {
		s.isTraefik = s.Name == "traefik" || slices.ContainsFunc(s.theirs, func(r router) bool { return r.Service == "api@internal" })
		if s.isTraefik {
			m.traefikJobs = appendNew(m.traefikJobs, jobName{s.Namespace, s.Job})
		}
	}
}

func (m *migration) unverifiedTransports() (names []string) {
	if m.says("serverstransport.insecureskipverify", true) {
		names = append(names, "default")
	}
	for _, name := range m.names("http.serverstransports") {
		if m.says("http.serverstransports."+name+".insecureskipverify", true) {
			names = append(names, name)
		}
	}
	return names
}
