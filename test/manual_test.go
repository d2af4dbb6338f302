package test

import (
	"cmp"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/configuration"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func manualPages(t *testing.T) []string {
	pages, err := filepath.Glob("../docs/*.md")
	testbed.Must(t, err)
	return append(pages, "../README.md")
}

// manualFolder holds the files that the manual's examples name.
func (s *stack) manualFolder() string {
	dir, partners := testbed.Dir(s), testbed.NewCA(s)
	for name, content := range map[string]string{
		"staff.users": annsLine, "nomad.token": "token", "ca.pem": testbed.ReadFile(s, testbed.NewCA(s).File),
		"partners.pem": testbed.ReadFile(s, partners.File), "partners.crl": partners.RevocationList(),
		"traefik.yaml": "entryPoints: {web: {address: '" + s.listener() + "'}}", "dynamic.toml": "[http.middlewares.small.compress]",
		"missing.html": "<p>Not here</p>", "down.html": "<p>Back soon</p>",
		"shop.json": `{"ID": "shop", "TaskGroups": [{"Services": [{"Provider": "nomad", "PortLabel": "http", "Tags": ["haproxy.domain=shop.example.com"]}]}]}`,
	} {
		testbed.WriteFile(s, filepath.Join(dir, name), content)
	}
	return dir
}

func TestTheManualsConfigExamplesLoad(t *testing.T) {
	t.Parallel()
	s, loaded := stackOn(t, &testbed.Nomad{}), 0
	path := filepath.Join(s.manualFolder(), "example")
	for _, page := range manualPages(t) {
		for _, block := range append(s.manualBlocks(page, "yaml"), s.manualBlocks(page, "hcl")...) {
			if !strings.HasPrefix(block, "haproxy_nomad") && !strings.HasPrefix(block, "service_discovery") {
				continue
			}
			testbed.WriteFile(t, path, block)
			file, err := configuration.Load(path)
			if err == nil {
				_, err = edge.Check(file.Edge)
			}
			if loaded++; err != nil {
				t.Errorf("%s: %v\n%s", page, err, block)
			}
		}
	}
	if loaded < 5 {
		t.Errorf("only %d examples were found", loaded)
	}
}

// Each command runs as it stands, but for its addresses and paths.
func TestTheManualsCommandsRun(t *testing.T) {
	s := newStack(t, testbed.NomadOptions{})
	dir, secure := s.manualFolder(), s.listener()
	s.register("default", tagged("shop", "domain=shop.example.com"), s.origin().address)
	s.writeCertificate(testbed.NewCA(t), filepath.Join(dir, "certs", "shop.pem"), "shop.example.com")
	local := strings.NewReplacer("bin/haproxy-nomad ", "haproxy-nomad ", " :80", " "+s.ingress, " :443", " "+secure, "/etc/letsencrypt", "certs",
		"/etc/haproxy/haproxy-nomad.yaml", s.configFile, "lb1.example.com:5555", closedPort)
	command := func(line string) *exec.Cmd {
		cmd := exec.Command("/bin/sh", "-c", "exec "+local.Replace(line))
		cmd.Dir, cmd.Env = dir, testbed.Environment("PATH="+filepath.Dir(program("haproxy-nomad"))+":"+os.Getenv("PATH"), "NOMAD_ADDR="+s.nomad.Address, "PASSWORD=x",
			"HAPROXY_NOMAD_PORT="+strconv.Itoa(s.restPort), "HAPROXY_NOMAD_HAPROXY_BIN="+s.haproxy.Binary, "HAPROXY_NOMAD_ACME_DIRECTORY=https://"+closedPort)
		if strings.Contains(line, "--start-haproxy") {
			cmd.Env = append(cmd.Env, "HAPROXY_NOMAD_STATE_DIR="+testbed.Dir(t))
		} else {
			cmd.Env = append(cmd.Env, "HAPROXY_NOMAD_STATE_DIR="+s.stateDir, "HAPROXY_NOMAD_CONFIG_FILE="+s.haproxy.ConfigFile, "HAPROXY_NOMAD_MASTER_RUNTIME="+s.haproxy.MasterSocket)
		}
		return cmd
	}
	var daemons, others []string
	for _, page := range manualPages(t) {
		for line := range strings.Lines(strings.ReplaceAll(strings.Join(s.manualBlocks(page, "sh"), "\n"), "\\\n", "")) {
			if line = strings.TrimPrefix(line, "bin/"); strings.HasPrefix(line, "haproxy-nomad run") {
				daemons = append(daemons, line)
			} else if strings.HasPrefix(line, "haproxy-nomad ") {
				others = append(others, line)
			}
		}
	}
	if len(daemons) < 5 || len(others) < 5 {
		t.Fatalf("only %q and %q were found", daemons, others)
	}

	s.startCommand(command("haproxy-nomad run --http-bind :80 --https-bind :443 --cert-dir certs"))
	s.waitForAnswer("shop.example.com", "/", http.StatusOK, "")
	s.eventually("explain has the route", func() error {
		_, status := s.finish(command("haproxy-nomad explain https://shop.example.com"))
		return same(status, 0)
	})
	for _, line := range others {
		// plan exits with 1 for a difference.
		if output, status := s.finish(command(line)); status != 0 && (status != 1 || !strings.Contains(line, " plan ")) {
			t.Errorf("%s exited with %d:\n%s", line, status, output)
		}
	}
	s.daemon.Stop()
	// Those with an HAProxy of their own need the ports, so they come last.
	slices.SortStableFunc(daemons, func(a, b string) int {
		return strings.Count(a, "--start-haproxy") - strings.Count(b, "--start-haproxy")
	})
	for _, line := range daemons {
		if strings.Contains(line, "--start-haproxy") {
			s.haproxy.Stop()
		}
		if s.startCommand(command(line)); !strings.Contains(line, "--dataplane-url") {
			s.waitForProbe("/readyz")
		}
		s.daemon.Stop()
	}
}

func TestTheManualHasEveryFlagAndNoDeadLink(t *testing.T) {
	t.Parallel()
	help, err := exec.Command(program("haproxy-nomad"), "run", "--help").Output()
	testbed.Must(t, err)
	flags := testbed.ReadFile(t, "../docs/configuration.md")
	for _, found := range regexp.MustCompile(`(?m)^ +(?:-., )?(--[a-z-]{3,})`).FindAllStringSubmatch(string(help), -1) {
		if found[1] != "--help" && !strings.Contains(flags, "`"+found[1]+"`") {
			t.Errorf("docs/configuration.md lacks %s", found[1])
		}
	}
	for _, page := range manualPages(t) {
		for _, link := range regexp.MustCompile(`\]\(([^)#]*)#?([^)]*)\)`).FindAllStringSubmatch(testbed.ReadFile(t, page), -1) {
			path := filepath.Join(filepath.Dir(page), cmp.Or(link[1], filepath.Base(page)))
			_, err := os.Stat(path)
			if err == nil && link[2] != "" {
				headings := strings.NewReplacer(" ", "-", "'", "", ",", "", ".", "").Replace(strings.ToLower(testbed.ReadFile(t, path)))
				err = same(strings.Contains(headings, "#-"+link[2]+"\n"), true)
			}
			if err != nil {
				t.Errorf("%s: %s: %v", page, link[0], err)
			}
		}
	}
}
