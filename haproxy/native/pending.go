package native

import (
	"context"
	"os"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/runtime"
)

// pendingReload is the path of a marker file. The file is created before a write that needs a reload, and removed once a
// worker has loaded that write. So if the daemon crashes in between, the reload still happens after its restart.
type pendingReload string

// mark creates the file. It records the worker that is serving before the write, which is empty if none runs.
func (p pendingReload) mark(worker plan.Worker) error {
	return os.WriteFile(string(p), []byte(worker), 0o600)
}

func (p pendingReload) isMarked() bool { return !missing(string(p)) }

func (p pendingReload) clear() {
	// If the file stays, the worst outcome is a needless reload.
	_ = os.Remove(string(p))
}

// outdates reports whether a worker may have read the configuration before the marked write. It is false if there is no mark.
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
