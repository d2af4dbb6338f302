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

// maxTemplates bounds the templates beyond the usual ones.
const maxTemplates = 32

// templates are the defaults sections that backends are made from at run time.
type templates struct {
	// lines caches our part of each.
	lines map[plan.Settings]string
	// names holds those that were last written, and obstacle why there are none.
	names    map[plan.Settings]string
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
	if len(backend.Lists) > 0 {
		return errors.New("its routes have policies")
	}
	template, err := t.storage.(*ownFile).templateFor(backend.Settings)
	if err == nil {
		err = t.socket.MakeBackend(ctx, worker, backend, template)
	}
	if err != nil || len(routes) == 0 {
		return err
	}
	return t.socket.AddToMap(ctx, worker, t.routesMap, routemap.Lines(routes)[1:])
}

func (f *ownFile) templateFor(settings plan.Settings) (string, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	name := f.templates.names[section.TemplateSettings(settings)]
	if name == "" {
		return "", cmp.Or(f.templates.obstacle, errors.New("its settings are not ordinary ones, and no other service has them"))
	}
	return name, nil
}

// templateTexts gives the templates for a config, and notes their names.
func (f *ownFile) templateTexts(config plan.Config) (texts []string, err error) {
	if !f.DynamicBackends {
		return nil, nil
	}
	names := map[plan.Settings]string{}
	before, obstacle := f.sectionsToCopy()
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	if !f.hasTemplates.get(ctx, f.HAProxyBin, "version_atleast(3.4)") {
		obstacle = errors.New("that needs HAProxy 3.4 or later")
	}
	for _, settings := range templateSettings(config) {
		inherited, found := copyDefaults(before, settings.Defaults)
		if obstacle != nil || !found {
			continue
		}
		if f.templates.lines == nil || len(f.templates.lines) > 4*maxTemplates {
			f.templates.lines = map[plan.Settings]string{}
		}
		if f.templates.lines[settings] == "" {
			if f.templates.lines[settings], err = f.printer.Template(settings); err != nil {
				return nil, err
			}
		}
		// With the content in its name, a worker that has an older template refuses, and is reloaded.
		lines := without(inherited, definesCheck) + f.templates.lines[settings]
		name := fmt.Sprintf("%s%.6x", section.TemplatePrefix, sha256.Sum256([]byte(lines)))
		if text := "defaults " + name + "\n" + lines; !slices.Contains(texts, text) {
			texts = append(texts, text)
		}
		names[settings] = name
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.templates.names, f.templates.obstacle = names, obstacle
	return texts, nil
}

// definesCheck tells the lines that a backend's own check replaces. In one section with ours, they would add up.
func definesCheck(words []string) bool {
	line := strings.Join(words[:min(len(words), 2)], " ")
	return line == "option httpchk" || words[0] == "http-check" && line != "http-check send-state" && line != "http-check disable-on-404"
}

// templateSettings lists the settings in use, and the first of them with each usual check.
func templateSettings(config plan.Config) (all []plan.Settings) {
	seen := map[plan.Settings]bool{}
	add := func(settings plan.Settings) {
		// A template would need the script that hold uses, also after the last backend with that tag has gone.
		if settings = section.TemplateSettings(settings); !seen[settings] && !options.Carried(settings.Options).Has(options.Hold) {
			seen[settings], all = true, append(all, settings)
		}
	}
	for _, backend := range config.Backends {
		// A cookie's key is the name of its backend.
		if s := backend.Settings; s.Cookie == "" && s.Check.Requests == "" && s.Mode != "" && options.GrowsAtRunTime(s) && len(all) < maxTemplates {
			add(s)
		}
	}
	plain := plan.Settings{Mode: plan.ModeHTTP, Balance: "roundrobin", Options: string(options.Carried("").WithFlag(options.Grows, true))}
	if len(all) > 0 {
		plain.Defaults, plain.Options = all[0].Defaults, string(options.Carried(all[0].Options).OfSite())
	}
	plain.Check = plan.Check{Kind: plan.CheckOff}
	add(plain)
	for _, seconds := range []time.Duration{1, 2, 3, 5, 10} {
		plain.Check = plan.Check{Kind: plan.CheckTCP, Timeout: seconds * time.Second}
		add(plain)
		plain.Check.Kind, plain.Check.Method = plan.CheckHTTP, http.MethodGet
		add(plain)
		plain.Check.OwnHost = plan.OnlyIPv4
		add(plain)
	}
	return all
}
