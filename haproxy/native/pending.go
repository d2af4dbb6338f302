package native

import (
	"context"
	"os"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/runtime"
)

// pendingReload is the path of a file that exists from before a structural write
// until a worker has loaded it, so that a crash in between still leads to the reload.
type pendingReload string

// mark notes the worker that does not have the write, if one runs.
func (p pendingReload) mark(worker plan.Worker) error {
	return os.WriteFile(string(p), []byte(worker), 0o600)
}

func (p pendingReload) isMarked() bool { return !missing(string(p)) }

func (p pendingReload) clear() {
	// If it stays, the price is one more look at the worker's age.
	_ = os.Remove(string(p))
}

// outdates reports whether a worker started before the mark was made.
func (p pendingReload) outdates(ctx context.Context, socket *runtime.Socket, worker plan.Worker) bool {
	mark, err := os.Stat(string(p))
	if err != nil {
		return false
	}
	if markedFor, _ := os.ReadFile(string(p)); string(markedFor) == string(worker) {
		return true
	}
	// A reload that was not ours may have begun before the write and ended after it.
	if processes, err := socket.Processes(ctx); err == nil && processes.Reloads > 0 {
		return true
	}
	info, err := socket.Info(ctx, worker)
	// Uptime is in whole seconds, and may be rounded up.
	return err == nil && time.Duration(info["Uptime_sec"]-1)*time.Second > time.Since(mark.ModTime())
}
