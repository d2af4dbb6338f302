package test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func promtool(t *testing.T, args ...string) {
	t.Helper()
	if output, err := exec.Command(testbed.OptionalProgram(t, "PROMTOOL_BIN", "promtool"), args...).CombinedOutput(); err != nil {
		t.Errorf("%v:\n%s", err, output)
	}
}

// Each alert fires on its fault, and none does on a sound cluster.
func TestTheAlerts(t *testing.T) {
	t.Parallel()
	sound := map[string]string{
		"sync_age_seconds": "1+0x60", "haproxy_reachable": "1+0x60", "status_available": "1+0x60", "servers_up": "1+0x60", "slots_used": "1+0x60",
		`problems{severity="error"}`: "0+0x60", "rejected_services": "0+0x60", "nomad_errors_total": "3+0x60", "haproxy_errors_total": "3+0x60",
		`reloads_total{reason="new"}`: "0+1x60", `propagation_seconds_bucket{le="1"}`: "0+9x60", `propagation_seconds_bucket{le="10"}`: "0+9x60",
		`propagation_seconds_bucket{le="+Inf"}`: "0+9x60", "certificate_expiry_timestamp_seconds": "5000000+0x60", "certificate_order_failing": "0+0x60",
		"certificate_start_timestamp_seconds": "-2000000+0x60",
		// This one lives for a day, of which half is left.
		`certificate_start_timestamp_seconds{host="short"}`: "-43200+0x60", `certificate_expiry_timestamp_seconds{host="short"}`: "43200+0x60",
	}
	faults := map[string][2]string{
		"": {"slots_used", "1+0x60"}, "OutOfSync": {"sync_age_seconds", "0+60x60"}, "HAProxyUnreachable": {"haproxy_reachable", "0+0x60"},
		"StatusUnavailable": {"status_available", "0+0x60"}, "NoServerUp": {"servers_up", "0+0x60"}, "ServiceFails": {"service_errors", "1+0x60"},
		"Problems": {`problems{severity="error"}`, "1+0x60"}, "RejectedServices": {"rejected_services", "1+0x60"}, "NomadErrors": {"nomad_errors_total", "0+1x60"},
		"HAProxyErrors": {"haproxy_errors_total", "0+1x60"}, "FrequentReloads": {`reloads_total{reason="new"}`, "0+3x60"},
		"SlowPropagation": {`propagation_seconds_bucket{le="1"}`, "0+0x60"}, "CertificateExpires": {"certificate_expiry_timestamp_seconds", "86400+0x60"},
		"OrderFailing": {"certificate_order_failing", "1+0x60"},
	}
	rules, err := filepath.Abs("../deploy/alerts.yml")
	testbed.Must(t, err)
	testbed.Must(t, same(strings.Count(testbed.ReadFile(t, rules), "- alert:"), len(faults)-1))
	tests := fmt.Sprintf("rule_files: [%q]\ntests:\n", rules)
	for alert, fault := range faults {
		series, firing := maps.Clone(sound), ""
		series[fault[0]] = fault[1]
		tests += "- interval: 1m\n  input_series:\n"
		for name, values := range series {
			tests += fmt.Sprintf("  - {series: 'haproxy_nomad_%s', values: '%s'}\n", name, values)
		}
		if alert != "" {
			firing = `{labels: '{alertname="HAProxyNomad` + alert + `"}', value: 1}`
		}
		tests += `  promql_expr_test: [{expr: 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 50m, exp_samples: [` + firing + "]}]\n"
	}
	path := filepath.Join(testbed.Dir(t), "tests.yml")
	testbed.WriteFile(t, path, tests)
	promtool(t, "test", "rules", path)
}

func TestTheDashboardAndTheAlertsUseOurSeries(t *testing.T) {
	t.Parallel()
	dashboard := testbed.ReadFile(t, "../deploy/grafana-dashboard.json")
	var parsed struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	testbed.Must(t, json.Unmarshal([]byte(dashboard), &parsed))
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, panel := range parsed.Panels {
		rules += fmt.Sprintf("  - {record: panel%d, expr: %q}\n", i, panel.Targets[0].Expr)
	}
	path := filepath.Join(testbed.Dir(t), "rules.yml")
	testbed.WriteFile(t, path, rules)
	promtool(t, "check", "rules", path)

	// A test of the metrics holds the manual to what is served.
	manual := testbed.ReadFile(t, "../docs/metrics.md")
	for _, found := range regexp.MustCompile(`haproxy_nomad_(\w+)`).FindAllStringSubmatch(dashboard+testbed.ReadFile(t, "../deploy/alerts.yml"), -1) {
		if !strings.Contains(manual, strings.TrimSuffix(found[1], "_bucket")+"`") {
			t.Errorf("docs/metrics.md lacks %s", found[0])
		}
	}
}
