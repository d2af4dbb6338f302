package edge

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// Limits on what the operator defines.
const (
	maxEntrypoints, maxPolicies = 64, 256
	maxUsers                    = 4096
)

// Check validates the operator's definitions, and returns a copy of them. The caller must check the bind addresses.
func Check(given models.Edge) (models.Edge, error) {
	if len(given.Entrypoints) > maxEntrypoints || len(given.Policies) > maxPolicies {
		return given, fmt.Errorf("there can be at most %d entrypoints and %d policies", maxEntrypoints, maxPolicies)
	}
	checked := models.Edge{
		Entrypoints: slices.Clone(given.Entrypoints), Policies: maps.Clone(given.Policies), NamespacePolicies: given.NamespacePolicies,
		TraefikMiddlewares: given.TraefikMiddlewares,
	}
	var errs []error
	var policies []policy.Policy
	for _, name := range slices.Sorted(maps.Keys(given.Policies)) {
		p, err := policy.FromConfig(name, given.Policies[name])
		if err = cmp.Or(checkName(name), err); err != nil {
			errs = append(errs, fmt.Errorf("policy %.64s: %w", name, err))
		}
		policies = append(policies, p)
	}
	if len(errs) == 0 {
		errs = append(errs, checkUsers(policies))
	}
	for namespace, names := range given.NamespacePolicies {
		if err := checkDefined(names, given.Policies); err != nil {
			errs = append(errs, fmt.Errorf("namespace_policies of %.64s: %w", namespace, err))
		}
	}
	if err := checkDefined(given.TraefikMiddlewares, given.Policies); err != nil {
		errs = append(errs, fmt.Errorf("traefik_middlewares: %w", err))
	}
	for _, e := range given.Entrypoints {
		_, err := policy.ParseNetworks("trusted_proxies", e.TrustedProxies)
		_, sendersErr := policy.ParseNetworks("proxy_protocol_from", e.ProxyProtocolFrom)
		if err = cmp.Or(err, sendersErr, checkEntrypoint(e, given)); err != nil {
			errs = append(errs, fmt.Errorf("entrypoint %.64s: %w", e.Name, err))
		}
	}
	return checked, errors.Join(errs...)
}

// checkUsers limits the number of basic_auth users, and the time that hashing their passwords adds to each reload.
func checkUsers(policies []policy.Policy) error {
	var count int
	var loadTime time.Duration
	for _, list := range policy.Userlists(policies) {
		count += len(list.Users)
		loadTime += list.LoadTime()
	}
	switch {
	case count > maxUsers:
		return fmt.Errorf("the policies have more than %d users together", maxUsers)
	case loadTime > policy.MaxOperatorHashTime:
		return fmt.Errorf("HAProxy would hash the passwords of the policies' users for about %s at each reload, and the limit is %s: use cheaper hashes, or forward_auth",
			loadTime.Round(time.Second), policy.MaxOperatorHashTime)
	}
	return nil
}

func checkName(name string) error {
	_, err := options.ParseName(name)
	return err
}

func checkDefined(names []string, policies map[string]models.Policy) error {
	for _, name := range names {
		if _, defined := policies[name]; !defined {
			return fmt.Errorf("there is no policy %.64q", name)
		}
	}
	return nil
}

func checkEntrypoint(e models.Entrypoint, all models.Edge) error {
	const maxTrusted, maxDefaultHosts = 200, 8
	namesakes := slices.DeleteFunc(slices.Clone(all.Entrypoints), func(other models.Entrypoint) bool { return other.Name != e.Name })
	isTarget := func(other models.Entrypoint) bool { return other.Name == e.RedirectTo && other.TLS && !other.TCP }
	_, pathErr := options.ParsePath(cmp.Or(e.HealthPath, "/"))
	templates := defaultHostTemplates(e)
	switch {
	case len(namesakes) > 1:
		return errors.New("it is defined twice; --http-bind and --https-bind define http and https")
	case len(e.Bind) == 0:
		return errors.New("it needs a bind")
	case max(len(e.TrustedProxies), len(e.ProxyProtocolFrom)) > maxTrusted:
		return fmt.Errorf("it has more than %d trusted_proxies or proxy_protocol_from", maxTrusted)
	case len(templates) > maxDefaultHosts:
		return fmt.Errorf("it has more than %d hosts in default_host", maxDefaultHosts)
	case e.OnlyTLSRouters && !e.TLS:
		return errors.New("only_tls_routers needs tls")
	case e.AcceptProxy && len(e.TrustedProxies) == 0:
		return errors.New("accept_proxy needs trusted_proxies")
	case e.TCP && (e.RedirectTo+e.HealthPath != "" || len(templates) > 0):
		return errors.New("redirect_to, health_path and default_host need mode http")
	case e.RedirectTo != "" && (e.TLS || !slices.ContainsFunc(all.Entrypoints, isTarget)):
		return errors.New("redirect_to must lead from an entrypoint without TLS to one with")
	case pathErr != nil:
		return fmt.Errorf("health_path: %w", pathErr)
	case slices.ContainsFunc(templates, func(template string) bool { return !isDefaultHostTemplate(template) }):
		return errors.New(`default_host should be a host with {service} in it, such as "{service}.{namespace}.internal"`)
	case !convention.IsSafeWord(e.Defaults):
		return errors.New("defaults should be the name of a section")
	}
	for _, pattern := range e.Namespaces {
		if _, err := path.Match(pattern, ""); err != nil {
			return fmt.Errorf("namespaces: %.64q is not a glob", pattern)
		}
	}
	return cmp.Or(checkName(e.Name), checkDefined(e.Policies, all.Policies))
}
