package embedded

import (
	"bytes"
	"net/http"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/hostspec"
)

// ownPath is the prefix of all our routes in a host, after /v2 or /v3.
const ownPath = "/service_discovery/nomad"

// routes serves the daemon's API inside a host, under ownPath.
type routes struct {
	api          http.Handler
	authenticate func(user, password string) bool
}

// monitoring maps the paths under ownPath in a host to the daemon's top-level paths that serve them. They can't clash with the
// path of a source, since source ids are UUIDs.
func monitoring() map[string]string {
	return map[string]string{"/metrics": "/metrics", "/readyz": "/readyz", "/explain": "/v3/explain", pagePath: "/"}
}

// pagePath is where the status page is, under ownPath. The page calls the API by relative URLs, so the API is also served below
// pagePath.
const pagePath = "/ui"

func (ro routes) wrap(host http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		version, path := r.URL.Path[:min(len("/v2"), len(r.URL.Path))], ""
		if version == "/v2" || version == "/v3" {
			path = strings.TrimSuffix(r.URL.Path[len(version):], "/")
		}
		rest, isOurs := strings.CutPrefix(path, ownPath)
		switch {
		case isOurs && (rest == "" || rest[0] == '/'):
			ro.serve(w, r, rest)
		case r.Method == http.MethodGet && (path == "/specification" || path == "/specification_openapiv3"):
			serveSpecification(w, r, host, version)
		default:
			host.ServeHTTP(w, r)
		}
	})
}

func (ro routes) serve(w http.ResponseWriter, r *http.Request, rest string) {
	path, isMoved := monitoring()[rest]
	if below, isBelowPage := strings.CutPrefix(rest, pagePath+"/"); isBelowPage {
		path, isMoved = "/"+below, true
	}
	if !isMoved {
		ro.api.ServeHTTP(w, r)
		return
	}
	// The daemon serves /readyz and /healthz without a login, but in a host every route needs one. So send a request without
	// valid credentials to a route that refuses it.
	if isProbe := slices.Contains([]string{"readyz", "healthz"}, strings.Trim(path, "/")); isProbe && !ro.isLoggedIn(r) {
		path = "/v3" + ownPath
	}
	r = r.Clone(r.Context())
	r.URL.Path, r.URL.RawPath = path, ""
	ro.api.ServeHTTP(w, r)
}

func (ro routes) isLoggedIn(r *http.Request) bool {
	user, password, given := r.BasicAuth()
	return given && ro.authenticate != nil && ro.authenticate(user, password)
}

// serveSpecification lets the host answer a request for its specification, and adds our routes to the reply. Any reply that is
// not a specification is passed on unchanged.
func serveSpecification(w http.ResponseWriter, r *http.Request, host http.Handler, version string) {
	r = r.Clone(r.Context())
	r.Header.Del("Accept-Encoding")
	reply := &heldReply{ResponseWriter: w, status: http.StatusOK}
	host.ServeHTTP(reply, r)
	body := reply.body.Bytes()
	if reply.status == http.StatusOK {
		moved := map[string]string{}
		for end, daemons := range monitoring() {
			moved[daemons] = ownPath + end
		}
		if merged, err := hostspec.Add(body, version, moved); err == nil {
			body = merged
			w.Header().Del("Content-Length")
		}
	}
	w.WriteHeader(reply.status)
	_, _ = w.Write(body)
}

// heldReply passes on the headers of a reply, and holds back its status and body.
type heldReply struct {
	http.ResponseWriter
	status int
	body   bytes.Buffer
}

func (h *heldReply) WriteHeader(status int) { h.status = status }

func (h *heldReply) Write(data []byte) (int, error) { return h.body.Write(data) }
