package test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func TestValidationSeesWhatHAProxySees(t *testing.T) {
	t.Parallel()
	s := stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{}))
	vip, seen := testbed.Loopback(testbed.Port(t)), filepath.Join(s.haproxy.Dir, "environment")
	testbed.WriteFile(t, filepath.Join(s.haproxy.Dir, "relative.acl"), "/x\n")
	s.writeOperatorConfig("global\n  tune.bufsize 4096\nfrontend vip\n  bind \"$VIP\"\n  http-request deny if { path -f relative.acl }\n  http-request set-header Token \"$NOMAD_TOKEN\"\n")
	script := func(name, lines string) string {
		path := filepath.Join(s.haproxy.Dir, name)
		testbed.Must(t, os.WriteFile(path, fmt.Appendf(nil, "#!/bin/sh\n%s\nexec %s \"$@\"\n", lines, s.haproxy.Binary), 0o700))
		s.eventually("the script can be run", func() error { return exec.Command(path, "-v").Run() })
		return path
	}
	validator := script("validator", "env >>"+seen)
	s.haproxy.Binary = script("service", "export NOMAD_TOKEN=its-own VIP="+vip+"; cd "+s.haproxy.Dir)
	s.haproxy.Start()
	s.haproxy.Binary = validator
	cmd := s.command("run", "--http-bind", s.ingress, "--https-bind", vip, "--cert-dir", s.haproxy.Dir, "--reload-cmd", "env >>"+seen+"; kill -USR2 "+strconv.Itoa(s.haproxy.Pid()))
	cmd.Env = append(cmd.Env, "NOMAD_TOKEN=hush", "HAPROXY_NOMAD_DATAPLANE_PASSWORD=hush")
	s.startCommand(cmd)
	s.waitForProblem("overlaps", "frontend vip")
	address := s.origin().address
	s.register("default", routed("web", "web.test"), address)
	s.waitForAnswer("web.test", "/", http.StatusOK, address)

	unreloaded := s.noReload()
	var hosts []string
	for i := range 250 {
		hosts = append(hosts, fmt.Sprintf("host-number-%d.test", i))
	}
	s.register("default", routed("web", hosts...), address)
	for _, host := range hosts {
		s.waitForAnswer(host, "/", http.StatusOK, address)
	}
	unreloaded()
	if text := testbed.ReadFile(t, seen); strings.Contains(text, "hush") || !strings.Contains(text, "VIP=") {
		t.Errorf("our commands got:\n%s", text)
	}
}

func TestTheDropInAddsOnlyWhatIsMissing(t *testing.T) {
	dir := testbed.Dir(t)
	ours := filepath.Join(dir, "nomad.cfg")
	for given, want := range map[string]string{
		"-f /h.cfg -S /m.sock -L peer": "-f /h.cfg -S /m.sock -L peer -f " + ours,
		"-f " + dir + "/":              "-f " + dir + "/ -S /run/haproxy-master.sock",
		"-f /h.cfg -S /m -f " + ours:   "-f /h.cfg -S /m -f " + ours,
	} {
		cmd := exec.Command("../deploy/systemd/with-nomad", append([]string{"echo"}, strings.Fields(given)...)...)
		cmd.Env = testbed.Environment("NOMAD_BACKENDS_FILE=" + ours)
		output, err := cmd.CombinedOutput()
		testbed.Must(t, errors.Join(err, same(strings.TrimSpace(string(output)), want)))
	}
	testbed.Must(t, same(testbed.ReadFile(t, ours)+testbed.ReadFile(t, filepath.Join(dir, "nomad.map")), ""))
}

func TestCheckReadsAFolderOfConfigFilesAnew(t *testing.T) {
	t.Parallel()
	s := stackOn(t, testbed.StartNomad(t, testbed.NomadOptions{}))
	s.haproxy.Start(s.haproxy.Dir)
	s.start()
	s.web(s.origin().address)
	// HAProxy reads this file after ours.
	testbed.WriteFile(t, filepath.Join(s.haproxy.Dir, "site.cfg"), testbed.ReadFile(t, s.haproxy.ConfigFile))
	testbed.WriteFile(t, s.haproxy.ConfigFile, "")
	if output, _ := s.finish(s.command("check")); !strings.Contains(output, "inherit no timeouts") {
		t.Errorf("check says:\n%s", output)
	}
}
