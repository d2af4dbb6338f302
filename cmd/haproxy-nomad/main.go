// Command haproxy-nomad keeps HAProxy's backends equal to the services registered in Nomad.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"

	"github.com/haproxynomad/haproxy-nomad/internal/cli"
	"github.com/haproxynomad/haproxy-nomad/internal/daemon"
)

// version is set by the linker in a release.
var version string

// Exit statuses, as in diff(1).
const (
	exitFailure = 1
	exitTrouble = 2
)

// gcPercent keeps the heap within one and a half times the live data, where Go's default allows twice. The daemon is mostly
// idle, so it can afford the extra collections.
const gcPercent = 50

func main() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	// A second signal ends the program at once.
	context.AfterFunc(ctx, stop)
	os.Exit(execute(ctx, os.Args[1:]))
}

func execute(ctx context.Context, args []string) int {
	in, err := parse(args)
	failure := exitFailure
	if in.command == "" || in.command == "plan" {
		failure = exitTrouble
	}
	for _, name := range in.repeated {
		fmt.Fprintf(os.Stderr, "haproxy-nomad: --%s is given more than once, and the last counts\n", name)
	}
	if err == nil {
		switch in.command {
		case "run":
			err = daemon.Run(ctx, in.setup, versionString(), func() (daemon.Setup, error) {
				again, err := parse(args)
				return again.setup, err
			})
		case "plan":
			err = cli.Plan(ctx, in.setup, os.Stdout)
		case "check":
			err = cli.Check(ctx, in.setup, os.Stdout)
		case "status":
			err = cli.Status(ctx, in.setup, in.Status.Service, in.Status.Query, os.Stdout)
		case "explain":
			err = cli.Explain(ctx, in.setup, in.Explain.URL, in.Explain.Query, os.Stdout)
		case "release":
			err = cli.Release(ctx, in.setup, in.Release.Route, os.Stdout)
		case "renew":
			err = cli.Renew(ctx, in.setup, in.Renew.Name, os.Stdout)
		case "migrate":
			err = cli.Migrate(ctx, in.setup, in.Migrate.Files, in.Migrate.TraefikAPI, os.Stdout)
		case "lint":
			err = cli.Lint(ctx, in.setup, in.Lint.Files, os.Stdout)
		case "version":
			fmt.Printf("haproxy-nomad %s (%s, %s/%s)\n", versionString(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
		}
	}
	switch {
	case err == nil:
		return 0
	case errors.Is(err, cli.ErrReported):
		return exitFailure
	}
	fmt.Fprintln(os.Stderr, "haproxy-nomad:", err)
	return failure
}

func versionString() string {
	if info, ok := debug.ReadBuildInfo(); version == "" && ok {
		return info.Main.Version
	}
	return version
}
