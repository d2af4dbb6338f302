// Package test holds the end-to-end tests: the built daemon between a real
// Nomad and a real HAProxy, judged by real requests.
package test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"
)

// programsVariable names the folder that TestMain builds the daemon and the app into.
const programsVariable = "E2E_PROGRAMS"

func TestMain(m *testing.M) {
	if os.Getenv(insideVariable) != "" {
		// The programs have been built outside.
		os.Exit(m.Run())
	}
	dir, err := os.MkdirTemp("", "hn")
	if err == nil {
		err = build(dir)
	}
	status := 1
	if err == nil {
		status = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, err)
	}
	_ = os.RemoveAll(dir)
	os.Exit(status)
}

func build(dir string) error {
	daemon := []string{"build", "-o", dir, "../cmd/haproxy-nomad"}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		daemon = slices.Insert(daemon, 1, "-race")
	}
	for _, args := range [][]string{daemon, {"build", "-o", dir, "./app"}} {
		if output, err := exec.Command("go", args...).CombinedOutput(); err != nil {
			return fmt.Errorf("go %v: %w\n%s", args, err, output)
		}
	}
	// A program with the race detector otherwise sleeps for a second as it exits, and the tests run hundreds.
	return errors.Join(os.Setenv("GORACE", "atexit_sleep_ms=0"), os.Setenv(programsVariable, dir))
}

func program(name string) string { return filepath.Join(os.Getenv(programsVariable), name) }
