package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/internal/consul"
	"github.com/haproxynomad/haproxy-nomad/internal/consuljobs"
	"github.com/haproxynomad/haproxy-nomad/internal/daemon"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/sourceclient"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// checkConsul tests the connection to a source's Consul. If the source has no Consul, it warns of the jobs that would need one.
func checkConsul(ctx context.Context, source models.Nomad) []daemon.Finding {
	found := func(outcome daemon.Outcome, detail, fix string) []daemon.Finding {
		return []daemon.Finding{daemon.Found(outcome, subjectIn(source, "Consul"), detail, fix)}
	}
	if source.Consul == nil {
		if unserved := unservedInConsul(ctx, source); len(unserved) > 0 {
			return found(daemon.Warned, consuljobs.Warning(unserved), consuljobs.Fix)
		}
		return nil
	}
	if err := sourceclient.CheckFiles(source); err != nil {
		return found(daemon.Failed, err.Error(), "correct the *_file fields under consul, or let this user read them")
	}
	// This can't fail, since CheckFiles has just made the same client.
	agent, _ := sourceclient.NewConsul(source)
	defer agent.Close()
	const tokenFix = "set token, token_file or CONSUL_HTTP_TOKEN, and give the token a policy with " + consul.Rights
	names, _, err := agent.Services(ctx, consul.Blocking{})
	switch {
	case errors.Is(err, consul.ErrDenied):
		return found(daemon.Failed, err.Error(), tokenFix)
	case err != nil:
		return found(daemon.Failed, err.Error(), "check the address and the TLS fields under consul (or CONSUL_HTTP_ADDR), and that Consul has a leader")
	case len(names) == 0:
		return found(daemon.Failed, "the token may read no service", tokenFix)
	}
	if instances, err := agent.Instances(ctx, slices.Min(slices.Collect(maps.Keys(names)))); err == nil && len(instances) == 0 {
		return found(daemon.Failed, "the token reads the names of services, but not their nodes", tokenFix)
	}
	return found(daemon.Passed, fmt.Sprintf("reachable at %s, and the token reads %d service(s)", agent.Address(), len(names)), "")
}

// unservedInConsul returns the services with proxy tags that jobs declare for Consul. It skips what it can't read, since
// another check reports that.
func unservedInConsul(ctx context.Context, source models.Nomad) (unserved []client.ServiceID) {
	api, err := sourceclient.New(source)
	if err != nil {
		return nil
	}
	defer api.Close()
	allocations, _ := api.Allocations(ctx, source.Namespace)
	declared, _ := (&consuljobs.Survey{Nomad: api}).Take(ctx, allocations)
	parser := options.NewParser(source.TagPrefix)
	for _, d := range declared {
		if d.HasProxyTags(parser) {
			unserved = append(unserved, d.ID())
		}
	}
	return slices.Compact(unserved)
}
