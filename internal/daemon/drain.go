package daemon

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/operator"
)

// stopPatience is how long the requests that are still under way after --drain-time get to finish, with --start-haproxy.
// HAProxy goes on serving new requests meanwhile.
const stopPatience = 10 * time.Second

// drainable wraps the operator.Instance that the REST API serves, so that a drain can make its readiness check fail.
type drainable struct {
	*operator.Instance
	isDraining atomic.Bool
}

// Ready returns an error once a drain has begun, and until then the instance's own readiness.
func (d *drainable) Ready() error {
	if d.isDraining.Load() {
		return errors.New("the daemon is about to stop")
	}
	return d.Instance.Ready()
}

// drain makes /readyz and each entrypoint's health_path fail for --drain-time, so that a load balancer stops sending clients
// while HAProxy still serves every request. Through a Data Plane API, only /readyz fails. It returns when the daemon may stop.
func (r *run) drain(ctx context.Context) {
	r.instance.isDraining.Store(true)
	var failure error
	// keepDraining sets the variable again and again, since a reload starts a new worker that lacks it.
	keepDraining := func(goesOn func(waited time.Duration) bool) {
		for began := time.Now(); ctx.Err() == nil && goesOn(time.Since(began)); pause(ctx, 100*time.Millisecond) {
			failure = r.setDraining(1)
		}
	}
	if r.DrainTime > 0 {
		r.log.Infof("draining for %s", time.Duration(r.DrainTime))
	}
	keepDraining(func(waited time.Duration) bool { return waited < time.Duration(r.DrainTime) })
	if r.StartHAProxy {
		keepDraining(func(waited time.Duration) bool {
			return waited < stopPatience && r.haproxy.isRunning() && r.haproxy.socket.mayHaveStreamOlderThan(waited)
		})
	} else {
		// The operator's own HAProxy keeps serving after we exit, so its health_path must pass again.
		failure = errors.Join(failure, r.endDrain())
	}
	if failure != nil {
		r.log.WithError(failure).Warn("health_path may not have followed the drain")
	}
}

// setDraining sets the variable by which health_path fails, if --drain-time is in use and we have the master socket.
func (r *run) setDraining(value int) error {
	if r.DrainTime == 0 || r.DataplaneURL != "" {
		return nil
	}
	return masterSocket(r.MasterRuntime).setVariable(convention.DrainingVariable, value)
}

// endDrain lets health_path pass again.
func (r *run) endDrain() error {
	return repeatFor(reexecPatience, func() error { return r.setDraining(0) })
}
