package daemon

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

// adoptPatience is how long an HAProxy that an earlier daemon left gets to finish a reload and answer.
const adoptPatience = 30 * time.Second

// adopt takes over the HAProxy that an earlier daemon has left running, if there is one.
func (v *supervisor) adopt() error {
	pid, _, err := v.socket.processes()
	if err != nil {
		if pid = v.recordedMaster(); pid == 0 {
			return nil
		}
		// A second HAProxy would share the ports with this one, which would go on serving old addresses.
		v.log.WithField("pid", pid).Info("waiting for the running HAProxy to answer")
		err = v.awaitAnswer(pid)
	}
	if isOurs, isKnown := v.writesToOurPipe(pid); isKnown && !isOurs {
		return fmt.Errorf("another HAProxy answers on %s: stop it, or leave out --start-haproxy", v.socket)
	}
	// On Unix, FindProcess always succeeds.
	master, _ := os.FindProcess(pid)
	if exitOf(master) != nil {
		return nil
	}
	v.master.Store(master)
	switch {
	case err != nil:
		v.log.WithError(err).Warn("the running HAProxy does not answer, so it is started anew")
		v.stopMaster()
	case v.hasOtherArguments(pid):
		v.log.Warn("the running HAProxy has other files than the flags now name, so it is started anew")
		v.stopMaster()
	default:
		v.wasAdopted = true
		v.log.WithField("pid", pid).Info("took over the running HAProxy")
		if err := v.update(master); err != nil {
			v.log.WithError(err).Warn("the running HAProxy may not have all of this daemon's settings")
		}
	}
	return nil
}

// awaitAnswer returns nil once the master answers or has ended.
func (v *supervisor) awaitAnswer(pid int) error {
	return repeatFor(adoptPatience, func() error {
		if isOurs, _ := v.writesToOurPipe(pid); !isOurs {
			return nil
		}
		_, _, err := v.socket.processes()
		return err
	})
}

// update gives an adopted HAProxy this daemon's settings.
func (v *supervisor) update(master *os.Process) error {
	// The last daemon may have died while it was draining.
	err := repeatFor(reexecPatience, func() error { return v.socket.setVariable(convention.DrainingVariable, 0) })
	if v.baseConfigChanged {
		v.log.Info("the built-in config has changed, so HAProxy is reloaded")
		err = errors.Join(err, master.Signal(syscall.SIGUSR2))
	}
	return err
}

func (v *supervisor) pidPath() string { return filepath.Join(v.StateDir, "haproxy.pid") }

// recordMaster lets the next daemon find the master at a moment when its socket refuses connections.
func (v *supervisor) recordMaster(pid int) {
	if err := os.WriteFile(v.pidPath(), fmt.Appendln(nil, pid), 0o600); err != nil {
		v.log.WithError(err).Warn("HAProxy's process id could not be stored")
	}
}

// recordedMaster returns the id of the master that an earlier daemon started, or 0 if that master has ended.
func (v *supervisor) recordedMaster() int {
	text, _ := os.ReadFile(v.pidPath())
	pid, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	// Another program may have been given the id since.
	if isOurs, _ := v.writesToOurPipe(pid); !isOurs {
		return 0
	}
	return pid
}

// writesToOurPipe tells an HAProxy that a daemon on this state folder has started from any other process.
// isKnown is false if the process has ended, or the system does not show its files.
func (v *supervisor) writesToOurPipe(pid int) (isOurs, isKnown bool) {
	output, err := os.Stat(fmt.Sprintf("/proc/%d/fd/2", pid))
	if err != nil {
		return false, false
	}
	pipe, err := os.Stat(v.outputPath())
	return err == nil && os.SameFile(output, pipe), true
}

func (v *supervisor) hasOtherArguments(pid int) bool {
	command, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	return err == nil && !strings.Contains(string(command), strings.Join(v.arguments(), "\x00"))
}
