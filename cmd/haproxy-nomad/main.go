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
)

// version is set by the linker in a release.
var version string

// Exit statuses, as in diff(1).
const (
	exitFailure = 1
	exitTrouble = 2
)

// exitStatus ends the program with a status and no further message.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

func main() {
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
	if err == nil {
		switch in.command {
		case "run":
			err = run(ctx, in, args)
		case "plan":
			err = showPlan(ctx, in, os.Stdout)
		case "check":
			err = check(ctx, in, os.Stdout)
		case "status":
			err = showStatus(ctx, in, os.Stdout)
		case "version":
			fmt.Printf("haproxy-nomad %s (%s, %s/%s)\n", versionString(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
		}
	}
	if status, ok := errors.AsType[exitStatus](err); ok || err == nil {
		return int(status)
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
