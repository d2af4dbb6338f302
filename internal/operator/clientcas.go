package operator

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/certs"
	"github.com/haproxynomad/haproxy-nomad/internal/clientca"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// clientCAsOf returns, by host, the CAs whose client certificates the handshake asks for. A host asks for a client certificate
// if a route that it can reach on a TLS entrypoint has a client_certificate policy.
func clientCAsOf(ingress nomad.Ingress, routes []plan.Route, backends []*plan.Backend) certs.ClientCAs {
	policies := maps.Clone(ingress.Edge.Policies)
	maps.DeleteFunc(policies, func(_ string, p models.Policy) bool { return p.ClientCertificate == nil })
	if len(policies) == 0 {
		return nil
	}
	isTLS := map[string]bool{}
	for _, e := range ingress.Entrypoints() {
		isTLS[e.Name] = e.TLS && !e.TCP
	}
	middlewares := operatorsMiddlewares(backends)
	// policiesOf holds the names of the policies on each host's routes. takesAllPaths holds the hosts with a route for every
	// request, so that no request of theirs falls through to a wildcard's routes.
	policiesOf, takesAllPaths := map[string][]string{}, map[string]bool{}
	for _, r := range routes {
		if e := route.EntryOf(r); isTLS[e.Entrypoint] && !e.Held {
			policiesOf[e.Host] = slices.Concat(policiesOf[e.Host], e.Policies, middlewares[e.Lists.Backend])
			takesAllPaths[e.Host] = takesAllPaths[e.Host] || e.When.IsZero() && e.Match != plan.MatchExact && (e.Path == "" || e.Path == "/")
		}
	}
	clientCAs := certs.ClientCAs{}
	for host, names := range policiesOf {
		for narrower := host; narrower != plan.AnyHost && !takesAllPaths[narrower]; {
			narrower = widen(narrower)
			names = slices.Concat(names, policiesOf[narrower])
		}
		clientCAs[host] = bundle(policies, names)
	}
	return clientCAs
}

// widen returns the next broader name: the wildcard for a host, and plan.AnyHost for a wildcard.
func widen(host string) string {
	if wildcard := route.WildcardOf(host); wildcard != host {
		return wildcard
	}
	return plan.AnyHost
}

// operatorsMiddlewares returns the names of the operator's policies in each of the backends' policy lists, by the list's
// version. That finds the policies which a Traefik router uses as middlewares.
func operatorsMiddlewares(backends []*plan.Backend) map[string][]string {
	names := map[string][]string{}
	for _, backend := range backends {
		for _, stored := range backend.Lists {
			if _, isKnown := names[stored.Version]; isKnown {
				continue
			}
			names[stored.Version] = nil
			for _, p := range policy.Loaded(backend.Lists, stored.Version).All() {
				if p.Operator {
					names[stored.Version] = append(names[stored.Version], p.Name)
				}
			}
		}
	}
	return names
}

// bundle returns the client CAs of the named policies as one PEM text, sorted and without duplicates.
func bundle(policies map[string]models.Policy, names []string) string {
	var blocks []string
	for _, name := range names {
		if p, needsCertificate := policies[name]; needsCertificate {
			for _, issuer := range p.ClientCertificate.Issuers {
				blocks = append(blocks, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate})))
			}
		}
	}
	slices.Sort(blocks)
	return strings.Join(slices.Compact(blocks), "")
}

const clientCAInterval = time.Second

// watchClientCAs applies each change of a ca_file or a crl_file, until ctx ends. After a fault, the last good content stays.
func (in *Instance) watchClientCAs(ctx context.Context, manager *certs.Manager) {
	const subject = "a client_certificate policy"
	for {
		select {
		case <-time.After(clientCAInterval):
			manager.Report(subject, in.rereadClientCAs())
		case <-ctx.Done():
			return
		}
	}
}

func (in *Instance) rereadClientCAs() (faults error) {
	in.configuring.Lock()
	defer in.configuring.Unlock()
	settings, _ := in.current()
	changed := map[string]models.Policy{}
	for _, name := range slices.Sorted(maps.Keys(settings.File.Edge.Policies)) {
		p := settings.File.Edge.Policies[name]
		if p.ClientCertificate == nil {
			continue
		}
		next := *p.ClientCertificate
		var err error
		if next.Issuers, err = clientca.Read(next.CAFile, next.CRLFile); err == nil {
			err = policy.ClientCertificate(next).Check()
		}
		if err != nil {
			faults = errors.Join(faults, fmt.Errorf("%s stays as it was: %w", name, err))
		} else if !reflect.DeepEqual(&next, p.ClientCertificate) {
			p.ClientCertificate = &next
			changed[name] = p
			in.log.Infof("re-read the client CAs and revocations of the policy %s", name)
		}
	}
	if len(changed) == 0 {
		return faults
	}
	return errors.Join(faults, in.change(func(s *Settings) bool {
		s.File.Edge.Policies = maps.Clone(s.File.Edge.Policies)
		maps.Copy(s.File.Edge.Policies, changed)
		return true
	}))
}
