// Package spectest checks a test's HTTP traffic against the OpenAPI document.
package spectest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/getkin/kin-openapi/routers/gorillamux"

	"github.com/haproxynomad/haproxy-nomad/specification"
)

// Document returns the OpenAPI document, loaded and validated.
func Document(t testing.TB) *openapi3.T {
	t.Helper()
	data, err := specification.JSON()
	if err != nil {
		t.Fatal(err)
	}
	document, err := openapi3.NewLoader().LoadFromData(data)
	if err == nil {
		err = document.Validate(t.Context())
	}
	if err != nil {
		t.Fatalf("the OpenAPI document is invalid: %v", err)
	}
	return document
}

// Transport sends requests through next, or http.DefaultTransport if that is
// nil, to an API mounted at the root. It fails the test if a reply breaks the
// document, or if a request that breaks it gets anything but a 4xx.
func Transport(t testing.TB, next http.RoundTripper) http.RoundTripper {
	t.Helper()
	document := Document(t)
	document.Servers = nil // match on the path alone
	router, err := gorillamux.NewRouter(document)
	if err != nil {
		t.Fatal(err)
	}
	return &transport{
		t:           t,
		next:        cmp.Or(next, http.DefaultTransport),
		router:      router,
		errorSchema: document.Components.Schemas["Error"].Value,
	}
}

type transport struct {
	t           testing.TB
	next        http.RoundTripper
	router      routers.Router
	errorSchema *openapi3.Schema
}

func (c *transport) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	sent, err := buffer(&request.Body)
	if err != nil {
		return nil, err
	}
	reply, err := c.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	received, err := buffer(&reply.Body)
	if err != nil {
		return nil, err
	}
	if err := c.check(request, sent, reply, received); err != nil {
		c.t.Errorf("%s %s got %d: %v", request.Method, request.URL.Path, reply.StatusCode, err)
	}
	return reply, nil
}

func (c *transport) check(original *http.Request, sent []byte, reply *http.Response, received []byte) error {
	request := documentedForm(original, sent)
	head := original.Method == http.MethodHead
	refused := reply.StatusCode/100 == 4

	route, parameters, err := c.router.FindRoute(request)
	switch {
	case err != nil && !refused:
		return fmt.Errorf("the document lacks this route: %w", err)
	case err != nil && head:
		return nil
	case err != nil:
		return c.checkError(received)
	}

	options := &openapi3filter.Options{
		// A host may authenticate in its own way.
		AuthenticationFunc: openapi3filter.NoopAuthenticationFunc,
		// Clients send back what they got, id included.
		ExcludeReadOnlyValidations: true,
		ExcludeResponseBody:        head,
		IncludeResponseStatus:      true,
		SkipSettingDefaults:        true,
	}
	input := &openapi3filter.RequestValidationInput{Request: request, PathParams: parameters, Route: route, Options: options}
	if err := openapi3filter.ValidateRequest(request.Context(), input); err != nil && !refused {
		return fmt.Errorf("the document refuses this request: %w", err)
	}
	return openapi3filter.ValidateResponse(request.Context(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: input,
		Status:                 reply.StatusCode,
		Header:                 reply.Header,
		Body:                   io.NopCloser(bytes.NewReader(received)),
		Options:                options,
	})
}

func (c *transport) checkError(body []byte) error {
	var value map[string]any
	if err := json.Unmarshal(body, &value); err != nil {
		return fmt.Errorf("the error is not a JSON object: %w", err)
	}
	return c.errorSchema.VisitJSON(value)
}

// documentedForm applies the two rules that the document states only in prose.
func documentedForm(original *http.Request, body []byte) *http.Request {
	request := original.Clone(original.Context())
	request.Body = io.NopCloser(bytes.NewReader(body))
	request.URL.Path = "/" + strings.Trim(request.URL.Path, "/")
	if request.Method == http.MethodHead {
		request.Method = http.MethodGet
	}
	return request
}

// buffer reads a body and leaves an unread copy in its place.
func buffer(body *io.ReadCloser) ([]byte, error) {
	if *body == nil || *body == http.NoBody {
		return nil, nil
	}
	defer (*body).Close()
	data, err := io.ReadAll(*body)
	*body = io.NopCloser(bytes.NewReader(data))
	return data, err
}
