package dataplane

import (
	"context"
	"math/rand/v2"
	"net/http"
	"time"
)

// Six attempts take about a second in all.
const (
	attempts   = 6
	firstPause = 25 * time.Millisecond
)

// contended reports whether another writer got in the way: it committed first
// (406), changed the version (409), or holds too many transactions (429).
func contended(err error) bool {
	return hasStatus(err, http.StatusNotAcceptable, http.StatusConflict, http.StatusTooManyRequests)
}

// retry repeats an attempt while passing reports its error as temporary, up to a limit. It returns the last error.
func retry(ctx context.Context, passing func(error) bool, attempt func() error) error {
	for i := 0; ; i++ {
		err := attempt()
		if i == attempts-1 || !passing(err) {
			return err
		}
		// The random part keeps two writers from colliding in step.
		if err := pause(ctx, firstPause<<i+rand.N(firstPause<<i)/2); err != nil {
			return err
		}
	}
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
