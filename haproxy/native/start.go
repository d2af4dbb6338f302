package native

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/runtime"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

// start is the working directory, environment and config files that a program is started with. The zero value means the
// daemon's own directory and environment.
type start struct {
	dir         string
	environment map[string]string
	// configPaths are the files and folders that it was given with -f, if those are known.
	configPaths []string
}

// startOf finds out how HAProxy was started, so that `haproxy -c` can run with the same directory and environment.
func startOf(ctx context.Context, socket *runtime.Socket, p runtime.Processes) (start, error) {
	environment, err := socket.Environment(ctx, p.Worker)
	s := start{environment: environment}
	if err != nil || !isHAProxy(p.Master) {
		return s, err
	}
	// The configuration may have changed or removed some of the worker's variables. So the master's
	// initial values take precedence.
	atStart, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", p.Master))
	for variable := range strings.SplitSeq(string(atStart), "\x00") {
		if name, value, found := strings.Cut(variable, "="); found {
			s.environment[name] = value
		}
	}
	if dir, err := os.Readlink(fmt.Sprintf("/proc/%d/cwd", p.Master)); err == nil && unix.Access(dir, unix.X_OK) == nil {
		s.dir = dir
	}
	commandLine, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", p.Master))
	arguments := strings.Split(string(commandLine), "\x00")
	for i, path := range arguments[1:] {
		if arguments[i] != "-f" {
			continue
		}
		if !filepath.IsAbs(path) {
			path = filepath.Join(s.dir, path)
		}
		s.configPaths = append(s.configPaths, path)
	}
	return s, nil
}

// variables gives the environment for a program that we start.
func (s start) variables() []string {
	variables := convention.WithoutSecrets(os.Environ())
	if len(s.environment) == 0 {
		return variables
	}
	// Keep only PATH from our own environment. A variable that HAProxy lacks could change the outcome of an .if, or replace a
	// variable's default value.
	variables = slices.DeleteFunc(variables, func(variable string) bool { return !strings.HasPrefix(variable, "PATH=") })
	for name, value := range s.environment {
		// Leave out the variables that tell a master that it is re-executing itself in a reload.
		if !strings.HasPrefix(name, "HAPROXY_MWORKER") && name != "HAPROXY_PROCESSES" && name != "HAPROXY_STARTUPLOGS_FD" {
			variables = append(variables, name+"="+value)
		}
	}
	// A NOMAD_TOKEN among these is HAProxy's own, which its configuration may use.
	return variables
}
