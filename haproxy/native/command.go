package native

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"syscall"
	"time"
)

// runCommand runs a program and returns its output. When ctx ends, it kills the program's whole process group, since the
// program may be a script whose child has hung.
func runCommand(ctx context.Context, as start, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env = as.dir, as.variables()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	// A reload command may leave a daemon behind that holds its output open.
	cmd.WaitDelay = time.Second
	output, err := cmd.CombinedOutput()
	switch {
	case errors.Is(err, exec.ErrWaitDelay):
		err = nil
	case err != nil && ctx.Err() != nil:
		err = fmt.Errorf("%s did not finish: %w", program, context.Cause(ctx))
	}
	return string(output), err
}
