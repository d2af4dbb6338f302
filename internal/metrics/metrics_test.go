package metrics_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/haproxynomad/haproxy-nomad/internal/metrics"
	"github.com/haproxynomad/haproxy-nomad/models"
)

type fakeSource struct {
	statuses []models.NomadStatus
	errs     map[string]error
}

func (f *fakeSource) Sources() (sources []models.Nomad) {
	for _, status := range f.statuses {
		sources = append(sources, models.Nomad{ID: status.ID, Name: status.Name})
	}
	return sources
}

func (f *fakeSource) Status(_ context.Context, id string) (models.NomadStatus, error) {
	for _, status := range f.statuses {
		if status.ID == id {
			return status, f.errs[id]
		}
	}
	return models.NomadStatus{}, models.ErrNotFound
}

func cluster() *fakeSource {
	haproxy := models.HAProxyStatus{Reachable: true, Errors: 2, Reloads: map[string]int64{"new backend": 4}}
	return &fakeSource{statuses: []models.NomadStatus{
		{
			ID: "id-1", Name: "prod", WatchMode: models.WatchStream, LastSync: time.Now().Add(-3 * time.Second), Errors: 7, HAProxy: haproxy,
			Problems: []models.Problem{{Severity: models.SeverityError}, {Severity: models.SeverityError, Namespace: "shop", Service: "web"}},
			Services: []models.ServiceStatus{{Namespace: "shop", Service: "web", Backend: "b", Slots: 10, Maintenance: true, Traffic: &models.Traffic{}, Servers: []models.ServerStatus{
				{Name: "SRV_00001", Health: models.HealthUp, Job: "j", Group: "g", Allocation: "a", Node: "n"},
				{Name: "SRV_00002", Health: models.HealthLeaving, Job: "not UTF-8 \xff \"\n"},
				{Health: models.HealthStarting},
				{Health: models.HealthStarting},
			}}},
			LeftOut: []models.LeftOut{
				{Namespace: "shop", Service: "bad", Allocation: "1"},
				{Namespace: "shop", Service: "bad", Allocation: "2"},
				{Namespace: "shop", Service: "db", Filtered: true},
			},
		},
		{ID: "id-2", WatchMode: models.WatchConnecting, HAProxy: haproxy},
		{ID: "id-3", WatchMode: models.WatchDisabled, HAProxy: haproxy, Certificates: []models.CertificateStatus{{Host: "a.test", NotAfter: time.Now()}}},
	}}
}

func scrape(m *metrics.Metrics) string {
	recorder := httptest.NewRecorder()
	m.Handler().ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return recorder.Body.String()
}

func wantSeries(t *testing.T, text string, series ...string) {
	t.Helper()
	for _, line := range series {
		if !strings.Contains(text, "\nhaproxy_nomad_"+line+"\n") {
			t.Errorf("missing: %s", line)
		}
	}
}

func TestSeries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // stops the clock
		m := metrics.New(cluster())
		m.ObservePropagation(700 * time.Microsecond)
		text := scrape(m)
		wantSeries(t, text,
			`sync_age_seconds{source="prod"} 3`,
			`sync_age_seconds{source="id-2"} +Inf`,
			`nomad_errors_total{source="prod"} 7`,
			`nomad_errors_total{source="id-3"} 0`,
			`problems{severity="error",source="prod"} 2`,
			`problems{severity="warning",source="prod"} 0`,
			`rejected_services{source="prod"} 1`,
			`slots_used{proxy="b",source="prod"} 2`,
			`slots_free{proxy="b",source="prod"} 8`,
			`servers_up{proxy="b",source="prod"} 1`,
			`server_info{allocation="a",group="g",namespace="shop",node="n",nomad_job="j",proxy="b",server="SRV_00001",service="web",source="prod"} 1`,
			`haproxy_reachable 1`,
			`haproxy_errors_total 2`,
			`reloads_total{reason="new backend"} 4`,
			`propagation_seconds_bucket{le="0.0005"} 0`,
			`propagation_seconds_bucket{le="0.001"} 1`,
		)
		for part, want := range map[string]int{
			"\nhaproxy_nomad_server_info{":    2,
			`sync_age_seconds{source="id-3"}`: 0,
			"\ngo_goroutines ":                1,
			"\nprocess_open_fds ":             1,
		} {
			if got := strings.Count(text, part); got != want {
				t.Errorf("%q occurs %d times, want %d", part, got, want)
			}
		}
	})
}

func TestOneFailingSourceHidesNoOther(t *testing.T) {
	source := cluster()
	source.errs = map[string]error{"id-2": errors.New("stuck"), "id-3": models.ErrNotFound}
	text := scrape(metrics.New(source))
	wantSeries(t, text, `status_available{source="prod"} 1`, `status_available{source="id-2"} 0`, `haproxy_reachable 1`)
	if strings.Contains(text, "id-3") {
		t.Error("a deleted source has series")
	}
}

func TestAlertsNameExportedMetrics(t *testing.T) {
	var file struct {
		Groups []struct {
			Rules []struct{ Alert, Expr string }
		}
	}
	if err := yaml.Unmarshal([]byte(read(t, "../../deploy/alerts.yml")), &file); err != nil || len(file.Groups) == 0 {
		t.Fatalf("no rules: %v", err)
	}
	text := scrape(metrics.New(cluster()))
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			names := regexp.MustCompile(`haproxy_\w+`).FindAllString(rule.Expr, -1)
			if len(names) == 0 {
				t.Errorf("%s names no metric", rule.Alert)
			}
			for _, name := range names {
				if !regexp.MustCompile(`(?m)^` + name + `[{ ]`).MatchString(text) {
					t.Errorf("%s names %s, which is not exported", rule.Alert, name)
				}
			}
		}
	}
}

func TestManualListsEveryMetric(t *testing.T) {
	manual := read(t, "../../docs/metrics.md")
	matches := regexp.MustCompile(`# TYPE haproxy_nomad_(\w+)`).FindAllStringSubmatch(scrape(metrics.New(cluster())), -1)
	if len(matches) == 0 {
		t.Fatal("no metrics")
	}
	for _, match := range matches {
		if !strings.Contains(manual, "| `"+match[1]+"` |") {
			t.Errorf("docs/metrics.md lacks %s", match[1])
		}
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestDemandIsAbsentWhileTheWorkerDoesNotAnswer(t *testing.T) {
	source := cluster()
	source.statuses[0].Stale, source.statuses[0].Services[0].Traffic = "HAProxy's worker has not answered for 4s", nil
	if text := scrape(metrics.New(source)); strings.Contains(text, "service_requests_per_second{") {
		t.Errorf("got:\n%s", text)
	}
}
