package dns01

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

// Hook is the operator's command for setting TXT records. The command itself must follow any CNAME, and wait until the name
// servers have the record.
type Hook string

// Publish implements Solver.
func (h Hook) Publish(ctx context.Context, name, value string) (remove func(), err error) {
	// The hook reports its own faults, on standard error.
	remove = func() { _ = h.run(context.WithoutCancel(ctx), removeLimit, "cleanup", name, value) }
	return remove, h.run(ctx, publishLimit, "present", name, value)
}

func (h Hook) run(ctx context.Context, limit time.Duration, action, name, value string) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	// The name and the value are arguments, never shell text.
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", string(h)+` "$@"`, "sh", action, name, value)
	cmd.Env, cmd.WaitDelay = convention.WithoutSecrets(os.Environ()), time.Second
	// Its output may hold the DNS provider's secrets, so it goes to the operator and not into status.
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("--acme-dns-hook %s: %w", action, err)
	}
	return nil
}
