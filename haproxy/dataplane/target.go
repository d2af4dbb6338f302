// Package dataplane is a plan.Target that drives an unmodified HAProxy Data
// Plane API, v2 or v3, over its REST interface.
package dataplane

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// Options say where the Data Plane API is.
type Options struct {
	// URL is the API's http or https address. If it ends in /v2 or /v3 that
	// version is used, and otherwise the API is asked.
	URL      string
	User     string
	Password string
	// CAFile, if set, replaces the system's roots.
	CAFile string
	// ReadOnly is for looking at a set-up: the target then creates no files in the API's storage.
	// Don't call Apply, SetRoutes, Save or Reload on it.
	ReadOnly bool
}

// Target is an HAProxy behind a Data Plane API.
type Target struct {
	api      *client
	readOnly bool
	editor   *editor
	// workerTimeout bounds the wait for a new worker after the API has reloaded.
	workerTimeout time.Duration

	// writing is held for each write of the configuration, since every write
	// makes all others that are under way fail.
	writing      chan struct{}
	document     atomic.Pointer[document]
	support      atomic.Pointer[supportFiles]
	certificates certificateMemory
	abandoned    abandonedTransactions
	workers      workerHistory
	memory       slotMemory
}

var _ plan.Target = (*Target)(nil)

// New checks the options. It sends nothing, so the API may start later.
func New(options Options) (*Target, error) {
	api, err := newClient(options)
	if err != nil {
		return nil, err
	}
	return &Target{api: api, readOnly: options.ReadOnly, editor: newEditor(), workerTimeout: 15 * time.Second, writing: make(chan struct{}, 1)}, nil
}

// Close releases what the Target holds, here and in the API.
func (t *Target) Close() {
	t.deleteAbandoned(context.Background())
	t.api.http.CloseIdleConnections()
}

func (t *Target) lockWriting(ctx context.Context) (unlock func(), err error) {
	select {
	case t.writing <- struct{}{}:
		return func() { <-t.writing }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
