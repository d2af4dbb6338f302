package desired

import (
	"cmp"
	"net/netip"
	"slices"
	"sort"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/catalog"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
)

// Variant tells apart the backends of one service. The zero value is the main one.
type Variant struct {
	// Canary marks the backend for canaries that have a domain or conditions of their own.
	Canary bool
	// Name is empty for the main backend. Instances that ask for other routes get a further backend, which has a name.
	Name string
}

// VariantOf returns the variant of a stored backend.
func VariantOf(owner plan.Owner) Variant { return Variant{Canary: owner.Canary, Name: owner.Variant} }

// Wanted is what one backend should be. It is never modified once made.
type Wanted struct {
	Variant  Variant
	Settings plan.Settings
	// Link is the Link that spare slots get, unless a member needs another.
	Link plan.Link
	// Growth is the zero value while only the stored backend is known.
	Growth Growth
	Routes []route.Rule
	// Since is the Raft index that dates the backend's claim to its hosts. Where claims conflict, the lowest index wins.
	Since uint64
	// Revision is the Raft index of the newest job version among the members.
	Revision uint64
	// InheritedLink is what the operator's defaults add to each member's Link. Unprobed means that with those defaults only
	// HAProxy can check a member, so the daemon makes no probe.
	InheritedLink plan.Link
	Unprobed      bool
	// TakesPlainServers means that a server with nothing but an address and a weight may be added at run time.
	TakesPlainServers bool
	// CanaryPercent is the percentage of traffic that goes to the members marked Canary, all together.
	CanaryPercent int
	// Members are sorted by address, which is unique.
	Members []Member
	// origins are the origins of the members. An emptied backend keeps the origins of its last members.
	origins []origin
	// routesBeforeUnread is set while members are kept because Consul has not been read. It holds the routes from before that.
	routesBeforeUnread []route.Rule
}

// Member is an instance that belongs in a backend.
type Member struct {
	Address netip.AddrPort
	Judgement
	Link   plan.Link
	Weight int
	Canary bool
	// IsRemote means that Link.Backup is set only because the member is outside the preferred datacenter.
	IsRemote bool
	// Settings are the backend settings that the member's own tags and job ask for. The field is nil if the tags can't be
	// trusted or the job is not known.
	Settings *plan.Settings
	// Pending means that the member's own check is not known yet, so it can't be let in.
	Pending bool
	// Instance is nil for a member known only from a slot.
	Instance *catalog.Instance
}

// Stranded reports whether Nomad no longer lists the member. Such a member serves only while no other member can.
func (m *Member) Stranded() bool { return m.Instance != nil && m.Instance.Stranded }

// Member returns the member at an address, or nil.
func (w *Wanted) Member(address netip.AddrPort) *Member {
	// A search by index copies no member, which counts in a large service.
	i, found := sort.Find(len(w.Members), func(i int) int { return address.Compare(w.Members[i].Address) })
	if !found {
		return nil
	}
	return &w.Members[i]
}

// sortMembers sorts the members by address. Of several members with the same address, it keeps the first.
func (w *Wanted) sortMembers() {
	// A Member is large, so the indexes are sorted, and each member is copied only once.
	order := make([]int, len(w.Members))
	for i := range order {
		order[i] = i
	}
	compare := func(a, b int) int { return w.Members[a].Address.Compare(w.Members[b].Address) }
	slices.SortFunc(order, func(a, b int) int { return cmp.Or(compare(a, b), a-b) })
	order = slices.CompactFunc(order, func(a, b int) bool { return compare(a, b) == 0 })
	sorted := slices.Grow([]Member(nil), len(order))
	for _, i := range order {
		sorted = append(sorted, w.Members[i])
	}
	w.Members = sorted
}

// Emptied returns a copy of the backend without members, or nil if w is nil.
func (w *Wanted) Emptied() *Wanted {
	if w == nil {
		return nil
	}
	empty := *w
	empty.Members = nil
	return &empty
}

// Inherit returns a Wanted that keeps a stored backend as it is. It is used until the backend's service has been read.
func Inherit(backend *plan.Backend, routes []route.Rule) *Wanted {
	w := &Wanted{Variant: VariantOf(backend.Owner), Settings: backend.Settings, Link: backend.Slots[0].Link, Routes: routes}
	for _, slot := range backend.Slots {
		if slot.State != plan.Free {
			w.Members = append(w.Members, Member{
				Address: slot.Address, Judgement: Judgement{CheckPort: slot.CheckPort, Check: backend.Settings.Check}, Link: slot.Link, Weight: slot.Weight,
			})
		}
	}
	w.sortMembers()
	return w
}

// Pending reports whether some member's job has yet to be read.
func (w *Wanted) Pending() bool {
	return slices.ContainsFunc(w.Members, func(m Member) bool { return m.Pending })
}
