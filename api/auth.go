package api

import (
	"net/http"
	"strings"
)

// guard lets next see only requests that a known user meant to send.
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
		// A browser that has shown the status page adds the credentials to
		// requests that other sites make. That goes for a host's login too.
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
	// Not the user's name: people type passwords there.
	s.Logger.WithField("remote", r.RemoteAddr).Warn("refused a request with invalid credentials")
	return false
}
