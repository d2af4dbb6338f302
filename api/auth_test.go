package api_test

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/api"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/spectest"
	"github.com/haproxynomad/haproxy-nomad/models"
)

func TestEveryDocumentedRouteExistsAndIsGuarded(t *testing.T) {
	metrics := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Type", "text/plain") })
	explain := func(context.Context, string) ([]models.Explanation, error) { return []models.Explanation{}, nil }
	provider := providerOf(shopStatus())
	c := serve(t, api.Options{Provider: provider, Authenticate: isAdmin, Metrics: metrics, Explain: explain})

	for pattern, item := range spectest.Document(t).Paths.Map() {
		path := strings.Replace(pattern, "{id}", shopID, 1)
		path = strings.Replace(path, "/explain", "/explain?url=a.test", 1)
		for method, operation := range item.Operations() {
			if operation.Security != nil {
				c.expect(200, method, path, "", anonymous)
				continue
			}
			for _, stranger := range []edit{anonymous, login("admin", password+"x"), login(password, "admin"), header("Authorization", "Bearer "+password)} {
				equal(t, "challenge", c.expect(401, method, path, minimal, stranger).header.Get("WWW-Authenticate"), `Basic realm="API"`)
			}
			success := map[string]int{"GET": 200, "PUT": 200, "POST": 201, "DELETE": 204}[method]
			c.expect(success, method, path, minimal)
			provider.change(func() { provider.sources = providerOf(shopStatus()).sources })
		}
	}
}

func TestStrangersLearnNoPaths(t *testing.T) {
	c := serveProvider(t, providerOf())
	c.expect(401, "GET", "/nothing", "", anonymous)
	c.expect(401, "PATCH", v3Sources, "", anonymous)
	c.expect(401, "GET", "/healthz/.."+v3Sources, "", anonymous)
}

func TestWithoutAuthenticateNobodyGetsIn(t *testing.T) {
	serve(t, api.Options{Provider: providerOf()}).expect(401, "GET", v3Sources, "")
}

func TestCrossSiteWritesAreRefused(t *testing.T) {
	for _, skipAuth := range []bool{false, true} {
		c := serve(t, api.Options{Provider: providerOf(shopStatus()), Authenticate: isAdmin, SkipAuth: skipAuth})
		one := v3Sources + "/" + shopID
		for _, foreign := range []edit{header("Sec-Fetch-Site", "cross-site"), header("Sec-Fetch-Site", "same-site"), header("Origin", "http://127.0.0.2"), header("Origin", "null")} {
			c.expect(403, "POST", v3Sources, minimal, foreign)
			c.expect(403, "PUT", one, minimal, foreign)
			c.expect(403, "DELETE", one, "", foreign)
			c.expect(200, "GET", "/", "", foreign) // a link from a dashboard
		}
		c.expect(204, "DELETE", one, "", header("Origin", c.url))
	}
}
