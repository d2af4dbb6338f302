package api

import (
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
)

// version is the version of the Data Plane API whose conventions a route follows.
type version string

const (
	v2 version = "/v2"
	v3 version = "/v3"
)

// handlerFunc writes a reply, or returns the error to be written as one.
type handlerFunc func(http.ResponseWriter, *http.Request) error

type methods map[string]handlerFunc

func get(handler handlerFunc) methods { return methods{http.MethodGet: handler} }

func (s *server) addRoutes() {
	for _, v := range []version{v2, v3} {
		h := sources{s, v}
		collection := string(v) + "/service_discovery/nomad"
		s.private(collection, methods{http.MethodGet: h.list, http.MethodPost: h.create})
		s.private(collection+"/{id}", methods{http.MethodGet: h.get, http.MethodPut: h.replace, http.MethodDelete: h.remove})
		s.private(collection+"/{id}/status", get(h.status))
		s.private(string(v)+"/specification", get(s.serveSpecification))
	}
	s.private("/{$}", get(newPage().serve))
	if s.Metrics != nil {
		s.private("/metrics", get(s.serveMetrics))
	}
	if s.Explain != nil {
		s.private("/v3/explain", get(s.serveExplanation))
	}
	s.mux.Handle("/healthz", s.handle(get(serveHealth).dispatch))
	s.mux.Handle("/readyz", s.handle(get(s.serveReadiness).dispatch))
	s.mux.Handle("/", s.handle(s.guard(notFound)))
}

func (s *server) private(pattern string, m methods) {
	s.mux.Handle(pattern, s.handle(s.guard(m.dispatch)))
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")

	// StripPrefix may have taken the leading slash too.
	r = r.Clone(r.Context())
	r.URL.Path, r.URL.RawPath = "/"+strings.Trim(r.URL.Path, "/"), ""
	if r.URL.Path != path.Clean(r.URL.Path) {
		// The mux would redirect to the clean path, and its Location would lack the prefix that a host has stripped.
		s.handle(s.guard(notFound))(w, r)
		return
	}
	s.mux.ServeHTTP(w, r)
}

// dispatch calls the handler for the request's method. The mux could match methods itself, but its 405 reply is not JSON.
func (m methods) dispatch(w http.ResponseWriter, r *http.Request) error {
	method := r.Method
	if method == http.MethodHead {
		method = http.MethodGet
	}
	if handler, ok := m[method]; ok {
		return handler(w, r)
	}
	allowed := append(slices.Collect(maps.Keys(m)), http.MethodHead)
	slices.Sort(allowed)
	list := strings.Join(allowed, ", ")
	w.Header().Set("Allow", list)
	return refuse(http.StatusMethodNotAllowed, "method %s is not allowed, but %s are", r.Method, list)
}

func notFound(_ http.ResponseWriter, r *http.Request) error {
	return refuse(http.StatusNotFound, "path %s was not found", r.URL.Path)
}
