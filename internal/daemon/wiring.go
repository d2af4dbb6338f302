package daemon

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/configuration"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad"
	"github.com/haproxynomad/haproxy-nomad/haproxy/dataplane"
	"github.com/haproxynomad/haproxy-nomad/haproxy/native"
)

// ConfigureLog sets a logger's level and format.
func (s *Setup) ConfigureLog(log *logrus.Logger) {
	// The flag allows only levels that parse.
	level, _ := logrus.ParseLevel(string(s.LogLevel))
	log.SetLevel(level)
	if s.LogFormat == "json" {
		log.SetFormatter(&logrus.JSONFormatter{TimestampFormat: time.RFC3339Nano})
	} else {
		log.SetFormatter(&logrus.TextFormatter{FullTimestamp: true, TimestampFormat: "2006-01-02T15:04:05.000Z07:00"})
	}
}

// OpenTarget returns the Target, and a function that closes it. A read-only Target leaves nothing behind on disk or in HAProxy.
func (s *Setup) OpenTarget(readOnly bool) (target nomad.Target, release func(), err error) {
	if s.DataplaneURL != "" {
		remote, err := dataplane.New(dataplane.Options{
			URL: s.DataplaneURL, User: s.DataplaneUser, Password: s.DataplanePassword, CAFile: s.DataplaneCAFile, ReadOnly: readOnly,
		})
		return remote, func() { remote.Close() }, err
	}
	configFile, cleanUp := s.ConfigFile, func() {}
	if s.builtIn && readOnly && !exists(configFile) {
		dir, err := os.MkdirTemp("", "haproxy-nomad")
		if err != nil {
			return nil, nil, err
		}
		configFile, cleanUp = filepath.Join(dir, "haproxy.cfg"), func() { _ = os.RemoveAll(dir) }
	}
	if s.builtIn && (!readOnly || configFile != s.ConfigFile) {
		err = s.writeBaseConfig(configFile)
	}
	local, openErr := native.New(native.Options{
		ConfigFile: configFile, BackendsFile: s.BackendsFile, RoutesMap: s.RoutesMap, MasterSocket: s.MasterRuntime,
		HAProxyBin: s.HAProxyBin, ReloadCmd: s.ReloadCmd, StateDir: s.StateDir, ReadOnly: readOnly,
		DynamicBackends: s.makesBackends(),
	})
	if err = errors.Join(err, openErr); err != nil {
		cleanUp()
		return nil, nil, err
	}
	return local, func() { local.Close(); cleanUp() }, nil
}

// makesBackends reports whether backends are added at run time, without a reload. Unless --dynamic-backends decides, they are
// with the built-in config on HAProxy 3.4 or later.
func (s *Setup) makesBackends() bool {
	if s.DynamicBackends != nil {
		return *s.DynamicBackends
	}
	return s.builtIn && exec.Command(s.HAProxyBin, "-cc", "version_atleast(3.4)").Run() == nil
}

// NewProvider returns a provider with the operator's sources and settings.
func (s *Setup) NewProvider(target nomad.Target, log *logrus.Logger) (*nomad.Provider, error) {
	provider, err := s.emptyProvider(target, log, nomad.Options{})
	if err != nil {
		return nil, err
	}
	return provider, s.settings().Apply(provider)
}

// emptyProvider returns a provider that does not have the operator's sources and settings yet. Of hooks, it uses only the
// callbacks OnPropagation and OnInstances.
func (s *Setup) emptyProvider(target nomad.Target, log *logrus.Logger, hooks nomad.Options) (*nomad.Provider, error) {
	return nomad.New(nomad.Options{
		Target: target, Store: configuration.NewStore(s.StateDir), Logger: log, OnPropagation: hooks.OnPropagation, OnInstances: hooks.OnInstances,
		ReloadDelay: time.Duration(s.ReloadDelay), SweepInterval: time.Duration(s.SweepInterval),
		StartsHAProxy: s.StartHAProxy, SpareSlots: int(s.SpareSlots), SpareSlotsPerNamespace: int(s.SpareSlotsPerNamespace),
	})
}
