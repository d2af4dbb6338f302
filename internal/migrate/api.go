package migrate

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/traefik"
)

const (
	apiTimeout      = 30 * time.Second
	maxAPIReplySize = 64 << 20
)

// running is what only Traefik's API can tell: which providers are on, and which routers Traefik has.
type running struct {
	// providers are in lower case.
	providers []string
	routers   []router
	// byName holds, for each name, the indexes in routers.
	byName map[routerName][]int
}

type routerName struct {
	name, provider string
	tcp            bool
}

type apiRouter struct {
	Using, Middlewares []string
	Rule, Service      string
	Priority           int
	TLS                *struct {
		Options     string
		Passthrough bool
	}
	Status string
	Error  []string
}

type apiElements map[string]map[string]any

type apiRawData struct {
	Routers, TCPRouters         map[string]apiRouter
	Middlewares, TCPMiddlewares apiElements
	Services, TCPServices       apiElements
}

type apiOverview struct {
	Providers []string
	Features  struct {
		Tracing, Metrics string
		AccessLog        bool
	}
}

// readAPI reads Traefik's API. The entrypoints, middlewares, services and routers that it reports replace those from the files.
func (t *Traefik) readAPI(ctx context.Context, address string) error {
	base, err := url.Parse(address)
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
		return errors.New("--traefik-api should be a URL such as http://127.0.0.1:8080")
	}
	// People copy the URL of the dashboard or of the API itself.
	base.Path = strings.TrimSuffix(strings.TrimSuffix(strings.TrimRight(base.Path, "/"), "/api"), "/dashboard")
	base.Fragment = ""
	var entrypoints []map[string]any
	var overview apiOverview
	var data apiRawData
	if err := fetch(ctx, base, "entrypoints", &entrypoints); err != nil {
		return err
	}
	if err := cmp.Or(fetch(ctx, base, "overview", &overview), fetch(ctx, base, "rawdata", &data)); err != nil {
		return err
	}
	if len(entrypoints) == 0 {
		return errors.New("it lists no entrypoint")
	}
	t.running = &running{byName: map[routerName][]int{}}
	for _, name := range overview.Providers {
		t.running.providers = append(t.running.providers, strings.ToLower(name))
	}
	t.addFeatures(overview)
	err = errors.Join(
		t.replace("entryPoints", byName(entrypoints)),
		t.replace("http.middlewares", data.Middlewares.ofFiles()), t.replace("tcp.middlewares", data.TCPMiddlewares.ofFiles()),
		t.replace("http.services", data.Services.ofFiles()), t.replace("tcp.services", data.TCPServices.ofFiles()))
	t.remove("http.routers")
	t.remove("tcp.routers")
	t.addRouters(data.Routers, false)
	t.addRouters(data.TCPRouters, true)
	return err
}

func fetch(ctx context.Context, base *url.URL, resource string, result any) error {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	address := base.JoinPath("api", resource)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return err
	}
	client := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	reply, err := client.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	switch reply.StatusCode {
	case http.StatusOK:
	case http.StatusUnauthorized:
		return fmt.Errorf("%s asks for a login: give it as http://user:password@host", address.Redacted())
	default:
		return fmt.Errorf("%s answers %d: give the URL at which Traefik serves its dashboard", address.Redacted(), reply.StatusCode)
	}
	body, err := io.ReadAll(io.LimitReader(reply.Body, maxAPIReplySize))
	if err == nil {
		decoder := json.NewDecoder(bytes.NewReader(body))
		decoder.UseNumber()
		err = decoder.Decode(result)
	}
	if err != nil {
		return fmt.Errorf("%s is not Traefik's JSON of at most %d MiB: %w", address.Redacted(), maxAPIReplySize>>20, err)
	}
	return nil
}

// addFeatures adds a setting for each feature that the API says is on, so that it is reported as if a file had set it.
func (t *Traefik) addFeatures(overview apiOverview) {
	features := overview.Features
	for spelling, isOn := range map[string]bool{"tracing": features.Tracing != "", "metrics": features.Metrics != "", "accessLog": features.AccessLog} {
		if key := strings.ToLower(spelling); isOn && !t.has(key) {
			t.settings[key] = &setting{spelling: spelling, values: []string{"true"}}
		}
	}
}

func (t *Traefik) replace(spelling string, table map[string]any) error {
	t.remove(strings.ToLower(spelling))
	if len(table) == 0 {
		return nil
	}
	return t.add(spelling, table)
}

func byName(entrypoints []map[string]any) map[string]any {
	table := map[string]any{}
	for _, e := range entrypoints {
		name := fmt.Sprint(e["name"])
		delete(e, "name")
		table[name] = e
	}
	return table
}

// ofFiles returns the elements that come from the file provider and are not disabled. It removes their run-time state, so that
// they look as they would in a file.
func (all apiElements) ofFiles() map[string]any {
	table := map[string]any{}
	for fullName, element := range all {
		if name, isOfFile := strings.CutSuffix(fullName, "@file"); isOfFile && element["status"] != "disabled" {
			for _, state := range []string{"status", "error", "usedBy", "serverStatus", "type"} {
				delete(element, state)
			}
			table[name] = element
		}
	}
	return table
}

func (t *Traefik) addRouters(all map[string]apiRouter, tcp bool) {
	for _, fullName := range slices.Sorted(maps.Keys(all)) {
		read := all[fullName]
		name, provider, _ := strings.Cut(strings.ToLower(fullName), "@")
		r := router{provider: provider, Router: traefik.Router{
			Name: name, TCP: tcp, Rule: read.Rule, Priority: read.Priority, Service: strings.ToLower(read.Service),
			Entrypoints: lowered(read.Using), Middlewares: lowered(read.Middlewares), TLS: read.TLS != nil && !read.TLS.Passthrough,
		}}
		if read.TLS != nil {
			r.TLSOptions, r.Passthrough = strings.ToLower(read.TLS.Options), read.TLS.Passthrough
		}
		if read.Status == "disabled" {
			r.fault = cmp.Or(strings.Join(read.Error, "; "), "it is disabled")
		}
		t.undoEntrypointModel(&r)
		r.tagged = r.Router
		key := routerName{r.Name, provider, tcp}
		t.running.byName[key] = append(t.running.byName[key], len(t.running.routers))
		t.running.routers = append(t.running.routers, r)
	}
}

// undoEntrypointModel removes from a router what Traefik has added for an entrypoint with http.middlewares or http.tls. For
// such an entrypoint, Traefik makes a copy of the router with the entrypoint's middlewares first. If the router has several
// entrypoints, the copy is named "ENTRYPOINT-ROUTER".
func (t *Traefik) undoEntrypointModel(r *router) {
	if r.TCP || len(r.Entrypoints) != 1 {
		return
	}
	key := "entrypoints." + r.Entrypoints[0] + ".http"
	var shared []string
	if found := t.settings[key+".middlewares"]; found != nil {
		shared = lowered(found.values)
	}
	if len(shared) <= len(r.Middlewares) && slices.Equal(shared, r.Middlewares[:len(shared)]) {
		r.Middlewares = r.Middlewares[len(shared):]
	}
	if plain, hasPrefix := strings.CutPrefix(r.Name, r.Entrypoints[0]+"-"); hasPrefix {
		r.plainName = plain
		key := routerName{plain, r.provider, r.TCP}
		t.running.byName[key] = append(t.running.byName[key], len(t.running.routers))
	}
}

func lowered(names []string) []string {
	lower := make([]string, len(names))
	for i, name := range names {
		lower[i] = strings.ToLower(name)
	}
	return lower
}
