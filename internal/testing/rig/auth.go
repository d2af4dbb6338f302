package rig

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"golang.org/x/crypto/bcrypt"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// A line of a users file, and the header that logs in with it. The password is "secret".
const (
	AnnsLine  = "ann:$6$abcdefgh$ltjgWl6579NluT/Vi1nwEvcil.G5Nbc4NiXZaNGStk8PSwGfQv72N2CKPPrVACtLtip/cZ/1GM/O6IND4WQhG."
	AnnsLogin = "Authorization: Basic YW5uOnNlY3JldA=="
)

// AnnsBcrypt is AnnsLine with a hash that both HAProxy and Traefik can check.
func AnnsBcrypt(t *testing.T) string {
	hash, err := bcrypt.GenerateFromPassword([]byte("secret"), bcrypt.MinCost)
	testbed.Must(t, err)
	return "ann:" + string(hash)
}

// SignInPage is long enough to be sent without a Content-Length.
func SignInPage() string { return strings.Repeat("sign in. ", 1200) }

// AuthService lets in the cookie "session=good", and never answers the cookie "session=slow".
func (s *Rig) AuthService() *httptest.Server {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.Header.Get("Cookie") {
		case "session=good":
			w.Header().Set("Remote-User", "ann")
		case "session=slow":
			select {
			case <-r.Context().Done():
			case <-s.Context().Done():
			}
		case "session=hinted":
			// This reply has no body, since HAProxy 2.6 may cut one short that follows Early Hints.
			w.WriteHeader(http.StatusEarlyHints)
			w.WriteHeader(http.StatusForbidden)
		case "session=ended":
			w.WriteHeader(http.StatusForbidden)
			_, _ = io.WriteString(w, SignInPage())
		default:
			h := r.Header.Get
			w.Header().Set("Location", "https://login.test/?rd="+h("X-Forwarded-Method")+"+"+h("X-Forwarded-Proto")+"://"+h("X-Forwarded-Host")+h("X-Forwarded-Uri"))
			w.WriteHeader(http.StatusFound)
			_, _ = io.WriteString(w, "log in")
		}
	}))
	s.Cleanup(server.Close)
	return server
}
