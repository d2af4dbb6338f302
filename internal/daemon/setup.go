// Package daemon runs the provider as a program: its Target, its REST API, and
// the HAProxy that it may supervise.
package daemon

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/haproxynomad/haproxy-nomad/configuration"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad"
	"github.com/haproxynomad/haproxy-nomad/internal/acme"
	"github.com/haproxynomad/haproxy-nomad/internal/operator"
	"github.com/haproxynomad/haproxy-nomad/models"
)

const (
	// EnvPrefix starts the names of the variables that set flags.
	EnvPrefix      = "HAPROXY_NOMAD"
	systemStateDir = "/var/lib/haproxy-nomad"
)

// Setup is the flags and the config file.
type Setup struct {
	Flags
	// Parsed is the config file, or the zero value without one.
	Parsed configuration.File
	// builtIn is true if ConfigFile is the base config that we write.
	builtIn bool
	// These are the fields of operator.Settings with the same names.
	certCopies, servedCerts, thumbprint string
	coveredHosts                        []string
}

// Complete checks the flags together, and fills in the defaults that depend on others.
func (s *Setup) Complete() error {
	switch {
	case s.StartHAProxy && s.DataplaneURL != "":
		return errors.New("--start-haproxy and --dataplane-url exclude each other")
	case s.TraefikTags && s.File != "":
		return errors.New("with a config file, set traefik_tags: true in each source instead of --traefik-tags")
	case s.Consul && s.File != "":
		return errors.New("with a config file, give each source a consul block instead of --consul")
	case s.TLSKey != "" && s.TLSCertificate == "":
		return errors.New("--tls-key needs --tls-certificate")
	case s.SpareSlots == 0 || s.SpareSlotsPerNamespace == 0:
		return errors.New("--spare-slots and --spare-slots-per-namespace must be 1 or more")
	case s.DynamicBackends != nil && *s.DynamicBackends && s.DataplaneURL != "":
		return errors.New("--dynamic-backends does not work through a Data Plane API")
	case time.Duration(s.SweepInterval) < time.Second:
		return errors.New("--sweep-interval must be a second or more")
	}
	if s.StartHAProxy {
		s.StateDir = cmp.Or(s.StateDir, userStateDir())
	}
	s.StateDir = cmp.Or(s.StateDir, systemStateDir)
	if s.StartHAProxy {
		s.builtIn = s.ConfigFile == ""
		s.ConfigFile = cmp.Or(s.ConfigFile, filepath.Join(s.StateDir, "haproxy.cfg"))
		s.BackendsFile = cmp.Or(s.BackendsFile, filepath.Join(s.StateDir, "nomad.cfg"))
		s.MasterRuntime = cmp.Or(s.MasterRuntime, filepath.Join(s.StateDir, "master.sock"))
	}
	s.ConfigFile = cmp.Or(s.ConfigFile, "/etc/haproxy/haproxy.cfg")
	s.BackendsFile = cmp.Or(s.BackendsFile, filepath.Join(filepath.Dir(s.ConfigFile), "nomad.cfg"))
	s.MasterRuntime = cmp.Or(s.MasterRuntime, "/run/haproxy-master.sock")
	s.UserlistFile = cmp.Or(s.UserlistFile, s.ConfigFile)
	// HAProxy can read the folder of the backends file, also from another container.
	copies := strings.TrimSuffix(s.BackendsFile, filepath.Ext(s.BackendsFile)) + "-certs"
	if s.DataplaneURL != "" {
		copies = filepath.Join(s.StateDir, "certs")
	}
	var err error
	if s.certCopies, err = filepath.Abs(copies); err != nil {
		return err
	}
	if s.servedCerts = s.CertDir; s.DataplaneURL == "" && s.settings().UsesTLS() {
		s.servedCerts = s.certCopies
	}
	return s.settings().Check()
}

// userStateDir returns a default state folder that the current user can write. In a Nomad task the path is relative to the
// task's own folder, since the full path would be too long for a socket.
func userStateDir() string {
	if os.Getenv("NOMAD_TASK_DIR") != "" && exists("local") {
		return "local/haproxy-nomad"
	}
	home, err := os.UserHomeDir()
	if os.Geteuid() == 0 || err != nil {
		return systemStateDir
	}
	return filepath.Join(cmp.Or(os.Getenv("XDG_STATE_HOME"), filepath.Join(home, ".local", "state")), "haproxy-nomad")
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// Sources returns the sources that the operator has configured. origin names where they come from: the config file or the
// environment.
func (s *Setup) Sources() (origin string, sources []models.Nomad, err error) {
	if s.File != "" {
		return s.File, s.Parsed.Sources, nil
	}
	source, err := configuration.FromEnvironment(os.Getenv)
	source.TraefikTags = s.TraefikTags
	if s.Consul && err == nil {
		source.Consul, err = configuration.ConsulFromEnvironment(os.Getenv)
	}
	return "the NOMAD_* environment variables", []models.Nomad{source}, err
}

// settings returns the part of the setup that the daemon has in common with a host that embeds the provider.
func (s *Setup) settings() operator.Settings {
	return operator.Settings{
		Routing: s.Routing, ACME: s.ACME, File: s.Parsed, Sources: s.Sources, StateDir: s.StateDir, Client: acme.Client{},
		CertCopies: s.certCopies, ServedCerts: s.servedCerts, Thumbprint: s.thumbprint, APIBinds: []string{s.RESTAddress(), s.MetricsBind},
		ServesFolder: s.DataplaneURL != "", CoveredHosts: s.coveredHosts,
	}
}

// Ingress returns what the operator has set about listeners and hosts.
func (s *Setup) Ingress() nomad.Ingress { return s.settings().Ingress() }

// FindDaemon sets StateDir to the user's state folder if a daemon has its status socket there. It does nothing if --state-dir
// is given. In a Nomad task it also changes the working directory.
func (s *Setup) FindDaemon() error {
	if s.StateDir != "" {
		return nil
	}
	// `nomad alloc exec` starts in /, not in the task's folder as the daemon does.
	if local := os.Getenv("NOMAD_TASK_DIR"); local != "" {
		if err := os.Chdir(filepath.Dir(local)); err != nil {
			return err
		}
	}
	if exists(filepath.Join(userStateDir(), statusSocketName)) {
		s.StateDir = userStateDir()
	}
	return nil
}
