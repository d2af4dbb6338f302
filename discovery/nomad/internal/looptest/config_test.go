package looptest

import (
	"cmp"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/configuration"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/ingress"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/reconcile"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// configure writes a config file with one source. Each of the fields is
// "key: value"; rest holds further top-level blocks. A running loop takes it at once.
func (s *stack) configure(rest string, fields ...string) {
	s.Helper()
	s.configureSources(rest, fields)
}

// configureSources is configure with a list of fields for each source. Each needs a "name: ...".
func (s *stack) configureSources(rest string, sources ...[]string) {
	s.Helper()
	text := "service_discovery:\n  nomads:\n"
	for _, fields := range sources {
		text += "    - " + strings.Join(append([]string{"address: http://" + s.nomadAddress}, fields...), "\n      ") + "\n"
	}
	s.writeConfig(text + rest)
}

// writeConfig is configure for a whole file.
func (s *stack) writeConfig(text string) {
	s.Helper()
	testbed.WriteFile(s, s.configFile, text)
	if s.process != nil && !s.stopped {
		s.readConfig()
	}
}

// readConfig gives the loop the sources and the ingress, as the daemon does at its start and on SIGHUP.
func (s *stack) readConfig() {
	s.Helper()
	file, err := configuration.Load(s.configFile)
	testbed.Must(s, err)
	checked, err := s.ingressOf(file).Check()
	testbed.Must(s, err)
	s.loop.SetIngress(checked)
	s.setSources(file.Sources)
}

func (s *stack) ingressOf(file *configuration.File) ingress.Settings {
	settings := s.flags
	settings.Edge, settings.Domains = file.Edge, map[string]string{}
	for _, port := range file.TCP {
		settings.TCP = append(settings.TCP, ingress.TCPPort(port))
	}
	for _, domain := range file.Domains {
		settings.Domains[domain.Host] = domain.Namespace
	}
	for _, option := range file.Options {
		if !option.Is("cert-dir") {
			s.Fatalf("%s is one of the daemon's flags: set it in stack.flags", option.Key)
		}
		// HAProxy loads the folder itself, where the daemon would give it copies.
		settings.CertDir = filepath.Join(filepath.Dir(file.Path), option.Value)
	}
	return settings
}

// setSources replaces the watches. A source that is as it was goes on undisturbed.
func (s *stack) setSources(sources []models.Nomad) {
	s.Helper()
	before := s.watches
	s.watches = nil
	var specs []reconcile.Source
	var added []*watch
	for _, source := range sources {
		var w *watch
		if at := slices.IndexFunc(before, func(old *watch) bool { return reflect.DeepEqual(old.source, source) }); at >= 0 {
			w = before[at]
			before = slices.Delete(before, at, at+1)
		} else {
			w = newWatch(s.T, s.loop, source, cmp.Or(s.clusters[source.Name], s.cluster))
			added = append(added, w)
		}
		s.watches = append(s.watches, w)
		specs = append(specs, reconcile.Source{Policy: w.policy, Enabled: *source.Enabled})
	}
	for _, w := range before {
		w.end()
	}
	s.loop.SetSources(specs)
	for _, w := range added {
		if *w.source.Enabled {
			w.begin()
		}
	}
}
