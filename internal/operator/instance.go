package operator

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/certs"
	"github.com/haproxynomad/haproxy-nomad/internal/explain"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// Instance is a provider with its settings and its certificates. The REST API and the metrics read from it.
type Instance struct {
	*nomad.Provider
	target nomad.Target
	log    logrus.FieldLogger

	// configuring is held during Configure, which may wait for a Data Plane API. mu guards the fields below.
	configuring, mu sync.Mutex
	settings        Settings
	// generation rises with each change of settings.
	generation int
	// certificates is nil until the settings have a TLS entrypoint whose certificates we manage.
	certificates *certs.Manager
	keeping      sync.WaitGroup
}

// NewInstance takes a provider and its Target. The caller runs the provider.
func NewInstance(provider *nomad.Provider, target nomad.Target, log logrus.FieldLogger) *Instance {
	return &Instance{Provider: provider, target: target, log: log}
}

// Wait waits for the background work on certificates, if Configure has started any. That work ends with Configure's context.
func (in *Instance) Wait() { in.keeping.Wait() }

func (in *Instance) current() (Settings, *certs.Manager) {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.settings, in.certificates
}

// Configure applies settings. Any background work on certificates that it starts runs until ctx ends. An error changes nothing,
// and wraps plan.ErrUnavailable if the Target's certificate storage could not be reached.
func (in *Instance) Configure(ctx context.Context, s Settings) error {
	in.configuring.Lock()
	defer in.configuring.Unlock()
	opened, err := in.prepareCertificates(ctx, &s)
	if err != nil {
		return err
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	manager := cmp.Or(in.certificates, opened)
	if manager != nil {
		s.Thumbprint, s.CoveredHosts = manager.Thumbprint(), manager.CoveredHosts()
	}
	if err := s.Apply(in.Provider); err != nil {
		return err
	}
	if in.certificates != nil {
		// The first source may have a new token or address. If it has gone, the store keeps its client.
		if api, _ := s.acmeStoreClient(); api != nil {
			manager.SetNomad(api)
		}
	}
	in.settings, in.certificates = s, manager
	in.generation++
	if manager != nil {
		manager.SetFolder(s.CertDir)
	}
	if opened != nil {
		edge := certs.Edge{Demand: in.demandFinder(), AnswersChallenges: in.answersChallenges(), Announce: in.announce}
		in.keeping.Go(func() { opened.Run(ctx, edge) })
		in.keeping.Go(func() { in.watchClientCAs(ctx, opened) })
	}
	return nil
}

// ConfigureOnceReachable is Configure, but waits for the Target's certificate storage. It returns nil if ctx ends first.
func (in *Instance) ConfigureOnceReachable(ctx context.Context, s Settings) error {
	for hasWarned := false; ; hasWarned = true {
		err := in.Configure(ctx, s)
		if ctx.Err() != nil {
			return nil //nolint:nilerr // Being stopped is no failure.
		}
		if !errors.Is(err, plan.ErrUnavailable) {
			return err
		}
		if !hasWarned {
			in.log.WithError(err).Warn("waiting for the certificate storage")
		}
		select {
		case <-time.After(storageRetry):
		case <-ctx.Done():
		}
	}
}

const storageRetry = 250 * time.Millisecond

// change calls edit on the settings. If edit reports that it has changed them, change passes the new ingress to the provider.
func (in *Instance) change(edit func(*Settings) bool) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	if !edit(&in.settings) {
		return nil
	}
	in.generation++
	return in.SetIngress(in.settings.Ingress())
}

// announce passes the ACME account's thumbprint and the covered hosts to the provider, which decides by them which challenges
// HAProxy answers.
func (in *Instance) announce() {
	err := in.change(func(s *Settings) bool {
		thumbprint, covered := in.certificates.Thumbprint(), in.certificates.CoveredHosts()
		differs := thumbprint != s.Thumbprint || !slices.Equal(covered, s.CoveredHosts)
		s.Thumbprint, s.CoveredHosts = thumbprint, covered
		return differs
	})
	if err != nil {
		in.log.WithError(err).Error("ACME challenges can't be answered")
	}
}

// Renew orders a host's certificate now, and describes the result. If ctx ends first, the result says that the order is under
// way.
func (in *Instance) Renew(ctx context.Context, host string) (result string, err error) {
	_, certificates := in.current()
	if certificates == nil {
		return "", errors.New("the daemon orders no certificates: set --https-bind and --acme-email")
	}
	name, notAfter, err := certificates.Renew(ctx, host)
	if errors.Is(err, certs.ErrUnderWay) {
		return "The order for " + name + " is under way, and `haproxy-nomad status` will show its result.", nil
	}
	return name + " has a new certificate, valid until " + notAfter.Format(time.DateOnly) + ".", err
}

// answersChallenges returns a function that reports whether HAProxy answers the challenges of the current ACME account. After
// the first yes, the function does not ask the provider again until the account changes.
func (in *Instance) answersChallenges() func(context.Context) bool {
	var answered string
	return func(ctx context.Context) bool {
		settings, _ := in.current()
		if settings.Thumbprint != answered {
			if answers, _ := in.AnswersChallenges(ctx); !answers {
				return false
			}
			answered = settings.Thumbprint
		}
		return true
	}
}

// demandFinder returns a function for certs.Edge.Demand. The function caches its result until the routes or the settings
// change.
func (in *Instance) demandFinder() func(context.Context) (certs.Demand, error) {
	var knownRoutes []plan.Route
	var knownGeneration int
	var demand certs.Demand
	return func(ctx context.Context) (certs.Demand, error) {
		in.mu.Lock()
		settings, generation := in.settings, in.generation
		in.mu.Unlock()
		routes, err := in.Routes(ctx)
		hasSameRoutes := len(routes) == len(knownRoutes) && (len(routes) == 0 || &routes[0] == &knownRoutes[0])
		if err != nil || hasSameRoutes && generation == knownGeneration {
			return demand, err
		}
		backends, err := in.Backends(ctx)
		if err == nil {
			ingress := settings.Ingress()
			knownRoutes, knownGeneration = routes, generation
			demand = certs.Demand{Hosts: TLSHosts(ingress, routes, backends), ClientCAs: clientCAsOf(ingress, routes, backends)}
		}
		return demand, err
	}
}

// Status returns the provider's status of a source, with the certificates and their problems added.
func (in *Instance) Status(ctx context.Context, id string) (models.NomadStatus, error) {
	status, err := in.Provider.Status(ctx, id)
	if err != nil {
		return status, err
	}
	_, certificates := in.current()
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

// Explain describes what a request for a URL would meet, from the entrypoint to the instances.
func (in *Instance) Explain(ctx context.Context, url string) ([]models.Explanation, error) {
	settings, certificates := in.current()
	ingress := settings.Ingress()
	facts := explain.Facts{Entrypoints: ingress.Entrypoints(), Policies: ingress.Edge.Policies, AnswersChallenges: settings.Thumbprint != "", KnowsCertificates: certificates != nil}
	routes, routesErr := in.Routes(ctx)
	backends, backendsErr := in.Backends(ctx)
	facts.Routes, facts.Backends = route.TableOf(routes), backends
	if err := cmp.Or(routesErr, backendsErr); err != nil {
		return nil, err
	}
	for _, source := range in.Sources() {
		status, err := in.Status(ctx, source.ID)
		if err != nil {
			return nil, err
		}
		facts.Statuses = append(facts.Statuses, status)
	}
	return facts.Explain(url)
}
