package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// A supervisor such as Nomad follows one process id, so the new program must take over this very process, and there is no way back from
// that. So it first runs as a child, tries all that could keep it from starting, and says so.
const (
	// rehearsalVariable makes a run that trial. It holds the addresses on which the daemon listens now, with spaces between them.
	rehearsalVariable = EnvPrefix + "_REHEARSAL"
	rehearsalPassed   = "haproxy-nomad: ready to take over"
	rehearsalPatience = 30 * time.Second
)

// programPath is the one by which we were started, so that a link which has been changed is followed anew.
func programPath() string {
	path, err := exec.LookPath(os.Args[0])
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if err != nil {
		// With no path at all, the rehearsal fails and says so.
		path, _ = os.Executable()
	}
	return path
}

// tryProgram has the program on disk rehearse its start.
func tryProgram(ctx context.Context, path string, s Setup) error {
	ctx, cancel := context.WithTimeout(ctx, rehearsalPatience)
	defer cancel()
	cmd := exec.CommandContext(ctx, path, os.Args[1:]...)
	cmd.Env = append(os.Environ(), rehearsalVariable+"="+s.RESTAddress()+" "+s.MetricsBind)
	cmd.WaitDelay = time.Second
	output, err := cmd.CombinedOutput()
	if err == nil && !strings.Contains(string(output), rehearsalPassed) {
		err = errors.New("it is no haproxy-nomad that can take over")
	}
	if err != nil {
		return fmt.Errorf("%s: %w: %.500s", path, err, strings.TrimSpace(string(output)))
	}
	return nil
}

// rehearse changes nothing. inUse are the addresses that the running daemon will give up.
func rehearse(ctx context.Context, s Setup, inUse []string) error {
	target, release, err := s.OpenTarget(true)
	if err != nil {
		return err
	}
	defer release()
	if _, _, err := target.Load(ctx); err != nil && !errors.Is(err, plan.ErrUnavailable) {
		return err
	}
	silent := logrus.New()
	silent.SetOutput(io.Discard)
	if _, err := s.NewProvider(target, silent); err != nil {
		return err
	}
	if _, err := s.restCertificate(nil); err != nil && s.TLSCertificate != "" {
		return err
	}
	if _, err := exec.LookPath(s.HAProxyBin); err != nil && s.StartHAProxy {
		return err
	}
	for _, address := range []string{s.RESTAddress(), s.MetricsBind} {
		_, port, _ := net.SplitHostPort(address)
		if address == "" || slices.ContainsFunc(inUse, func(own string) bool { return strings.HasSuffix(own, ":"+port) }) {
			continue
		}
		listener, err := net.Listen("tcp", address)
		if err != nil {
			return err
		}
		listener.Close()
	}
	fmt.Println(rehearsalPassed)
	return nil
}

// replaceProgram returns only if it fails.
func replaceProgram(path string) error {
	return fmt.Errorf("executing %s: %w", path, syscall.Exec(path, os.Args, os.Environ())) //nolint:gosec // It is our own path and command line.
}
