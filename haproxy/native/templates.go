package native

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/routemap"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/section"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
)

const (
	// maxTemplates bounds the templates for the settings that existing backends have.
	// maxPolicySets bounds the sets of policies that also get a template for each of usualChecks.
	maxTemplates, maxPolicySets = 32, 8
	maxCachedTemplates          = 1024
)

// templates are the defaults sections that backends are made from at run time.
type templates struct {
	// lines caches the lines that we add to each template.
	lines map[section.TemplateKey]string
	// names holds the names of the templates that were last written. obstacle, if set, is why none could be written.
	names    map[section.TemplateKey]string
	obstacle error
}

// MakesBackends implements plan.BackendMaker.
func (t *Target) MakesBackends() bool {
	f, isOwnFile := t.storage.(*ownFile)
	return isOwnFile && f.DynamicBackends
}

// MakeBackend implements plan.BackendMaker.
func (t *Target) MakeBackend(ctx context.Context, worker plan.Worker, backend *plan.Backend, routes []plan.Route) error {
	if !t.MakesBackends() {
		return errors.ErrUnsupported
	}
	template, err := t.storage.(*ownFile).templateFor(backend)
	if err == nil {
		err = t.socket.MakeBackend(ctx, worker, backend, template)
	}
	if err != nil || len(routes) == 0 {
		return err
	}
	return t.socket.AddToMap(ctx, worker, t.routesMap, routemap.Lines(routes)[1:])
}

func (f *ownFile) templateFor(backend *plan.Backend) (string, error) {
	key, err := section.TemplateKeyOf(backend)
	f.mu.Lock()
	defer f.mu.Unlock()
	name := f.templates.names[key]
	if name == "" {
		unusual := "its settings are not ordinary ones, and no other service had them at the last reload"
		if len(backend.Lists) > 0 {
			unusual = "no other service had its policies, with such settings, at the last reload"
		}
		return "", cmp.Or(f.templates.obstacle, err, errors.New(unusual))
	}
	return name, nil
}

// templateTexts gives the templates for a config, and notes their names.
func (f *ownFile) templateTexts(config plan.Config) (texts []string, err error) {
	if !f.DynamicBackends {
		return nil, nil
	}
	names := map[section.TemplateKey]string{}
	before, obstacle := f.sectionsToCopy()
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	if !f.hasTemplates.get(ctx, f.HAProxyBin, "version_atleast(3.4)") {
		obstacle = errors.New("that needs HAProxy 3.4 or later")
	}
	for _, pattern := range templatePatterns(config) {
		inherited, found := copyDefaults(before, pattern.Settings.Defaults)
		key, err := section.TemplateKeyOf(pattern)
		if obstacle != nil || !found || err != nil {
			continue
		}
		if f.templates.lines == nil || len(f.templates.lines) > maxCachedTemplates {
			f.templates.lines = map[section.TemplateKey]string{}
		}
		if f.templates.lines[key] == "" {
			if f.templates.lines[key], err = f.printer.Template(pattern); err != nil {
				return nil, err
			}
		}
		// The name is a digest of the content. So a worker that has only an older template refuses to make the backend,
		// and a reload adds it instead.
		lines := without(inherited, definesCheck) + f.templates.lines[key]
		name := fmt.Sprintf("%s%.6x", section.TemplatePrefix, sha256.Sum256([]byte(lines)))
		if text := "defaults " + name + "\n" + lines; !slices.Contains(texts, text) {
			texts = append(texts, text)
		}
		names[key] = name
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.templates.names, f.templates.obstacle = names, obstacle
	return texts, nil
}

// definesCheck reports whether a line of a defaults section is one that a backend's own check would replace. A template must
// leave such lines out: in the same section as our check, both would apply.
func definesCheck(words []string) bool {
	line := strings.Join(words[:min(len(words), 2)], " ")
	return line == "option httpchk" || words[0] == "http-check" && line != "http-check send-state" && line != "http-check disable-on-404"
}

// templatePatterns returns a sample backend for each template to write. There is one for each kind of backend that exists, and
// one for each set of policies in use combined with each of usualChecks.
func templatePatterns(config plan.Config) (all []*plan.Backend) {
	seen := map[section.TemplateKey]bool{}
	add := func(pattern plan.Backend) (isNew bool) {
		key, err := section.TemplateKeyOf(&pattern)
		if isNew = err == nil && !seen[key]; isNew {
			seen[key], all = true, append(all, &pattern)
		}
		return isNew
	}
	for _, backend := range config.Backends {
		if len(all) < maxTemplates && backend.Settings.Mode != "" && options.GrowsAtRunTime(backend.Settings) {
			add(*backend)
		}
	}
	inUse := slices.Clone(all)
	plain := plan.Settings{Mode: plan.ModeHTTP, Balance: "roundrobin", Options: string(options.Carried("").WithFlag(options.Grows, true))}
	if len(all) > 0 {
		plain.Defaults, plain.Options = all[0].Settings.Defaults, string(options.Carried(all[0].Settings.Options).OfSite())
	}
	sets := 0
	for _, like := range append([]*plan.Backend{{}}, inUse...) {
		isNew := false
		for _, plain.Check = range usualChecks() {
			isNew = sets <= maxPolicySets && add(plan.Backend{Owner: like.Owner, Lists: like.Lists, Settings: plain}) || isNew
		}
		if isNew {
			sets++
		}
	}
	return all
}

func usualChecks() []plan.Check {
	checks := []plan.Check{{Kind: plan.CheckOff}}
	for _, seconds := range []time.Duration{1, 2, 3, 5, 10} {
		timeout := seconds * time.Second
		checks = append(checks, plan.Check{Kind: plan.CheckTCP, Timeout: timeout},
			plan.Check{Kind: plan.CheckHTTP, Method: http.MethodGet, Timeout: timeout},
			plan.Check{Kind: plan.CheckHTTP, Method: http.MethodGet, Timeout: timeout, OwnHost: plan.OnlyIPv4})
	}
	return checks
}
