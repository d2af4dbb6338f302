package api_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/haproxynomad/haproxy-nomad/api"
)

// A host that has authenticated its requests mounts the API under a prefix.
func Example() {
	var provider api.Provider = &memoryProvider{} // in a real host, a *nomad.Provider

	host := http.NewServeMux()
	host.Handle("/nomad/", http.StripPrefix("/nomad", api.New(api.Options{
		Provider: provider,
		SkipAuth: true,
	})))

	reply := httptest.NewRecorder()
	host.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/nomad/v2/service_discovery/nomad", nil))
	fmt.Println(reply.Code, reply.Body)
	// Output: 200 {"data":[]}
}
