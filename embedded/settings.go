package embedded

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/operator"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// policyFilesInterval is how often the files that policies name, such as files of users, are read again. They are polled because
// signals belong to the host, so none can be used to ask for a re-read.
const policyFilesInterval = 2 * time.Second

// settings holds the decoded settings from the host's config blocks.
type settings struct {
	operator.Settings
	// These have effect only at the start.
	reloadDelay, sweepInterval operator.Seconds
	filesDir                   string
}

func (o Options) settings() (settings, error) {
	file, err := o.Settings.File(o.ConfigFile)
	if err != nil {
		return settings{}, err
	}
	copies, err := filepath.Abs(filepath.Join(o.StateDir, "nomad-certs"))
	if err != nil {
		return settings{}, err
	}
	s := settings{reloadDelay: operator.Seconds(o.ReloadDelay), Settings: operator.Settings{
		File: *file, StateDir: o.StateDir, CertCopies: copies, Client: o.ACME, ACME: operator.ACME{ACMENamespace: "default"},
		Sources: func() (string, []models.Nomad, error) {
			sources, err := o.Nomads.Sources(o.ConfigFile)
			return cmp.Or(o.ConfigFile, "the host's configuration"), sources, err
		},
	}}
	setters := s.setters(filepath.Dir(o.ConfigFile))
	keys := slices.Sorted(maps.Keys(setters))
	for _, option := range file.Options {
		err := errors.New("only the daemon has this key, if anything does. Here there are entrypoints, policies, namespace_policies, traefik_middlewares, services, domains, tcp, " + strings.Join(keys, ", "))
		if at := slices.IndexFunc(keys, option.Is); at >= 0 {
			err = setters[keys[at]](option.Value)
		}
		if err != nil {
			return settings{}, fmt.Errorf("%s: haproxy_nomad: %s: %w", o.ConfigFile, option.Key, err)
		}
	}
	return s, s.Check()
}

type setter func(value string) error

// setters returns a setter, by config key, for each of the daemon's flags that makes sense in a host. Relative paths are
// resolved against dir.
func (s *settings) setters(dir string) map[string]setter {
	text := func(field *string) setter { return func(value string) error { *field = value; return nil } }
	path := func(field *string) setter {
		return func(value string) (err error) {
			if *field = value; value != "" && !filepath.IsAbs(value) {
				*field, err = filepath.Abs(filepath.Join(dir, value))
			}
			return err
		}
	}
	list := func(field *operator.List) setter {
		return func(value string) error { *field = field.With(value); return nil }
	}
	duration := func(field *operator.Seconds) setter {
		return func(value string) error { return field.UnmarshalText([]byte(value)) }
	}
	return map[string]setter{
		"http_bind": list(&s.HTTPBind), "https_bind": list(&s.HTTPSBind), "https_redirect": s.setRedirect,
		"trusted_proxies": list(&s.TrustedProxies), "unverified_transports": list(&s.UnverifiedTransports),
		"cert_dir": path(&s.CertDir), "backend_ca_file": path(&s.BackendCAFile),
		"acme_email": text(&s.ACMEEmail), "acme_directory": text(&s.ACMEDirectory), "acme_ca_file": path(&s.ACMECAFile),
		"acme_storage": s.setStorage, "acme_namespace": text(&s.ACMENamespace), "acme_dns_hook": text(&s.ACMEDNSHook),
		"acme_profile": text(&s.ACMEProfile), "acme_dns": s.setDNSProvider, "acme_resolvers": list(&s.ACMEResolvers),
		"acme_eab_key_id": text(&s.ACMEKeyID), "acme_eab_hmac": text(&s.ACMEHMAC),
		"reload_delay": duration(&s.reloadDelay), "sweep_interval": duration(&s.sweepInterval), "files_dir": path(&s.filesDir),
	}
}

func (s *settings) setRedirect(value string) error {
	value = strings.ToLower(value)
	s.HTTPSRedirect = slices.Contains([]string{"true", "yes", "1"}, value)
	if !s.HTTPSRedirect && !slices.Contains([]string{"false", "no", "0"}, value) {
		return errors.New("should be true or false")
	}
	return nil
}

// setDNSProvider accepts any name, since Check validates it later.
func (s *settings) setDNSProvider(value string) error {
	s.ACMEDNS = operator.Choice(strings.ToLower(value))
	return nil
}

func (s *settings) setStorage(value string) error {
	s.ACMEStorage = operator.Choice(strings.ToLower(value))
	if s.ACMEStorage != "state-dir" && s.ACMEStorage != "nomad" {
		return errors.New("should be state-dir or nomad")
	}
	return nil
}

// watchPolicyFiles polls the files that policies name, such as files of users, CAs and error pages, until ctx ends. When their
// content has changed, it applies the settings again. After an error, the previous settings stay in force.
func (o Options) watchPolicyFiles(ctx context.Context, instance *operator.Instance, applied settings) {
	reported := ""
	for {
		select {
		case <-time.After(policyFilesInterval):
		case <-ctx.Done():
			return
		}
		s, err := o.settings()
		if err == nil && !reflect.DeepEqual(s.File.Edge, applied.File.Edge) {
			if err = instance.Configure(ctx, s.Settings); err == nil {
				applied = s
				o.Logger.Info("re-read the files that the policies name")
			}
		}
		if err != nil && err.Error() != reported && ctx.Err() == nil {
			o.Logger.Error("the policies stay as they were: " + err.Error())
		}
		reported = fmt.Sprint(err)
	}
}
