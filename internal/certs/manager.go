package certs

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

const (
	scanInterval  = time.Second
	hostsInterval = 100 * time.Millisecond

	// Subjects of faults.
	accountFault, storeFileFault = "the ACME account", "a file of the ACME store"
)

// Options configure a Manager.
type Options struct {
	// Folder is the operator's, and may be empty. Served is ours, which HAProxy loads.
	Folder, Served, StateDir string
	ACME                     ACME
	// HAProxy may be nil.
	HAProxy HAProxy
	// Mirror, if set, gets the whole served folder after each look at it, as PEM by file name. It is for an HAProxy on another machine.
	Mirror func(context.Context, map[string]string) error
	Log    logrus.FieldLogger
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
	authority := convention.Digest(options.ACME.Directory)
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
	if _, err := options.ACME.Roots(); err != nil {
		return nil, err
	}
	if options.ACME.Email != "" {
		records, err := m.local.all(ctx)
		m.report(storeFileFault, err)
		for key, r := range records {
			m.keep(key, r)
		}
		m.rescueServed(ctx)
		// There is none before the first run.
		m.thumbprint, _ = options.ACME.Client.Thumbprint(records[accountKey].PEM)
	}
	return m, m.refresh(ctx)
}

// rescueServed keeps serving the copy of a certificate whose record is damaged.
func (m *Manager) rescueServed(ctx context.Context) {
	for name, c := range m.served.stored {
		for _, host := range c.hosts() {
			if name != servedName(rankIssued, host) || m.issued[host] != nil {
				continue
			}
			if _, err := m.local.update(ctx, hostKey(host), unchanged); err != nil {
				m.issued[host] = c
			}
		}
	}
}

// recheckStore ends the fault of a damaged file once that is mended.
func (m *Manager) recheckStore(ctx context.Context) {
	m.mu.Lock()
	damaged := m.faults[storeFileFault] != ""
	m.mu.Unlock()
	if damaged {
		_, err := m.local.all(ctx)
		m.report(storeFileFault, err)
	}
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

// Run works until ctx ends. hosts gives the routed ones, and answers whether HAProxy can answer their challenges.
// accountChanged is called when Thumbprint may have changed.
func (m *Manager) Run(ctx context.Context, hosts func(context.Context) ([]Host, error), answers func(context.Context) bool, accountChanged func()) {
	m.mu.Lock()
	m.started = true
	m.mu.Unlock()
	var work sync.WaitGroup
	defer work.Wait()
	if shared, isShared := m.shared.(*nomadStore); isShared && m.options.ACME.Email != "" {
		work.Go(func() { shared.api.KeepWatch(ctx, func(string) {}) })
		work.Go(func() { shared.follow(ctx, m.keep, func(err error) { m.report("Nomad's Variables", err) }) })
	}
	work.Go(func() { m.watchHosts(ctx, hosts, answers, accountChanged) })
	for ctx.Err() == nil {
		m.report("the served certificates", m.refresh(ctx))
		m.recheckStore(ctx)
		select {
		case <-time.After(scanInterval):
		case <-m.wake:
		case <-ctx.Done():
		}
	}
}

func (m *Manager) watchHosts(ctx context.Context, routed func(context.Context) ([]Host, error), answers func(context.Context) bool, accountChanged func()) {
	var ca Authority
	var orders sync.WaitGroup
	var nextTry time.Time
	interval := scanInterval
	for ; ctx.Err() == nil; sleep(ctx, interval) {
		if ca == nil && m.options.ACME.Email != "" && time.Now().After(nextTry) {
			var thumbprint string
			var err error
			ca, thumbprint, err = m.openAccount(ctx)
			m.report(accountFault, err)
			if nextTry = time.Now().Add(time.Second); ca != nil {
				m.mu.Lock()
				m.thumbprint, interval = thumbprint, hostsInterval
				m.mu.Unlock()
				accountChanged()
				if err := m.share(ctx); err != nil {
					m.options.Log.WithError(err).Warn("the earlier certificates could not be shared, so other replicas may order them again")
				}
			}
		}
		hosts, err := routed(ctx)
		if err != nil {
			continue
		}
		m.mu.Lock()
		m.hosts = hosts
		m.mu.Unlock()
		if ca != nil && answers(ctx) {
			m.startOrders(ctx, ca, &orders)
		}
	}
	if orders.Wait(); ca != nil {
		ca.Close()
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
