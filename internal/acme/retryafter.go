package acme

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"
)

// The ACME library does not expose the headers of a refusal, and repeats a request at once after a 503. So this file handles
// Retry-After in the HTTP transport, underneath the library.

// maxRetryAfter caps a Retry-After, so that a CA's mistake can't block a host for good. It is the longest window of Let's
// Encrypt's rate limits.
const maxRetryAfter = 7 * 24 * time.Hour

type retryAfterKey struct{}

// withRetryAfter returns a context for requests to the CA. When such a request is refused, patientTransport stores the time of
// its Retry-After in told. told has no lock, so the requests must be made one at a time.
func withRetryAfter(ctx context.Context) (_ context.Context, told *time.Time) {
	told = new(time.Time)
	return context.WithValue(ctx, retryAfterKey{}, told), told
}

// retryAfterOf returns the time that a reply's Retry-After header names, or the zero time if it has no valid one.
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

// patientTransport pauses when the CA answers a POST with 503: it fails all requests, without sending them, until the time in
// that reply's Retry-After.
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
	// Only a POST, as used for orders, starts a pause. Advice on renewals is fetched by GET, and its being unavailable must not
	// stop orders.
	if reply.StatusCode == http.StatusServiceUnavailable && request.Method == http.MethodPost {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.pausedUntil = at
	}
	return reply, nil
}
