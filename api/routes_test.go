package api_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/api"
	"github.com/haproxynomad/haproxy-nomad/specification"
)

func TestUnknownPathsAndMethods(t *testing.T) {
	c := serveProvider(t, providerOf(shopStatus()))
	for _, path := range []string{"/v3/service_discovery/consul", "/v3//service_discovery/nomad", v3Sources + "/" + shopID + "/more", "/metrics"} {
		equal(t, path, decode[failure](t, c.expect(404, "GET", path, "")).Code, 404)
	}
	for path, allowed := range map[string]string{v2Sources: "GET, HEAD, POST", v3Sources + "/" + shopID: "DELETE, GET, HEAD, PUT", "/": "GET, HEAD", "/healthz": "GET, HEAD"} {
		equal(t, path, c.expect(405, "PATCH", path, "").header.Get("Allow"), allowed)
		c.expect(200, "HEAD", path, "")
	}
}

func TestProbes(t *testing.T) {
	provider := providerOf(shopStatus())
	provider.err = errors.New("Nomad refused " + token)
	c := serveProvider(t, provider)
	c.expect(200, "GET", "/healthz", "", anonymous)
	equal(t, "reason", decode[failure](t, c.expect(503, "GET", "/readyz", "", anonymous)), failure{503, "Nomad refused [redacted]"})
}

func TestSpecificationIsServed(t *testing.T) {
	want, err := specification.JSON()
	if err != nil {
		t.Fatal(err)
	}
	c := serveProvider(t, providerOf())
	equal(t, "v2 is the document", c.expect(200, "GET", "/v2/specification", "").body == string(want), true)
	equal(t, "v3 is the document", c.expect(200, "GET", "/v3/specification", "").body == string(want), true)
}

func TestPrefixMayEndInASlash(t *testing.T) {
	for _, prefix := range []string{"/nomad", "/nomad/"} {
		handler := http.StripPrefix(prefix, api.New(api.Options{Provider: providerOf(), SkipAuth: true}))
		for _, path := range []string{"/nomad/", "/nomad" + v3Sources} {
			recorder := httptest.NewRecorder()
			handler.ServeHTTP(recorder, httptest.NewRequest("GET", path, nil))
			equal(t, path+" under "+prefix, recorder.Code, 200)
		}
	}
}
