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
	"golang.org/x/sys/unix"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// On SIGUSR2 the daemon replaces itself with the program on disk. A supervisor such as Nomad follows one process id, so the new
// program must take over this very process by exec, which can't be undone. So the new program first runs as a child, in a
// rehearsal: it tries all that could keep it from starting, and prints rehearsalPassed if nothing does.
const (
	// rehearsalVariable is the environment variable that turns a run into a rehearsal. It holds the addresses on which the
	// running daemon listens, with spaces between them.
	rehearsalVariable = EnvPrefix + "_REHEARSAL"
	// haproxyStateVariable holds the state folder of the running daemon, if that daemon has an HAProxy of its own.
	haproxyStateVariable = rehearsalVariable + "_STATE_DIR"
	rehearsalPassed      = "haproxy-nomad: ready to take over"
	rehearsalPatience    = 30 * time.Second
)

// programPath returns the absolute path by which we were started. It resolves no symbolic link, so that a link which is later
// pointed at a new program leads to that program.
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

// tryProgram runs the program at path as a rehearsal, and returns an error unless the rehearsal passes.
func tryProgram(ctx context.Context, path string, s Setup) error {
	ctx, cancel := context.WithTimeout(ctx, rehearsalPatience)
	defer cancel()
	cmd := exec.CommandContext(ctx, path, os.Args[1:]...)
	cmd.Env = append(os.Environ(), rehearsalVariable+"="+s.RESTAddress()+" "+s.MetricsBind)
	if s.StartHAProxy {
		cmd.Env = append(cmd.Env, haproxyStateVariable+"="+s.StateDir)
	}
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

// rehearse tries the steps of a start that could fail, and changes nothing. inUse holds the addresses that the running daemon
// will give up, whose ports are therefore not tested.
func rehearse(ctx context.Context, s Setup, inUse []string) error {
	if dir := os.Getenv(haproxyStateVariable); dir != "" && dir != s.StateDir {
		return fmt.Errorf("the running HAProxy belongs to %s, so another --state-dir takes a restart", dir)
	}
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
	// The preview needs a scratch folder, which a real start does not.
	if unix.Access(os.TempDir(), unix.W_OK) == nil {
		_, cleanUp, err := s.PreviewCertificates(ctx, silent)
		defer cleanUp()
		if err != nil {
			return err
		}
	}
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
		if address == "" {
			continue
		}
		host, port, _ := net.SplitHostPort(address)
		if slices.ContainsFunc(inUse, func(own string) bool { return strings.HasSuffix(own, ":"+port) }) {
			// Any free port shows whether this machine has the address.
			address = net.JoinHostPort(host, "0")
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

// replaceProgram executes the program at path in place of this process. It returns only if that fails.
func replaceProgram(path string) error {
	return fmt.Errorf("executing %s: %w", path, syscall.Exec(path, os.Args, os.Environ())) //nolint:gosec // It is our own path and command line.
}
