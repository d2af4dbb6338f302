package main

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/configuration"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad"
	"github.com/haproxynomad/haproxy-nomad/haproxy/dataplane"
	"github.com/haproxynomad/haproxy-nomad/haproxy/native"
)

func (in *invocation) configureLog(log *logrus.Logger) {
	// The flag allows only levels that parse.
	level, _ := logrus.ParseLevel(string(in.LogLevel))
	log.SetLevel(level)
	if in.LogFormat == "json" {
		log.SetFormatter(&logrus.JSONFormatter{TimestampFormat: time.RFC3339Nano})
	} else {
		log.SetFormatter(&logrus.TextFormatter{FullTimestamp: true, TimestampFormat: "2006-01-02T15:04:05.000Z07:00"})
	}
}

// openTarget returns the target and how to let go of it. A read-only one leaves no trace.
func (in *invocation) openTarget(readOnly bool) (target nomad.Target, release func(), err error) {
	if in.DataplaneURL != "" {
		remote, err := dataplane.New(dataplane.Options{
			URL: in.DataplaneURL, User: in.DataplaneUser, Password: in.DataplanePassword, CAFile: in.DataplaneCAFile,
		})
		return remote, func() { remote.Close() }, err
	}
	configFile, cleanUp := in.ConfigFile, func() {}
	if in.builtIn && readOnly && !exists(configFile) {
		dir, err := os.MkdirTemp("", "haproxy-nomad")
		if err != nil {
			return nil, nil, err
		}
		configFile, cleanUp = filepath.Join(dir, "haproxy.cfg"), func() { _ = os.RemoveAll(dir) }
	}
	if in.builtIn && (!readOnly || configFile != in.ConfigFile) {
		err = writeBaseConfig(configFile)
	}
	local, openErr := native.New(native.Options{
		ConfigFile: configFile, BackendsFile: in.BackendsFile, RoutesMap: in.RoutesMap, MasterSocket: in.MasterRuntime,
		HAProxyBin: in.HAProxyBin, ReloadCmd: in.ReloadCmd, StateDir: in.StateDir, ReadOnly: readOnly,
	})
	if err = errors.Join(err, openErr); err != nil {
		cleanUp()
		return nil, nil, err
	}
	return local, func() { local.Close(); cleanUp() }, nil
}

func (in *invocation) newProvider(target nomad.Target, log *logrus.Logger, propagated func(time.Duration)) (*nomad.Provider, error) {
	provider, err := nomad.New(nomad.Options{
		Target: target, Store: configuration.NewStore(in.StateDir), Logger: log, OnPropagation: propagated,
		ReloadDelay: time.Duration(in.ReloadDelay), SweepInterval: time.Duration(in.SweepInterval),
	})
	if err != nil {
		return nil, err
	}
	return provider, in.configure(provider)
}

// configure gives a provider what the operator has set.
func (in *invocation) configure(provider *nomad.Provider) error {
	origin, sources, err := in.sources()
	if err != nil {
		return err
	}
	// The ingress is checked first, so that an error changes nothing.
	ingress := in.ingress()
	if err := ingress.Validate(); err != nil {
		return err
	}
	if err := provider.SetFileSources(origin, sources); err != nil {
		return err
	}
	return provider.SetIngress(ingress)
}
