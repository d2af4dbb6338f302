package dataplane

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"sync"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// maxCalls bounds a transaction. The API rewrites the whole file for each call
// in it, so a larger change is far quicker as one push of text.
const maxCalls = 100

// stage opens a transaction and makes the calls in it. After an error, none is left open.
func (t *Target) stage(ctx context.Context, version int64, calls []request) (id string, err error) {
	t.deleteAbandoned(ctx)
	if err := ctx.Err(); err != nil {
		return "", err
	}
	// Don't cancel this request: the API might still open a transaction, and we would not know its id.
	start := request{method: http.MethodPost, path: "transactions", long: true}.with("version", strconv.FormatInt(version, 10))
	transaction, err := fetch[struct{ ID string }](context.WithoutCancel(ctx), t.api, start)
	if err != nil {
		return "", err
	}
	if id = transaction.ID; id == "" {
		return "", errors.New("the Data Plane API opened a transaction without an id")
	}
	for _, call := range calls {
		if err = ctx.Err(); err != nil {
			break
		}
		// Don't cancel a call either: if it ran on in the API, it could write the transaction's file again
		// after we have deleted it.
		if _, err = t.api.do(context.WithoutCancel(ctx), call.with("transaction_id", id)); err != nil {
			break
		}
	}
	if err == nil {
		err = ctx.Err()
	}
	if err != nil {
		t.abandon(ctx, id)
	}
	return id, err
}

func commitOf(id string) request {
	return request{method: http.MethodPut, path: join("transactions", id), long: true}.with(string(forceReload), "true")
}

// abandonedTransactions holds the ids of transactions that we could not delete, because the API was
// unreachable or refused our credentials.
type abandonedTransactions struct {
	sync.Mutex
	ids []string
}

func (a *abandonedTransactions) add(id string) {
	a.Lock()
	defer a.Unlock()
	a.ids = append(a.ids, id)
}

func (a *abandonedTransactions) take() (ids []string) {
	a.Lock()
	defer a.Unlock()
	ids, a.ids = a.ids, nil
	return ids
}

// abandon deletes a transaction, now or else before the next one.
func (t *Target) abandon(ctx context.Context, id string) {
	_, err := t.api.do(context.WithoutCancel(ctx), request{method: http.MethodDelete, path: join("transactions", id)})
	if errors.Is(err, plan.ErrUnavailable) || errors.Is(err, errCredentials) {
		t.abandoned.add(id)
	}
}

func (t *Target) deleteAbandoned(ctx context.Context) {
	for _, id := range t.abandoned.take() {
		t.abandon(ctx, id)
	}
}
