package api_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	logtest "github.com/sirupsen/logrus/hooks/test"

	"github.com/haproxynomad/haproxy-nomad/api"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/spectest"
)

const (
	v2Sources = "/v2/service_discovery/nomad"
	v3Sources = "/v3/service_discovery/nomad"
	minimal   = `{"address":"127.0.0.1","enabled":true}`
	password  = "open-sesame"
)

func isAdmin(user, given string) bool { return user == "admin" && given == password }

// with adds fields to the minimal source; a repeated one wins.
func with(fields string) string { return strings.TrimSuffix(minimal, "}") + "," + fields + "}" }

// client checks every exchange against the OpenAPI document, and every reply
// and log line for secrets.
type client struct {
	t    *testing.T
	url  string
	http *http.Client
	log  *logtest.Hook
}

func serve(t *testing.T, options api.Options) *client {
	t.Helper()
	logger, log := logtest.NewNullLogger()
	options.Logger = logger
	server := httptest.NewServer(api.New(options))
	t.Cleanup(func() {
		server.Close()
		for _, entry := range log.AllEntries() {
			line, _ := entry.String()
			checkNoSecrets(t, line)
		}
	})
	return &client{t, server.URL, &http.Client{Transport: spectest.Transport(t, server.Client().Transport)}, log}
}

func serveProvider(t *testing.T, provider api.Provider) *client {
	t.Helper()
	return serve(t, api.Options{Provider: provider, Authenticate: isAdmin})
}

func checkNoSecrets(t *testing.T, text string) {
	t.Helper()
	if strings.Contains(text, "5ec2e7") || strings.Contains(text, password) {
		t.Errorf("a secret got out: %s", text)
	}
}

type reply struct {
	header http.Header
	body   string
}

type edit = func(*http.Request)

func header(name, value string) edit { return func(r *http.Request) { r.Header.Set(name, value) } }
func login(user, given string) edit  { return func(r *http.Request) { r.SetBasicAuth(user, given) } }
func anonymous(r *http.Request)      { r.Header.Del("Authorization") }

func (c *client) expect(status int, method, path, body string, edits ...edit) reply {
	c.t.Helper()
	request, err := http.NewRequestWithContext(c.t.Context(), method, c.url+path, strings.NewReader(body))
	if err != nil {
		c.t.Fatal(err)
	}
	request.SetBasicAuth("admin", password)
	request.Header.Set("Content-Type", "application/json")
	for _, edit := range edits {
		edit(request)
	}
	response, err := c.http.Do(request)
	if err != nil {
		c.t.Fatal(err)
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		c.t.Fatal(err)
	}
	checkNoSecrets(c.t, string(data))
	if response.StatusCode != status {
		c.t.Errorf("%s %s %.100s: got %d %.200s, want %d", method, path, body, response.StatusCode, data, status)
	}
	return reply{response.Header, strings.TrimSpace(string(data))}
}

type failure struct {
	Code    int
	Message string
}

func decode[T any](t *testing.T, r reply) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(r.body), &value); err != nil {
		t.Fatalf("%v: %s", err, r.body)
	}
	return value
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in %q", part, text)
		}
	}
}
