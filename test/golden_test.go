package test

import (
	"flag"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

var updateGolden = flag.Bool("update", false, "rewrite the golden files from what the daemon stores")

// encodedListener is a record of what the lines below it show.
var encodedListener = regexp.MustCompile(`(_listener(?:=|%3D))[\w-]+`)

const (
	goldenTag = "# tag: "
	// closedPort answers nobody, so a checked instance is always stored disabled.
	closedPort = "127.0.0.1:1"
)

// golden is a file in testdata/golden: some "# tag:" lines, then the backend that they give.
type golden struct {
	path, service, header, want string
	tags                        []string
}

// goldenFiles takes a file from tags-from-3.0 in place of its namesake, on an HAProxy that is so new.
func (s *stack) goldenFiles() (files []golden) {
	paths, err := filepath.Glob("testdata/golden/tags/*.cfg")
	if testbed.Must(s, err); len(paths) == 0 {
		s.Fatal("no golden files")
	}
	for _, path := range paths {
		newer := filepath.Join("testdata/golden/tags-from-3.0", filepath.Base(path))
		if _, err := os.Stat(newer); err == nil && s.haproxyIsAtLeast("3.0") {
			path = newer
		}
		file := golden{path: path, service: strings.TrimSuffix(filepath.Base(path), ".cfg")}
		for line := range strings.Lines(testbed.ReadFile(s, path)) {
			if tag, isTag := strings.CutPrefix(line, goldenTag); isTag {
				file.header, file.tags = file.header+line, append(file.tags, strings.TrimSpace(tag))
			} else {
				file.want += line
			}
		}
		files = append(files, file)
	}
	return files
}

// storedSections gives the blocks of the backends file whose first line passes a filter.
func (s *stack) storedSections(wanted func(heading string) bool) string {
	var blocks []string
	for block := range strings.SplitSeq(testbed.ReadFile(s, s.haproxy.BackendsFile), "\n\n") {
		if heading, _, _ := strings.Cut(block, "\n"); wanted(heading) {
			blocks = append(blocks, strings.TrimSpace(block)+"\n")
		}
	}
	return strings.Join(blocks, "\n")
}

// The daemon stores each service's backend, and HAProxy loads it. After a change
// that is meant, run `make golden` and read the diff.
func TestGoldenFiles(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	files, job := s.goldenFiles(), testbed.Job{ID: "golden"}
	for _, file := range files {
		job.Services = append(job.Services, testbed.At(testbed.Service{Name: file.service, Tags: file.tags}, closedPort)...)
	}
	job.Services = append(job.Services, testbed.At(testbed.Service{Name: "database"}, closedPort)...)
	s.nomad.Run(job)

	ca, secure, stream := testbed.NewCA(t), testbed.Loopback(testbed.Port(t)), testbed.Loopback(testbed.Port(t))
	certificate, key := ca.Issue("golden.test")
	certDir := testbed.Dir(t)
	testbed.WriteFile(t, filepath.Join(certDir, "golden.pem"), testbed.ReadFile(t, certificate)+testbed.ReadFile(t, key))
	inner, shared := testbed.Loopback(testbed.Port(t)), testbed.Loopback(testbed.Port(t))
	s.configure(`haproxy_nomad:
  tcp: [{bind: '`+stream+`', service: default/database}]
  entrypoints:
    inner: {bind: '`+inner+`', default: false, trusted_proxies: [192.0.2.0/24], health_path: /lb}
    shared: {bind: '`+shared+`', mode: tcp}
  policies:
    all: {rate_limit: {requests: 5, per: 1s}, max_body: 1m, response_headers: {X-Frame-Options: DENY}}
`, "server_slots_base: 2")
	s.waitForRegistrations("default", "database", 1)
	s.start("--http-bind", s.ingress, "--https-bind", secure, "--cert-dir", certDir, "--backend-ca-file", ca.File)
	s.waitForProbe("/readyz")
	s.daemon.Stop()

	relaySocket := strings.Fields(testbed.ReadFile(t, filepath.Join(s.haproxy.Dir, ".nomad.map.relay")))[3]
	portable := portableText(map[string]string{
		relaySocket:   "RANDOM",
		s.haproxy.Dir: "/etc/haproxy", certDir: "/etc/certs", ca.File: "/etc/ca.pem",
		s.ingress: "127.0.0.1:80", secure: "127.0.0.1:443", stream: "127.0.0.1:5432", inner: "127.0.0.1:8080", shared: "127.0.0.1:8443",
	})
	compare := func(path, header, want, got string) {
		if got = encodedListener.ReplaceAllString(portable.Replace(got), "${1}ENCODED"); *updateGolden {
			testbed.Must(t, os.WriteFile(path, []byte(header+got), 0o644))
		} else if got != want {
			t.Errorf("%s: the daemon stored\n%s\nwant\n%s", path, got, want)
		}
	}
	for _, file := range files {
		compare(file.path, file.header, file.want, s.storedSections(func(heading string) bool {
			return heading == "backend "+backendOf("default", file.service)
		}))
	}
	const frontends, routes = "testdata/golden/frontends.cfg", "testdata/golden/routes.map"
	compare(frontends, "", testbed.ReadFile(t, frontends), s.storedSections(func(heading string) bool {
		return !strings.HasPrefix(heading, "#") && !strings.HasPrefix(heading, "backend nomad-backend-")
	}))
	compare(routes, "", testbed.ReadFile(t, routes), testbed.ReadFile(t, s.haproxy.RoutesMap))
}

// portableText replaces what differs from run to run, also where a section's record has escaped it.
func portableText(replacements map[string]string) *strings.Replacer {
	var pairs []string
	for from, to := range replacements {
		pairs = append(pairs, from, to, url.QueryEscape(from), url.QueryEscape(to))
	}
	return strings.NewReplacer(pairs...)
}
