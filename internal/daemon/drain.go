package daemon

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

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

// drain has readiness fail while all is still served, and returns when it is time to stop.
func (d *drainable) drain(ctx context.Context, s Setup, log *logrus.Entry) {
	d.isDraining.Store(true)
	socket := masterSocket(s.MasterRuntime)
	var failure error
	setDraining := func(value int) {
		if s.DrainTime > 0 && s.DataplaneURL == "" {
			failure = socket.setVariable(convention.DrainingVariable, value)
		}
	}
	// The variable is set again and again, since a reload brings a worker without it.
	keepDraining := func(goesOn func(waited time.Duration) bool) {
		for began := time.Now(); ctx.Err() == nil && goesOn(time.Since(began)); pause(ctx, 100*time.Millisecond) {
			setDraining(1)
		}
	}
	if s.DrainTime > 0 {
		log.Infof("draining for %s", time.Duration(s.DrainTime))
	}
	keepDraining(func(waited time.Duration) bool { return waited < time.Duration(s.DrainTime) })
	if s.StartHAProxy {
		keepDraining(func(waited time.Duration) bool { return waited < stopPatience && socket.hasStreamOlderThan(waited) })
	} else {
		// HAProxy serves on without us.
		setDraining(0)
	}
	if failure != nil {
		log.WithError(failure).Warn("health_path may not have followed the drain")
	}
}
