package certs

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/internal/atomicfile"
)

// store holds records by key. update reads a record, calls edit on it, writes it back if edit returns true, and returns the
// record. edit may run more than once, if another replica writes in between.
type store interface {
	update(ctx context.Context, key string, edit func(*record) bool) (record, error)
}

// diskStore keeps records in files. It is the only store of a single daemon. With replicas, it is each one's local copy of the
// shared store.
type diskStore struct {
	folder string
	mu     sync.Mutex
}

func (d *diskStore) path(key string) string { return filepath.Join(d.folder, key+".json") }

func (d *diskStore) update(_ context.Context, key string, edit func(*record) bool) (r record, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	text, err := os.ReadFile(d.path(key))
	if err == nil {
		r, err = decodeRecord(d.path(key), string(text))
	} else if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	if err != nil || !edit(&r) {
		return r, err
	}
	if err := os.MkdirAll(d.folder, 0o700); err != nil {
		return r, err
	}
	return r, atomicfile.Write(d.path(key), []byte(r.encode()), 0o600)
}

func unchanged(*record) bool { return false }

// all returns the records that can be read, and the faults of the others.
func (d *diskStore) all(ctx context.Context) (records map[string]record, err error) {
	records = map[string]record{}
	// There is no folder before the first record.
	entries, _ := os.ReadDir(d.folder)
	for _, entry := range entries {
		if key, isRecord := strings.CutSuffix(entry.Name(), ".json"); isRecord {
			r, fault := d.update(ctx, key, unchanged)
			if err = errors.Join(err, fault); fault == nil {
				records[key] = r
			}
		}
	}
	return records, err
}

// nomadStore keeps each record in a Nomad Variable.
type nomadStore struct {
	api               atomic.Pointer[client.Client]
	namespace, prefix string
}

const variableItem = "record"

// keepWatch has the store's client move to a fallback address when its agent fails, until ctx ends.
func (n *nomadStore) keepWatch(ctx context.Context) {
	// The client may be replaced, so each is watched only for a while.
	const period = time.Minute
	for ctx.Err() == nil {
		limited, cancel := context.WithTimeout(ctx, period)
		n.api.Load().KeepWatch(limited, func(string) {})
		<-limited.Done()
		cancel()
	}
}

func (n *nomadStore) update(ctx context.Context, key string, edit func(*record) bool) (record, error) {
	for {
		var r record
		variable, err := n.api.Load().Variable(ctx, n.namespace, n.prefix+key)
		if err == nil && variable.ModifyIndex != 0 {
			r, err = decodeRecord("the Nomad Variable "+variable.Path, variable.Items[variableItem])
		}
		if err != nil || !edit(&r) {
			return r, err
		}
		variable.Items = map[string]string{variableItem: r.encode()}
		if swapped, err := n.api.Load().SwapVariable(ctx, variable); swapped || err != nil {
			return r, err
		}
	}
}

// follow watches the Variables until ctx ends. It calls changed for each new or changed record, and round with the result of
// each poll.
func (n *nomadStore) follow(ctx context.Context, changed func(key string, r record), round func(error)) {
	seen, after := map[string]uint64{}, client.Blocking{Wait: 30 * time.Second}
	for ctx.Err() == nil {
		variables, index, err := n.api.Load().Variables(ctx, n.namespace, n.prefix, after)
		for _, variable := range variables {
			if key := strings.TrimPrefix(variable.Path, n.prefix); seen[key] != variable.ModifyIndex && !strings.Contains(key, "/") {
				r, fault := n.update(ctx, key, unchanged)
				if err = errors.Join(err, fault); fault == nil {
					seen[key] = variable.ModifyIndex
					changed(key, r)
				}
			}
		}
		round(err)
		pause := 50 * time.Millisecond
		if after.Index = index; err != nil || index == 0 {
			after.Index, pause = 0, time.Second
		}
		sleep(ctx, pause)
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
