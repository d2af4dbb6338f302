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

// start is how a program is started. The zero value is as we were.
type start struct {
	dir         string
	environment map[string]string
	// configPaths are the files and folders that it was given with -f, if those are known.
	configPaths []string
}

// startOf finds out how HAProxy was started, so that validating sees what it saw.
func startOf(ctx context.Context, socket *runtime.Socket, p runtime.Processes) (start, error) {
	environment, err := socket.Environment(ctx, p.Worker)
	s := start{environment: environment}
	if err != nil || !isHAProxy(p.Master) {
		return s, err
	}
	// The worker has the variables as the configuration left them, and may have fewer than it began with.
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
	// A variable that only we have would change what a default or an .if gives.
	variables = slices.DeleteFunc(variables, func(variable string) bool { return !strings.HasPrefix(variable, "PATH=") })
	for name, value := range s.environment {
		// By these a master knows that it is executing itself anew.
		if !strings.HasPrefix(name, "HAPROXY_MWORKER") && name != "HAPROXY_PROCESSES" && name != "HAPROXY_STARTUPLOGS_FD" {
			variables = append(variables, name+"="+value)
		}
	}
	// A NOMAD_TOKEN among these is HAProxy's own, which its configuration may use.
	return variables
}
