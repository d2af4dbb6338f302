package certs

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/crtlist"
)

// HAProxy changes the certificates of a running worker. native.Target implements it.
type HAProxy interface {
	Worker(ctx context.Context) (plan.Worker, error)
	CertificateList(worker plan.Worker, path string) crtlist.Running
}

// runningWorker is what we know of the newest worker's certificates.
type runningWorker struct {
	locations
	// haproxy may be nil.
	haproxy HAProxy
	id      plan.Worker
	running crtlist.Running
	// entries is the worker's crt-list. It is empty if there is no worker, or if the worker does not use our list, and nothing
	// is sent then.
	entries []crtlist.Entry
	// fingerprints is by path.
	fingerprints map[string]string
}

// read fetches the worker's crt-list if the worker has changed since the last call. It is no error if no worker runs.
func (w *runningWorker) read(ctx context.Context) error {
	if w.haproxy == nil {
		return nil
	}
	id, err := w.haproxy.Worker(ctx)
	if err == nil && id != w.id {
		w.id, w.running = id, w.haproxy.CertificateList(id, w.list())
		err = w.readList(ctx)
	}
	if err != nil {
		w.forget()
	}
	return w.unlessGone(err)
}

func (w *runningWorker) readList(ctx context.Context) (err error) {
	if w.entries, err = w.running.Entries(ctx); err != nil {
		return err
	}
	var paths []string
	for _, entry := range w.entries {
		paths = append(paths, entry.Certificate)
	}
	w.fingerprints, err = w.running.Fingerprints(ctx, slices.Compact(slices.Sorted(slices.Values(paths))))
	return err
}

// forget drops what we know of the worker, so that the next read fetches it again.
func (w *runningWorker) forget() { w.id, w.entries, w.fingerprints = "", nil, nil }

// unlessGone returns err, or nil if err means that the worker has been replaced or stopped. That is no fault, since the next
// worker loads the files from disk.
func (w *runningWorker) unlessGone(err error) error {
	if errors.Is(err, plan.ErrUnavailable) {
		w.forget()
		return nil
	}
	return err
}

func (w *runningWorker) has(file string) bool { return w.fingerprints[w.certificate(file)] != "" }

// setCertificate sends a certificate unless the worker has it already, and returns an error if the worker refuses it. The
// fingerprint covers only the leaf, so hasOtherChain forces the sending when the rest has changed.
func (w *runningWorker) setCertificate(ctx context.Context, file string, c *certificate, hasOtherChain bool) error {
	path := w.certificate(file)
	if len(w.entries) == 0 || w.fingerprints[path] == c.fingerprint && !hasOtherChain {
		return nil
	}
	err := w.running.SetCertificate(ctx, path, c.pem)
	if err == nil {
		w.fingerprints[path] = c.fingerprint
	}
	return w.unlessGone(err)
}

// setLines adds the new lines before it removes the old ones, so that no name is without a certificate in between.
func (w *runningWorker) setLines(ctx context.Context, a arrangement) error {
	if len(w.entries) == 0 {
		return nil
	}
	unwanted := map[string]crtlist.Entry{}
	for _, entry := range w.entries {
		unwanted[entry.String()] = entry
	}
	var missing []crtlist.Line
	for _, line := range a.lines {
		text := w.line(line).String()
		if _, isLoaded := unwanted[text]; !isLoaded {
			missing = append(missing, line)
		}
		delete(unwanted, text)
	}
	if len(missing)+len(unwanted) == 0 {
		return nil
	}
	faults := w.change(ctx, a, missing, unwanted)
	entries, err := w.running.Entries(ctx)
	if err != nil {
		w.forget()
		return w.unlessGone(err)
	}
	w.entries = entries
	// HAProxy has dropped the certificates that no line names.
	listed := map[string]string{}
	for _, entry := range entries {
		listed[entry.Certificate] = w.fingerprints[entry.Certificate]
	}
	w.fingerprints = listed
	return w.unlessGone(faults)
}

func (w *runningWorker) change(ctx context.Context, a arrangement, missing []crtlist.Line, unwanted map[string]crtlist.Entry) (faults error) {
	loadedCAs := map[string]bool{"": true}
	for _, entry := range w.entries {
		loadedCAs[entry.ClientCAs] = true
	}
	// stranded holds the names whose new line the worker has refused. They keep their old line.
	stranded := map[string]bool{}
	for _, line := range missing {
		var err error
		located := w.line(line)
		if !loadedCAs[located.ClientCAs] {
			err = w.running.SetCAs(ctx, located.ClientCAs, a.clientCAs[line.ClientCAs])
			loadedCAs[located.ClientCAs] = err == nil
		}
		if err == nil {
			err = w.running.Add(ctx, located)
		}
		if err == nil {
			continue
		}
		faults = errors.Join(faults, fmt.Errorf("the handshake of %s: %w", line.Names[0], err))
		for _, name := range line.Names {
			stranded[name] = true
		}
	}
	for _, entry := range unwanted {
		if !slices.ContainsFunc(entry.Names, func(name string) bool { return stranded[name] }) {
			faults = errors.Join(faults, w.running.Remove(ctx, entry))
		}
	}
	return faults
}
