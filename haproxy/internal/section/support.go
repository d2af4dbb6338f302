package section

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"

	"github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/record"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
)

// Some policies need sections beside their rules. Those support sections have
// no record: they follow from the sections that use them, and are known by their names.

// rateTableSize is how many pairs of client and backend one rate limit counts at once.
const rateTableSize = "200k"

var supportName = regexp.MustCompile(`^((` + policy.UserlistPrefix + `|` + definitionPrefix + `|` + regexp.QuoteMeta(policy.AuthServerPrefix) + `)[0-9a-f]{20}|` + policy.PeersName + `|` + directPrefix + convention.BackendPrefix + `.+)$`)

// IsSupport reports whether a stored section is one of our support sections.
func IsSupport(stored haproxycfg.Section) bool {
	return stored.Kind != string(Frontends) && supportName.MatchString(stored.Name)
}

// support gathers what the lists of many sections need.
type support struct {
	lists       map[plan.List]bool
	userlists   map[string]policy.Userlist
	tables      map[string]policy.Table
	authServers map[policy.AuthServer]bool
	// authBackends are the backends that the forward-auth script asks.
	authBackends map[string]bool
	// direct names the auth backends that the script asks without the relay.
	direct        []string
	holdsSecrets  bool
	countsBodies  bool
	holdsRequests bool
}

func newSupport() *support {
	return &support{
		lists: map[plan.List]bool{}, userlists: map[string]policy.Userlist{}, tables: map[string]policy.Table{},
		authServers: map[policy.AuthServer]bool{}, authBackends: map[string]bool{},
	}
}

func (s *support) add(lists []plan.List, needs policy.Needs) {
	s.holdsSecrets = s.holdsSecrets || needs.Privacy
	s.countsBodies = s.countsBodies || needs.BodyCounter
	s.holdsRequests = s.holdsRequests || needs.Waiting
	for _, list := range lists {
		list.Retired = false
		s.lists[list] = true
	}
	for _, users := range needs.Userlists {
		s.userlists[users.Name] = users
	}
	for _, table := range needs.Tables {
		// Two versions of a rate limit share their table, whose period is that of the newer one.
		if known, has := s.tables[table.Name]; !has || known.Retired && !table.Retired {
			s.tables[table.Name] = table
		}
	}
	for _, server := range needs.AuthServers {
		s.authServers[server] = true
	}
	for _, backend := range needs.AuthBackends {
		s.authBackends[backend] = true
	}
}

// sections builds the support sections, sorted. They take their defaults and their socket from the relay's frontend.
func (s *support) sections(relay plan.Frontend) (all []*Section) {
	for list := range s.lists {
		all = append(all, definitionOf(list))
	}
	for _, users := range s.userlists {
		all = append(all, userlist(users))
	}
	for server := range s.authServers {
		all = append(all, authBackend(server, relay.Defaults))
	}
	for _, name := range s.direct {
		all = append(all, directMarker(name, relay.Defaults))
	}
	if len(s.tables) > 0 {
		all = append(all, peers(s.tables, relay.Bind+"-peers"))
	}
	slices.SortFunc(all, func(a, b *Section) int { return a.Compare(b.ID) })
	return all
}

func userlist(users policy.Userlist) *Section {
	s := &Section{ID: ID{Userlists, users.Name}}
	for _, user := range users.Users {
		s.Users = append(s.Users, &models.User{Username: user.Name, Password: user.Hash, SecurePassword: new(true)})
	}
	return s
}

// peers builds the section that holds the rate tables. Its only peer is HAProxy itself, which is how an old worker hands its
// counts to the new worker.
func peers(tables map[string]policy.Table, socket string) *Section {
	s := &Section{
		ID: ID{Peers, policy.PeersName},
		// A peer line must have a port. To HAProxy, it is just the end of the socket's name.
		LocalPeer: &models.PeerEntry{Name: `"$HAPROXY_LOCALPEER"`, Address: &socket, Port: new(int64(1))},
	}
	for _, name := range slices.Sorted(maps.Keys(tables)) {
		period := tables[name].Period.Milliseconds()
		s.Tables = append(s.Tables, &models.Table{
			Name: name, Type: "string", TypeLen: new(int64(40)), Size: rateTableSize,
			Expire: new(strconv.FormatInt(2*period, 10)), Store: fmt.Sprintf("http_req_rate(%d)", period),
		})
	}
	return s
}

func authBackend(server policy.AuthServer, defaults string) *Section {
	const off = "disabled"
	// Whatever the operator's default-server lines say is meant for instances.
	// A name that does not resolve must not keep HAProxy from starting.
	link := models.ServerParams{Check: off, Ssl: off, SendProxy: off, SendProxyV2: off, Maintenance: off, InitAddr: new("libc,none")}
	if server.TLSName != "" {
		link.Ssl, link.Verify, link.SslCafile, link.Sni = options.Enabled, "required", cmp.Or(server.CAFile, "@system-ca"), "str("+server.TLSName+")"
	}
	return &Section{
		ID:      ID{Backends, server.Backend},
		Backend: &models.Backend{Name: server.Backend, From: defaults, Description: record.Placeholder, Mode: string(plan.ModeHTTP)},
		Servers: []*models.Server{{Name: "auth", Address: server.Address, ServerParams: link}},
	}
}

// HoldsSecrets reports whether the config that was last printed may hold a password's hash, a key or the like.
func (p *Printer) HoldsSecrets() bool { return p.support.holdsSecrets }
