package api

import (
	"net/http"
	"strings"
)

// guard wraps next so that it refuses requests without valid credentials, and cross-origin writes.
func (s *server) guard(next handlerFunc) handlerFunc {
	return func(w http.ResponseWriter, r *http.Request) error {
		if !s.SkipAuth && !s.authenticated(r) {
			w.Header().Set("WWW-Authenticate", `Basic realm="API"`)
			if r.URL.Path == "/" && strings.Contains(r.Header.Get("Accept"), "text/html") {
				write(w, http.StatusUnauthorized, "text/html; charset=utf-8", []byte(loginHTML))
				return nil
			}
			return refuse(http.StatusUnauthorized, "unauthenticated for invalid credentials")
		}
		// After a login to the status page, a browser also adds the credentials to requests that other sites make. The same
		// happens with a host's own login, so this check applies even with SkipAuth.
		if s.crossOrigin.Check(r) != nil {
			return refuse(http.StatusForbidden, "cross-origin writes are not allowed")
		}
		return next(w, r)
	}
}

func (s *server) authenticated(r *http.Request) bool {
	user, password, ok := r.BasicAuth()
	if !ok {
		return false
	}
	if s.Authenticate != nil && s.Authenticate(user, password) {
		return true
	}
	// The user name is not logged, because people sometimes type their password there.
	s.Logger.WithField("remote", r.RemoteAddr).Warn("refused a request with invalid credentials")
	return false
}
