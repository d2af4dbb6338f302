package policy

import (
	"net/http"
	"strconv"
	"strings"

	native "github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/rules"
)

// Section is the frontend or backend that runs some lists.
type Section struct {
	Name string
	// Tenant is a backend's namespace, or a frontend's entrypoint. Sections with
	// the same Tenant share one limit on the time spent hashing wrong passwords.
	Tenant    string
	IsBackend bool
	// Variable names the HAProxy variable that selects the list for a request. Its value comes from
	// the route's entry, and is VersionPrefix followed by the list's version. For the list ByName,
	// the value is the names of policies instead, as in ",a,b,".
	Variable, VersionPrefix string
}

// Needs is what the rendered rules depend on: other sections, the Lua script and settings.
type Needs struct {
	Userlists []Userlist
	Tables    []Table
	// AuthServers each need a backend.
	AuthServers []AuthServer
	// AuthBackends are the backends that the forward-auth script asks. The script must be loaded if there are any.
	AuthBackends []string
	// BodyCounter means that the section must run the script's filter, which counts bodies.
	BodyCounter bool
	// Waiting means that the section uses the script to hold requests until a server is up.
	Waiting bool
	// ErrorPages are settings of the section itself.
	ErrorPages []*native.HTTPErrorRule
	// Privacy means that the rules may hold a secret, so that other users must not read their file.
	Privacy bool
	// Compression is a setting of the section itself, or nil.
	Compression *native.Compression
}

// Builder is what a Kind renders into.
type Builder struct {
	*rules.Rules
	Needs   *Needs
	Section Section
	// Policy is the policy whose kind is being rendered. When is the condition that selects its requests.
	Policy Policy
	When   string
	// Retired means that a newer list is about to replace this one. The newer list
	// decides the settings that both share, such as compression or a table's period.
	Retired bool

	// step numbers the kinds of a list as they are rendered. Own puts it in the names of variables.
	step         int
	isMiddleware bool
	endOfStage   []func()
}

// Own returns a variable name that is unique to the kind being rendered, so that two policies of a
// route can't share a variable.
func (b *Builder) Own(name string) string { return name + "_" + strconv.Itoa(b.step) + b.sectionMark() }

// sectionMark keeps apart the variables of a frontend's list and of a backend's, since one request can meet both.
func (b *Builder) sectionMark() string {
	if b.Section.IsBackend {
		return "b"
	}
	return "f"
}

// AtEndOfStage calls add after the current kind has been rendered for all policies that run together.
func (b *Builder) AtEndOfStage(add func()) { b.endOfStage = append(b.endOfStage, add) }

// OnReply gives the condition for rules that change a reply. A policy changes every reply of its
// route. A middleware changes a reply only if no earlier rule has ended the request.
func (b *Builder) OnReply() string {
	if !b.isMiddleware {
		return b.When
	}
	b.Mark(b.Own("reached"), b.When)
	return b.When + rules.Has(b.Own("reached"))
}

// RefuseOtherLists ends each request whose entry names a list that the section lacks.
// That happens only if the routes map has changed before the section was reloaded.
func RefuseOtherLists(r *rules.Rules, section Section, lists []plan.List) {
	var known []string
	for _, stored := range lists {
		if stored.Version != ByName {
			known = append(known, section.VersionPrefix+stored.Version)
			continue
		}
		names := []string{"-"}
		for _, p := range Loaded(lists, ByName).All() {
			names = append(names, p.Name)
		}
		known = append(known, "(,("+strings.Join(names, "|")+"))*,")
	}
	when := rules.Has(section.Variable)
	if len(known) > 0 {
		when += rules.Not(rules.Is(section.Variable, "reg ^("+strings.Join(known, "|")+")$"))
	}
	r.Deny(http.StatusServiceUnavailable, when)
}

// Render adds the rules of a section's lists. Each rule applies only to the requests whose entry names its list.
func Render(r *rules.Rules, section Section, lists []plan.List) (needs Needs) {
	for _, stored := range lists {
		b := &Builder{Rules: r, Needs: &needs, Section: section, Retired: stored.Retired}
		l, err := ParseList(stored.Definition)
		if err != nil {
			// Only a program that builds a plan by hand gets here.
			r.Deny(http.StatusServiceUnavailable, rules.Has(section.Variable))
			continue
		}
		b.renderList(l)
	}
	return needs
}

func (b *Builder) renderList(l *List) {
	b.renderTogether(l, l.Policies)
	b.isMiddleware = true
	for _, middleware := range l.Middlewares {
		// A reply passes the middlewares backwards, and the policies last.
		outer := b.Afters
		b.Afters = nil
		b.renderTogether(l, []Policy{middleware})
		b.Afters = append(b.Afters, outer...)
	}
}

// renderTogether renders stage by stage: the Allow of every policy, then the RateLimit of every policy, and so on.
func (b *Builder) renderTogether(l *List, policies []Policy) {
	for _, s := range stages() {
		for _, p := range policies {
			kind, has := p.kindAt(s)
			if !has {
				continue
			}
			b.step++
			b.Policy, b.When = p, b.selects(l, p)
			kind.Render(b)
			b.Needs.Privacy = b.Needs.Privacy || !kind.Traits().Public
		}
		for _, add := range b.endOfStage {
			add()
		}
		b.endOfStage = nil
	}
}

// selects returns the condition that holds for the requests to which policy p of list l applies.
func (b *Builder) selects(l *List, p Policy) string {
	if l.Version() == ByName {
		return rules.Is(b.Section.Variable, "sub ,"+p.Name+",")
	}
	return rules.Is(b.Section.Variable, "str "+b.Section.VersionPrefix+l.Version())
}
