package dataplane

import (
	"context"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

const infoReply = `{"info":{"pid":42,"uptime":5}}`

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func replying(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func TestNewRefusesBadOptions(t *testing.T) {
	notPEM := filepath.Join(t.TempDir(), "ca.pem")
	testbed.WriteFile(t, notPEM, "text")
	for _, options := range []Options{
		{}, {URL: "127.0.0.1:5555"}, {URL: "ftp://127.0.0.1"}, {URL: "http://127.0.0.1/?a=b"},
		{URL: "http://admin:" + testPassword + "@127.0.0.1"}, {URL: "http://admin:" + testPassword + "@127.0.0.1:port"},
		{URL: "https://127.0.0.1", CAFile: notPEM}, {URL: "https://127.0.0.1", CAFile: notPEM + ".missing"},
	} {
		if _, err := New(options); err == nil || strings.Contains(err.Error(), testPassword) {
			t.Errorf("New(%+v): %v", options, err)
		}
	}
}

func TestVersionIsTakenFromTheURLOrDetected(t *testing.T) {
	var served atomic.Value
	var requests atomic.Int64
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		if !strings.HasPrefix(r.URL.Path, served.Load().(string)+"/services/haproxy/") {
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = io.WriteString(w, infoReply)
	})
	ask := func(target *Target, wantRequests int64) error {
		t.Helper()
		_, err := target.Worker(t.Context())
		if got := requests.Swap(0); got != wantRequests {
			t.Errorf("%d requests, want %d", got, wantRequests)
		}
		return err
	}

	served.Store("/api/v2")
	testbed.Must(t, ask(connect(t, url+"/api/v2/"), 1))
	detecting := connect(t, url+"/api")
	testbed.Must(t, ask(detecting, 3))
	testbed.Must(t, ask(detecting, 1))

	served.Store("/api/v3")
	if err := ask(detecting, 1); err == nil {
		t.Error("an upgrade went unnoticed")
	}
	testbed.Must(t, ask(detecting, 2))

	if err := ask(connect(t, url), 2); err == nil || !strings.Contains(err.Error(), "neither v2 nor v3") {
		t.Errorf("a wrong path: %v", err)
	}
}

func TestErrors(t *testing.T) {
	elsewhere := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("a redirect was followed") })
	for name, c := range map[string]struct {
		handler     http.HandlerFunc
		says        string
		unavailable bool
	}{
		"a proxy's 503": {replying(503, "no server"), "503", true},
		"a hang-up":     {func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, "Data Plane API", true},
		"no HAProxy":    {replying(200, `[{"error":"connection refused"}]`), "connection refused", true},
		"no runtime":    {replying(500, `{"message":"no runtime"}`), "no runtime", true},
		"an echo":       {replying(403, `{"message":"bad `+testPassword+`"}`), "bad ***", false},
		"not JSON":      {replying(200, "<html>"), "invalid character", false},
		"a huge reply":  {replying(200, strings.Repeat(" ", shortReply)+infoReply), "larger than 1 MiB", false},
		"a redirect":    {http.RedirectHandler(elsewhere, http.StatusTemporaryRedirect).ServeHTTP, "redirects are not followed", false},
	} {
		_, err := connect(t, serve(t, c.handler)+"/v2").Worker(t.Context())
		if err == nil || !strings.Contains(err.Error(), c.says) || errors.Is(err, plan.ErrUnavailable) != c.unavailable {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestWrongPassword(t *testing.T) {
	onEveryAPI(t, func(t *testing.T, start startAPI) {
		target, err := New(Options{URL: start(t, startHAProxy(t, operatorConfig(t))), User: testUser, Password: "battery-staple"})
		testbed.Must(t, err)
		defer target.Close()
		if _, _, err = target.Load(t.Context()); !errors.Is(err, errCredentials) || strings.Contains(err.Error(), "battery") {
			t.Errorf("Load: %v", err)
		}
	})
}

func TestCancellingEndsACall(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	url := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
	})
	if _, err := connect(t, url).Worker(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("Worker: %v", err)
	}
}

func TestCAFile(t *testing.T) {
	server := httptest.NewUnstartedServer(replying(200, infoReply))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	if _, err := connect(t, server.URL).Worker(t.Context()); err == nil || !strings.Contains(err.Error(), "certificate") {
		t.Errorf("without a CA file: %v", err)
	}

	caFile := filepath.Join(t.TempDir(), "ca.pem")
	testbed.WriteFile(t, caFile, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	target, err := New(Options{URL: server.URL, CAFile: caFile})
	testbed.Must(t, err)
	defer target.Close()
	_, err = target.Worker(t.Context())
	testbed.Must(t, err)
	if _, err := New(Options{URL: "http://127.0.0.1", CAFile: caFile}); err == nil {
		t.Error("a CA file was accepted for plain HTTP")
	}
}

func TestGarbledStatisticsAreExplained(t *testing.T) {
	url := serve(t, replying(200, `[{"stats":[{"stats":{}},{"stats":{}}]}]`))
	if _, err := connect(t, url+"/v2").Observe(t.Context(), "42"); !errors.Is(err, errGarbled) {
		t.Errorf("Observe: %v", err)
	}
}

func TestRestartWithTheSamePidIsANewWorker(t *testing.T) {
	var history workerHistory
	started := func(second int64) plan.Worker { return history.identify(7, time.Unix(second, 0), time.Unix(second, 0)) }
	first := started(1000)
	if again := started(1001); again != first {
		t.Errorf("rounding turned worker %s into %s", first, again)
	}
	if restarted := started(1060); restarted == first {
		t.Errorf("the worker is still %s after a restart", first)
	}
}
