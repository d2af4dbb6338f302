package certs

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

const (
	scanInterval  = time.Second
	hostsInterval = 100 * time.Millisecond

	// Subjects of faults.
	accountFault, storeFileFault = "the ACME account", "a file of the ACME store"
)

// DNSFault is the subject of the problem that Status reports when the DNS provider can't be used.
const DNSFault = "--acme-dns"

// Options configure a Manager.
type Options struct {
	// Folder is the operator's folder of certificates, or "" if there is none. Served is the folder of our copies, which
	// HAProxy loads.
	Folder, Served, StateDir string
	ACME                     ACME
	// HAProxy may be nil.
	HAProxy HAProxy
	// Mirror, if set, is called after each refresh with all served certificates, as PEM by file name. It is for an HAProxy on
	// another machine.
	Mirror func(context.Context, map[string]string) error
	Log    logrus.FieldLogger
}

// Manager keeps the served folder and HAProxy up to date.
type Manager struct {
	options     Options
	hasPublicCA bool
	local       *diskStore
	shared      store
	wake        chan struct{}
	// served and files need no lock: only refresh uses them, which Open calls first and then Run. files is by path.
	served *served
	files  map[string]*watched

	mu         sync.Mutex
	started    bool
	thumbprint string
	hosts      []Host
	clientCAs  ClientCAs
	// These maps are by host. fromFiles is true for the hosts that have a valid certificate in the operator's folder.
	records   map[string]record
	issued    map[string]*certificate
	advice    map[string]advised
	fromFiles map[string]bool
	ordering  map[string]lane
	// hasUnshared means that issued may have a certificate that the shared store lacks.
	hasUnshared bool
	// shareAfter delays the next attempt to share them.
	shareAfter time.Time
	// serving holds the certificates that HAProxy serves for each name. faults holds what is wrong, by subject.
	serving map[string][]candidate
	faults  map[string]string
}

// Open fills the served folder from what is on disk. It sends nothing to Nomad or the CA, and leaves the store as it is.
func Open(ctx context.Context, options Options) (*Manager, error) {
	authority := convention.Digest(options.ACME.Directory)
	m := &Manager{
		options: options, hasPublicCA: options.ACME.isPublicCA(), wake: make(chan struct{}, 1),
		local: &diskStore{folder: filepath.Join(options.StateDir, "acme", authority)},
		files: map[string]*watched{}, records: map[string]record{}, issued: map[string]*certificate{}, advice: map[string]advised{},
		ordering: map[string]lane{}, faults: map[string]string{},
	}
	m.shared = m.local
	if options.ACME.Nomad != nil {
		m.shared, m.hasUnshared = &nomadStore{namespace: options.ACME.Namespace, prefix: "haproxy-nomad/acme/" + authority + "/"}, true
		m.SetNomad(options.ACME.Nomad)
	}
	var err error
	if m.served, m.clientCAs, err = openServed(options.Served, options.HAProxy); err != nil {
		return nil, err
	}
	if _, err := options.ACME.Roots(); err != nil {
		return nil, err
	}
	if options.ACME.Email != "" {
		records, err := m.local.all(ctx)
		m.Report(storeFileFault, err)
		for key, r := range records {
			m.keep(key, r)
		}
		m.rescueServed(ctx)
		// The error is dropped: before the first run there is no account, and the thumbprint stays empty.
		m.thumbprint, _ = options.ACME.Client.Thumbprint(records[accountKey].PEM)
		m.Report(DNSFault, options.ACME.Client.CheckDNS(options.ACME))
	}
	err = m.refresh(ctx)
	if errors.Is(err, convention.ErrNeedsReload) {
		// Run reports it.
		err = nil
	}
	return m, err
}

// rescueServed takes the served copy of an ordered certificate back into issued if its record is damaged, so that it is still
// served.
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

// recheckStore reads the local store again while a file of it is damaged, so that the fault ends once the file is repaired.
func (m *Manager) recheckStore(ctx context.Context) {
	m.mu.Lock()
	damaged := m.faults[storeFileFault] != ""
	m.mu.Unlock()
	if damaged {
		_, err := m.local.all(ctx)
		m.Report(storeFileFault, err)
	}
}

// Thumbprint returns the thumbprint of the ACME account's key, or "" while there is no account.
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

// SetNomad replaces the client by which the store in Nomad is reached, as after a change of its token. It does nothing if the
// manager has no such store.
func (m *Manager) SetNomad(api *client.Client) {
	if store, isInNomad := m.shared.(*nomadStore); isInNomad {
		if old := store.api.Swap(api); old != nil {
			old.Close()
		}
	}
}

// Demand is what the routes need for TLS: the hosts that need a certificate, and the CAs for client certificates.
type Demand struct {
	Hosts     []Host
	ClientCAs ClientCAs
}

// Edge is what a Manager needs from the provider.
type Edge struct {
	Demand func(context.Context) (Demand, error)
	// AnswersChallenges reports whether HAProxy has the account's thumbprint.
	AnswersChallenges func(context.Context) bool
	// Announce is called when Thumbprint or CoveredHosts may have changed.
	Announce func()
}

// Run works until ctx ends.
func (m *Manager) Run(ctx context.Context, edge Edge) {
	m.mu.Lock()
	m.started = true
	m.mu.Unlock()
	var work sync.WaitGroup
	defer work.Wait()
	if shared, isShared := m.shared.(*nomadStore); isShared && m.options.ACME.Email != "" {
		work.Go(func() { shared.keepWatch(ctx) })
		work.Go(func() { shared.follow(ctx, m.keep, func(err error) { m.Report("Nomad's Variables", err) }) })
	}
	work.Go(func() { m.watchDemand(ctx, edge) })
	if m.options.ACME.Email != "" {
		work.Go(func() { m.keepOrdering(ctx, edge) })
	}
	for ctx.Err() == nil {
		m.Report("the served certificates", m.refresh(ctx))
		edge.Announce()
		m.recheckStore(ctx)
		select {
		case <-time.After(scanInterval):
		case <-m.wake:
		case <-ctx.Done():
		}
	}
}

func (m *Manager) watchDemand(ctx context.Context, edge Edge) {
	for ; ctx.Err() == nil; sleep(ctx, hostsInterval) {
		demand, err := edge.Demand(ctx)
		if err != nil {
			continue
		}
		m.mu.Lock()
		if !maps.Equal(m.clientCAs, demand.ClientCAs) {
			m.nudge()
		}
		m.hosts, m.clientCAs = demand.Hosts, demand.ClientCAs
		m.mu.Unlock()
	}
}

func (m *Manager) keepOrdering(ctx context.Context, edge Edge) {
	ca := m.awaitAccount(ctx)
	if ca == nil {
		return
	}
	defer ca.Close()
	edge.Announce()
	var work sync.WaitGroup
	defer work.Wait()
	work.Go(func() { m.followAdvice(ctx, ca) })
	work.Go(func() { m.watchReach(ctx, ca) })
	for ; ctx.Err() == nil; sleep(ctx, hostsInterval) {
		m.share(ctx)
		if edge.AnswersChallenges(ctx) {
			m.startOrders(ctx, ca, &work)
		}
	}
}

// awaitAccount retries until the account can be opened. It returns nil if ctx ends first.
func (m *Manager) awaitAccount(ctx context.Context) *account {
	for ; ctx.Err() == nil; sleep(ctx, time.Second) {
		ca, thumbprint, err := m.openAccount(ctx)
		if m.Report(accountFault, err); err == nil {
			m.mu.Lock()
			m.thumbprint = thumbprint
			m.mu.Unlock()
			return ca
		}
	}
	return nil
}

func (m *Manager) nudge() {
	select {
	case m.wake <- struct{}{}:
	default:
	}
}

// Report records a subject's fault for Status, and logs it if it is new. A nil err clears the fault.
func (m *Manager) Report(subject string, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil || errors.Is(err, context.Canceled) {
		delete(m.faults, subject)
	} else if m.faults[subject] != err.Error() {
		m.faults[subject] = err.Error()
		m.options.Log.Warnf("%s: %v", subject, err)
	}
}
