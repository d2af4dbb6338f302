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

// adoptPatience is how long adopt waits for an HAProxy from an earlier daemon to finish a reload and answer on its socket.
const adoptPatience = 30 * time.Second

// adopt takes over the HAProxy that an earlier daemon has left running, if there is one. If that HAProxy does not answer, or
// runs with other arguments than ours, adopt stops it so that keepRunning starts a new one. It returns an error only if the
// master socket belongs to an HAProxy that no daemon on this state folder has started.
func (v *supervisor) adopt() error {
	pid, _, err := v.socket.processes()
	if err != nil {
		if pid = v.recordedMaster(); pid == 0 {
			return nil
		}
		// The master lives but does not answer, perhaps because it is reloading. We must not just start a second HAProxy: the
		// two would share the ports, and the first would go on serving old addresses.
		err = nil
		if !v.hasOtherArguments(pid) {
			v.log.WithField("pid", pid).Info("waiting for the running HAProxy to answer")
			err = v.awaitAnswer(pid)
		}
	}
	// On Unix, FindProcess always succeeds.
	master, _ := os.FindProcess(pid)
	isOurs, isKnown := v.writesToOurPipe(pid)
	if isKnown && !isOurs || errors.Is(master.Signal(syscall.Signal(0)), syscall.EPERM) {
		return fmt.Errorf("another HAProxy answers on %s: stop it, or leave out --start-haproxy", v.socket)
	}
	if exitOf(master) != nil {
		return nil //nolint:nilerr // It has ended meanwhile, so there is nothing to take over.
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

// awaitAnswer returns nil once the master answers, or has ended. After adoptPatience it returns the socket's last error.
func (v *supervisor) awaitAnswer(pid int) error {
	return repeatFor(adoptPatience, func() error {
		if v.recordedMaster() != pid {
			return nil
		}
		_, _, err := v.socket.processes()
		return err
	})
}

// update brings an adopted HAProxy in line with this daemon: it ends any drain, and reloads HAProxy if the built-in config has
// changed.
func (v *supervisor) update(master *os.Process) error {
	// The last daemon may have died while it was draining.
	err := repeatFor(reexecPatience, func() error { return v.socket.setVariable(convention.DrainingVariable, 0) })
	if v.builtIn && v.isConfigNewerThanMaster() {
		v.log.Info("the built-in config has changed, so HAProxy is reloaded")
		err = errors.Join(err, master.Signal(syscall.SIGUSR2))
		v.recordMaster(master.Pid)
	}
	return err
}

// isConfigNewerThanMaster reports whether the config was written after HAProxy was last started or reloaded for it. That may
// have been done by an earlier daemon, which then failed to start.
func (v *supervisor) isConfigNewerThanMaster() bool {
	config, configErr := os.Stat(v.ConfigFile)
	record, recordErr := os.Stat(v.pidPath())
	return configErr != nil || recordErr != nil || config.ModTime().After(record.ModTime())
}

func (v *supervisor) pidPath() string { return filepath.Join(v.StateDir, "haproxy.pid") }

// recordMaster stores the master's process id, so that the next daemon can find the master even while the master socket refuses
// connections.
func (v *supervisor) recordMaster(pid int) {
	if err := os.WriteFile(v.pidPath(), fmt.Appendln(nil, pid), 0o600); err != nil {
		v.log.WithError(err).Warn("HAProxy's process id could not be stored")
	}
}

// recordedMaster returns the process id that recordMaster has stored. It returns 0 if there is none, or if that process can't
// be recognised as our HAProxy, as after it has ended.
func (v *supervisor) recordedMaster() int {
	text, _ := os.ReadFile(v.pidPath())
	pid, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	// Another program may have been given the id since. Our HAProxy is known by its output.
	// Where /proc hides that, its arguments show it, unless the master socket has been moved.
	if isOurs, _ := v.writesToOurPipe(pid); isOurs || strings.Contains(commandLineOf(pid), "\x00unix@"+v.MasterRuntime+",") {
		return pid
	}
	return 0
}

// writesToOurPipe reports whether a process's standard error is the named pipe in our state folder. Every HAProxy that a
// daemon on this folder has started writes to that pipe. isKnown is false if the process has ended, or if /proc hides its
// open files.
func (v *supervisor) writesToOurPipe(pid int) (isOurs, isKnown bool) {
	output, err := os.Stat(fmt.Sprintf("/proc/%d/fd/2", pid))
	if err != nil {
		return false, false
	}
	pipe, err := os.Stat(v.outputPath())
	return err == nil && os.SameFile(output, pipe), true
}

func (v *supervisor) hasOtherArguments(pid int) bool {
	command := commandLineOf(pid)
	return command != "" && !strings.Contains(command, strings.Join(v.arguments(), "\x00")+"\x00")
}

// commandLineOf returns a process's arguments, each followed by a zero byte. It returns "" if the process has ended.
func commandLineOf(pid int) string {
	command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	return string(command)
}
