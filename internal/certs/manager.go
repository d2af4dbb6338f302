package certs

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/internal/edge"
)

const (
	scanInterval  = time.Second
	hostsInterval = 100 * time.Millisecond
)

// Options configure a Manager.
type Options struct {
	// Folder is the operator's, and may be empty. Served is ours, which HAProxy loads.
	Folder, Served, StateDir string
	ACME                     ACME
	// HAProxy may be nil.
	HAProxy HAProxy
	Log     logrus.FieldLogger
}

// Manager keeps the served folder and HAProxy up to date.
type Manager struct {
	options Options
	local   *diskStore
	shared  store
	wake    chan struct{}
	// served and files belong to whoever calls refresh: Open, then Run.
	served *served
	files  map[string]*watched

	mu         sync.Mutex
	started    bool
	thumbprint string
	hosts      []Host
	// records and issued are by host, and fromFiles has the hosts that a file covers.
	records   map[string]record
	issued    map[string]*certificate
	fromFiles map[string]bool
	ordering  map[string]Host
	// serving is what HAProxy has, and faults what is wrong, by subject.
	serving []*certificate
	faults  map[string]string
}

// Open fills the served folder from what is on disk. It sends nothing to Nomad or the CA, and leaves the store as it is.
func Open(ctx context.Context, options Options) (*Manager, error) {
	authority := edge.Digest(options.ACME.Directory)
	m := &Manager{
		options: options, local: &diskStore{folder: filepath.Join(options.StateDir, "acme", authority)}, wake: make(chan struct{}, 1),
		files: map[string]*watched{}, records: map[string]record{}, issued: map[string]*certificate{}, ordering: map[string]Host{}, faults: map[string]string{},
	}
	m.shared = m.local
	if options.ACME.Nomad != nil {
		m.shared = &nomadStore{options.ACME.Nomad, options.ACME.Namespace, "haproxy-nomad/acme/" + authority + "/"}
	}
	var err error
	if m.served, err = openServed(options.Served, options.HAProxy); err != nil {
		return nil, err
	}
	if _, err := options.ACME.roots(); err != nil {
		return nil, err
	}
	if options.ACME.Email != "" {
		records, err := m.local.all(ctx)
		m.report("a file of the ACME store", err)
		for key, r := range records {
			m.keep(key, r)
		}
		// There is none before the first run.
		_, m.thumbprint, _ = parseAccount(records[accountKey].PEM)
	}
	return m, m.refresh(ctx)
}

// Thumbprint is that of the ACME account, or empty while there is none.
func (m *Manager) Thumbprint() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.thumbprint
}

// SetFolder changes the operator's folder.
func (m *Manager) SetFolder(folder string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.options.Folder = folder
}

// Run works until ctx ends. hosts gives the routed ones, or an error while HAProxy can't answer for them. accountChanged is
// called when Thumbprint may have changed.
func (m *Manager) Run(ctx context.Context, hosts func(context.Context) ([]Host, error), accountChanged func()) {
	m.mu.Lock()
	m.started = true
	m.mu.Unlock()
	var work sync.WaitGroup
	defer work.Wait()
	if shared, isShared := m.shared.(*nomadStore); isShared && m.options.ACME.Email != "" {
		work.Go(func() { shared.api.KeepWatch(ctx, func(string) {}) })
		work.Go(func() { shared.follow(ctx, m.keep, func(err error) { m.report("Nomad's Variables", err) }) })
	}
	work.Go(func() { m.watchHosts(ctx, hosts, accountChanged) })
	for ctx.Err() == nil {
		m.report("the served certificates", m.refresh(ctx))
		select {
		case <-time.After(scanInterval):
		case <-m.wake:
		case <-ctx.Done():
		}
	}
}

func (m *Manager) watchHosts(ctx context.Context, routed func(context.Context) ([]Host, error), accountChanged func()) {
	var ca *authority
	var orders sync.WaitGroup
	var nextTry time.Time
	interval := scanInterval
	for ; ctx.Err() == nil; sleep(ctx, interval) {
		if ca == nil && m.options.ACME.Email != "" && time.Now().After(nextTry) {
			var err error
			ca, err = m.openAccount(ctx)
			m.report("the ACME account", err)
			if nextTry = time.Now().Add(time.Second); ca != nil {
				m.mu.Lock()
				m.thumbprint, interval = ca.thumbprint, hostsInterval
				m.mu.Unlock()
				accountChanged()
			}
		}
		hosts, err := routed(ctx)
		if err != nil {
			continue
		}
		m.mu.Lock()
		m.hosts = hosts
		m.mu.Unlock()
		if ca != nil {
			m.startOrders(ctx, ca, &orders)
		}
	}
	if orders.Wait(); ca != nil {
		ca.decoy.Close()
	}
}

func (m *Manager) nudge() {
	select {
	case m.wake <- struct{}{}:
	default:
	}
}

// report logs a fault when it is new, and keeps it for Status until it is reported as nil.
func (m *Manager) report(subject string, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil || errors.Is(err, context.Canceled) {
		delete(m.faults, subject)
	} else if m.faults[subject] != err.Error() {
		m.faults[subject] = err.Error()
		m.options.Log.Warnf("%s: %v", subject, err)
	}
}

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9.-]`)

// servedName keeps the order of the operator's own files, and puts ours last.
func servedName(rank, name string) string {
	plain := unsafeInName.ReplaceAllString(filepath.Base(name), "_")
	return rank + "-" + plain[:min(len(plain), 100)] + "-" + edge.Digest(name)[:8] + ".pem"
}

// scan reads the operator's folder, and returns the served names in HAProxy's order.
func (m *Manager) scan(now time.Time) (names []string) {
	m.mu.Lock()
	folder := m.options.Folder
	m.mu.Unlock()
	var found [][]string
	var err error
	if folder != "" {
		found, err = find(folder)
	}
	if m.report("--cert-dir", err); err != nil {
		// A folder that can't be read says nothing about what is in it.
		for name, c := range m.served.stored {
			if m.files[name] == nil && name[0] == '1' {
				m.files[name] = &watched{good: c}
			}
		}
		return slices.Sorted(maps.Keys(m.files))
	}
	files := map[string]*watched{}
	for _, paths := range found {
		name := servedName("1", paths[0])
		w := m.files[name]
		if w == nil {
			w = &watched{good: m.served.stored[name]}
		}
		w.refresh(paths, now)
		w.path, files[name], names = paths[0], w, append(names, name)
		m.report(w.path, errors.Join(w.fault, m.served.refused[name].cause))
	}
	for name, w := range m.files {
		if files[name] == nil {
			m.report(w.path, nil)
		}
	}
	m.files = files
	return names
}

func (m *Manager) refresh(ctx context.Context) error {
	now := time.Now()
	names := m.scan(now)
	m.mu.Lock()
	issued := maps.Clone(m.issued)
	m.mu.Unlock()
	wanted, fromFiles := map[string]*certificate{}, map[string]bool{}
	replaced := func(host string) bool { return issued[host] != nil && !issued[host].expired(now) }
	for _, name := range names {
		c := m.files[name].good
		if c == nil || c.expired(now) && slices.ContainsFunc(c.hosts(), replaced) {
			continue
		}
		if wanted[name] = c; wanted[defaultName] == nil {
			wanted[defaultName] = c
		}
		for _, host := range c.hosts() {
			fromFiles[host] = fromFiles[host] || !c.expired(now)
		}
	}
	for host, c := range issued {
		if !fromFiles[host] && !fromFiles[wildcardOf(host)] && !c.expired(now) {
			wanted[servedName("2", host)] = c
		}
	}
	if before := m.served.stored[defaultName]; wanted[defaultName] == nil && before != nil && before.leaf.Subject.CommonName == standInHost {
		wanted[defaultName] = before
	} else if wanted[defaultName] == nil {
		var err error
		if wanted[defaultName], err = standIn(); err != nil {
			return err
		}
	}
	err := m.served.sync(ctx, wanted)
	var serving []*certificate
	for _, name := range slices.Sorted(maps.Keys(m.served.stored)) {
		c := m.served.stored[name]
		if same := wanted[name]; same != nil && same.pem == c.pem {
			c = same
		}
		if name != defaultName {
			serving = append(serving, c)
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.fromFiles, m.serving = fromFiles, serving
	return err
}
