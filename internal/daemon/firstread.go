package daemon

import (
	"context"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/models"
)

const (
	// startPatience is how long HAProxy's start is delayed for a Nomad that does not answer.
	startPatience = 5 * time.Second
	// sweepPatience is the longer limit that applies while Nomad answers, since a large cluster takes longer to read and store.
	sweepPatience = 20 * time.Second
)

// awaitFirstRead waits until the first read of every source has been stored, or until its patience runs out. HAProxy would
// otherwise start on the addresses from the last run, whose ports may since have gone to other services.
func awaitFirstRead(ctx context.Context, provider *nomad.Provider, log *logrus.Entry) {
	// Building a status describes every service, which slows the work that we are waiting for. So we ask for it rarely.
	const statusInterval = startPatience
	began, nextStatus := time.Now(), startPatience
	for ; provider.Stored() != nil && ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		waited := time.Since(began)
		if waited < nextStatus {
			continue
		}
		if waited >= sweepPatience || !nomadAnswers(ctx, provider) {
			log.Warnf("Nomad has not been read in full after %s, so HAProxy starts on the stored addresses, which may be out of date", waited.Round(time.Second))
			return
		}
		nextStatus += statusInterval
	}
}

func nomadAnswers(ctx context.Context, provider *nomad.Provider) bool {
	for _, source := range provider.Sources() {
		status, err := provider.Status(ctx, source.ID)
		if err != nil || status.WatchMode == models.WatchConnecting || slices.ContainsFunc(status.Problems, isOutage) {
			return false
		}
	}
	return true
}

// isOutage reports whether a problem means that a whole source can't be read just now.
func isOutage(p models.Problem) bool {
	return p.Severity == models.SeverityError && p.Subject.Kind == string(problem.Source) && p.Namespace == ""
}
