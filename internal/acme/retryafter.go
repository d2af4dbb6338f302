package acme

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"
)

// The ACME library shows no headers of a refusal, and repeats a request at once after a 503. So Retry-After is heeded below it.

// maxRetryAfter is the longest window of Let's Encrypt's limits. A CA's mistake then can't stop a host for good.
const maxRetryAfter = 7 * 24 * time.Hour

type retryAfterKey struct{}

// withRetryAfter gives a context whose requests note in told the time that a refusal names. They must be made one at a time.
func withRetryAfter(ctx context.Context) (_ context.Context, told *time.Time) {
	told = new(time.Time)
	return context.WithValue(ctx, retryAfterKey{}, told), told
}

// retryAfterOf gives zero for a reply without a valid header.
func retryAfterOf(reply *http.Response) time.Time {
	header, now := reply.Header.Get("Retry-After"), time.Now()
	if seconds, err := strconv.ParseUint(header, 10, 32); err == nil {
		return now.Add(min(time.Duration(seconds)*time.Second, maxRetryAfter))
	}
	at, err := http.ParseTime(header)
	if err != nil {
		return time.Time{}
	}
	return now.Add(min(at.Sub(now), maxRetryAfter))
}

// patientTransport sends nothing to a CA that has said that it is unavailable, until the time that it has named.
type patientTransport struct {
	*http.Transport

	mu          sync.Mutex
	pausedUntil time.Time
}

func (t *patientTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	tell := func(at time.Time) {
		if told, isAsked := request.Context().Value(retryAfterKey{}).(*time.Time); isAsked {
			*told = at
		}
	}
	t.mu.Lock()
	pausedUntil := t.pausedUntil
	t.mu.Unlock()
	if time.Now().Before(pausedUntil) {
		tell(pausedUntil)
		return nil, fmt.Errorf("the CA is unavailable until %s", pausedUntil.UTC().Format(time.RFC3339))
	}
	reply, err := t.Transport.RoundTrip(request)
	if err != nil || reply.StatusCode < http.StatusBadRequest {
		return reply, err
	}
	at := retryAfterOf(reply)
	tell(at)
	// Only orders are signed and posted. If just the advice on renewals is unavailable, they go on.
	if reply.StatusCode == http.StatusServiceUnavailable && request.Method == http.MethodPost {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.pausedUntil = at
	}
	return reply, nil
}
