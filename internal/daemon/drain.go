package daemon

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/operator"
)

// stopPatience is how long the requests that are under way at the end of a drain get to finish. New ones are served meanwhile.
const stopPatience = 10 * time.Second

// drainable is the instance as the REST API sees it.
type drainable struct {
	*operator.Instance
	isDraining atomic.Bool
}

// Ready fails from the start of a drain on.
func (d *drainable) Ready() error {
	if d.isDraining.Load() {
		return errors.New("the daemon is about to stop")
	}
	return d.Instance.Ready()
}

// drain makes readiness fail while all is still served, and returns when it is time to stop.
func (r *run) drain(ctx context.Context) {
	r.instance.isDraining.Store(true)
	socket := masterSocket(r.MasterRuntime)
	setDraining := func(value int) error {
		if r.DrainTime == 0 || r.DataplaneURL != "" {
			return nil
		}
		return socket.setVariable(convention.DrainingVariable, value)
	}
	var failure error
	// The variable is set again and again, since a reload brings a worker without it.
	keepDraining := func(goesOn func(waited time.Duration) bool) {
		for began := time.Now(); ctx.Err() == nil && goesOn(time.Since(began)); pause(ctx, 100*time.Millisecond) {
			failure = setDraining(1)
		}
	}
	if r.DrainTime > 0 {
		r.log.Infof("draining for %s", time.Duration(r.DrainTime))
	}
	keepDraining(func(waited time.Duration) bool { return waited < time.Duration(r.DrainTime) })
	if r.StartHAProxy {
		keepDraining(func(waited time.Duration) bool {
			return waited < stopPatience && r.haproxy.isRunning() && socket.mayHaveStreamOlderThan(waited)
		})
	} else {
		// HAProxy serves on without us.
		failure = repeatFor(reexecPatience, func() error { return setDraining(0) })
	}
	if failure != nil {
		r.log.WithError(failure).Warn("health_path may not have followed the drain")
	}
}
