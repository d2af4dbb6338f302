package main

import (
	"encoding/xml"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// The test shows that the benchmark still runs. It holds no time to a limit.
func TestTheBenchmarkRunsAtATinySize(t *testing.T) {
	testbed.OptionalProgram(t, "TRAEFIK_BIN", "traefik")
	testbed.OptionalProgram(t, "PEBBLE_BIN", "pebble")
	testbed.OptionalProgram(t, "CONSUL_BIN", "consul")
	s := settings{
		Daemon: filepath.Join(t.TempDir(), "haproxy-nomad"), Sizes: []int{3}, Entries: []entryName{ours, sweeping, certificates, floor, template, traefik, oursOnConsul, traefikOnConsul},
		Rounds: 1, Rest: time.Millisecond, LongAt: 3, Mass: 3, Idle: time.Millisecond, Churn: time.Second, NewServices: 1,
	}
	if output, err := exec.Command("go", "build", "-o", s.Daemon, "../../cmd/haproxy-nomad").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	results := run(t, s)

	text, picture := tables(results), chart(results)
	for _, entry := range s.Entries {
		if strings.Count(text, "| "+entry.label()+" |") < 2 {
			t.Errorf("%s lacks rows in:\n%s", entry, text)
		}
	}
	for _, want := range []string{"Stop a large job", "and 0 reload(s)", "changes a second", "200: 0 reload(s)", "first trusted reply"} {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
	var svg struct {
		Bars []struct{} `xml:"rect"`
	}
	if err := xml.Unmarshal([]byte(picture), &svg); err != nil || len(svg.Bars) != 5 {
		t.Errorf("want a background and four bars (%v):\n%s", err, picture)
	}
}
