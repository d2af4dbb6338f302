package testbed

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"
)

// The one client and the one user of an IdentityProvider.
const (
	OIDCClient = "proxy"
	OIDCUser   = "ann@example.com"
)

// IdentityProvider is an OpenID Connect provider whose login page has one button. Its tokens are as large as a company's.
type IdentityProvider struct {
	URL string
	key *rsa.PrivateKey
	// issued counts the access tokens. Each starts with its number.
	issued atomic.Int64
}

// StartIdentityProvider runs one until the test ends.
func StartIdentityProvider(t T) *IdentityProvider {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	Must(t, err)
	p, routes := &IdentityProvider{key: key}, http.NewServeMux()
	routes.HandleFunc("/.well-known/openid-configuration", func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, map[string]string{"issuer": p.URL, "authorization_endpoint": p.URL + "/login", "token_endpoint": p.URL + "/token", "jwks_uri": p.URL + "/keys"})
	})
	routes.HandleFunc("/keys", func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, map[string][]map[string]string{"keys": {{"kty": "RSA", "alg": "RS256", "e": "AQAB", "n": base64.RawURLEncoding.EncodeToString(key.N.Bytes())}}})
	})
	routes.HandleFunc("/login", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `<!doctype html><form action="%s"><input name=state value="%s"><button name=code value=granted>Log in</button></form>`,
			html.EscapeString(r.FormValue("redirect_uri")), html.EscapeString(r.FormValue("state")))
	})
	routes.HandleFunc("/token", p.issue)
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	p.URL = server.URL
	return p
}

func writeJSON[V string | []map[string]string](w http.ResponseWriter, value map[string]V) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value)
}

func (p *IdentityProvider) issue(w http.ResponseWriter, _ *http.Request) {
	// Random text does not compress, so the session takes several cookies.
	var filler strings.Builder
	for filler.Len() < 3500 {
		filler.WriteString(rand.Text())
	}
	encode := base64.RawURLEncoding.EncodeToString
	claims := fmt.Sprintf(`{"iss":%q,"aud":%q,"sub":"ann","email":%q,"exp":%d,"filler":%q}`, p.URL, OIDCClient, OIDCUser, time.Now().Add(time.Hour).Unix(), filler.String())
	signed := encode([]byte(`{"alg":"RS256"}`)) + "." + encode([]byte(claims))
	digest := sha256.Sum256([]byte(signed))
	// Signing fails only with a key that is too short.
	signature, _ := rsa.SignPKCS1v15(nil, p.key, crypto.SHA256, digest[:])
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, `{"token_type":"Bearer","expires_in":3600,"refresh_token":"again","access_token":"%d.%s","id_token":"%s.%s"}`,
		p.issued.Add(1), strings.ToLower(filler.String()), signed, encode(signature))
}
