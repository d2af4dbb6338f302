package daemon

import (
	"cmp"
	"context"
	"sync"

	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/certs"
	"github.com/haproxynomad/haproxy-nomad/internal/explain"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// state is the provider with what the daemon adds to it. The API and the metrics read this.
type state struct {
	*nomad.Provider
	target nomad.Target
	log    *logrus.Entry

	mu    sync.Mutex
	setup Setup
	// certificates is nil until there is a TLS entrypoint.
	certificates *certs.Manager
	keeping      sync.WaitGroup
}

func (st *state) current() (Setup, *certs.Manager) {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.setup, st.certificates
}

// configure applies a setup. Certificates are kept until ctx ends.
func (st *state) configure(ctx context.Context, s Setup) error {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.certificates != nil {
		s.thumbprint = st.certificates.Thumbprint()
	} else {
		haproxy, _ := st.target.(certs.HAProxy)
		manager, err := s.openCertificates(ctx, haproxy, st.log)
		if err != nil {
			return err
		}
		if st.certificates = manager; manager != nil {
			st.keeping.Go(func() { manager.Run(ctx, st.hostFinder(), st.answersChallenges(), st.announceAccount) })
		}
	}
	if err := s.configure(st.Provider); err != nil {
		return err
	}
	if st.setup = s; st.certificates != nil {
		st.certificates.SetFolder(s.CertDir)
	}
	return nil
}

func (st *state) announceAccount() {
	st.mu.Lock()
	defer st.mu.Unlock()
	if thumbprint := st.certificates.Thumbprint(); thumbprint != st.setup.thumbprint {
		st.setup.thumbprint = thumbprint
		if err := st.SetIngress(st.setup.Ingress()); err != nil {
			st.log.WithError(err).Error("ACME challenges can't be answered")
		}
	}
}

// answersChallenges returns a function that stops asking once HAProxy has had the account.
func (st *state) answersChallenges() func(context.Context) bool {
	var answered string
	return func(ctx context.Context) bool {
		setup, _ := st.current()
		if setup.thumbprint != answered {
			if answers, _ := st.AnswersChallenges(ctx); !answers {
				return false
			}
			answered = setup.thumbprint
		}
		return true
	}
}

// hostFinder returns a function that works the hosts out anew only when the routes have changed.
func (st *state) hostFinder() func(context.Context) ([]certs.Host, error) {
	var known []plan.Route
	var hosts []certs.Host
	return func(ctx context.Context) ([]certs.Host, error) {
		setup, _ := st.current()
		routes, err := st.Routes(ctx)
		if err != nil || len(routes) == len(known) && (len(routes) == 0 || &routes[0] == &known[0]) {
			return hosts, err
		}
		backends, err := st.Backends(ctx)
		if err == nil {
			known, hosts = routes, TLSHosts(setup.Ingress(), routes, backends)
		}
		return hosts, err
	}
}

// Status adds entrypoints and certificates.
func (st *state) Status(ctx context.Context, id string) (models.NomadStatus, error) {
	status, err := st.Provider.Status(ctx, id)
	if err != nil {
		return status, err
	}
	setup, certificates := st.current()
	for _, e := range setup.Ingress().Entrypoints() {
		status.Entrypoints = append(status.Entrypoints, models.EntrypointStatus{Name: e.Name, Bind: e.Bind, TLS: e.TLS})
	}
	if certificates == nil {
		return status, nil
	}
	own := map[[2]string]bool{{}: true}
	for _, service := range status.Services {
		own[[2]string{service.Namespace, service.Service}] = true
	}
	var problems []models.Problem
	status.Certificates, problems = certificates.Status()
	for _, problem := range problems {
		if own[[2]string{problem.Namespace, problem.Service}] {
			status.Problems = append(status.Problems, problem)
		}
	}
	return status, nil
}

// explain tells the way of a request for a URL.
func (st *state) explain(ctx context.Context, url string) ([]models.Explanation, error) {
	setup, certificates := st.current()
	ingress := setup.Ingress()
	facts := explain.Facts{Entrypoints: ingress.Entrypoints(), Policies: ingress.Edge.Policies, AnswersChallenges: setup.thumbprint != "", KnowsCertificates: certificates != nil}
	routes, routesErr := st.Routes(ctx)
	backends, backendsErr := st.Backends(ctx)
	facts.Routes, facts.Backends = route.TableOf(routes), backends
	if err := cmp.Or(routesErr, backendsErr); err != nil {
		return nil, err
	}
	for _, source := range st.Sources() {
		status, err := st.Status(ctx, source.ID)
		if err != nil {
			return nil, err
		}
		facts.Statuses = append(facts.Statuses, status)
	}
	return facts.Explain(url)
}
