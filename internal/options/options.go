// Package options is the one table of the tags that a service may set: how each
// is parsed, what it renders, and what the manual says about it.
package options

import (
	"net/netip"
	"slices"
	"time"

	"github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/condition"
)

// Limits on what one service may ask for.
const (
	MaxRoutes = 256
	// MaxListed bounds any other list, such as the networks of an allow-list.
	MaxListed = 2048
	MaxWeight = 256
	// DefaultWeight leaves room to scale weights both ways.
	DefaultWeight    = 128
	MinCheckInterval = 100 * time.Millisecond

	maxSlots     = 1000
	maxValueSize = 8192
	// maxTimeout is the most that HAProxy's 31 bits of milliseconds hold, in whole days.
	maxTimeout = 576 * time.Hour
)

// Scope is what a tag applies to.
type Scope string

// The scopes.
const (
	// Route tags say which requests reach the service.
	Route Scope = "route"
	// Backend tags apply to the whole backend. If its instances disagree, the tags of one instance decide.
	Backend Scope = "backend"
	// Instance tags apply to the instance that has them.
	Instance Scope = "instance"
)

// Reload says, in the manual's words, whether a change of a tag reloads HAProxy.
type Reload string

const (
	always Reload = "yes"
	never  Reload = "no"
)

// Option is one row of the table.
type Option struct {
	Key string
	// Alias is another key for it.
	Alias string
	Scope Scope
	// Repeatable means that the tag may be given several times, and its values add up. Any other tag may be repeated only with
	// the same value.
	Repeatable bool
	// FailsClosed marks an option that restricts access. A service with a mistake in such an option gets no route.
	FailsClosed bool

	// Values, Default and Reloads are the option's line in the manual.
	Values, Default string
	Reloads         Reload

	// An option has exactly one of these two parsers. set fills a field of Tags. carry is for a "carried" option, which has no
	// field: it returns the value in its canonical spelling, and that string is kept in plan.Settings.Options.
	set   func(tags *Tags, in input) error
	carry func(text string) (string, error)

	// backend and server, where set, add the option's lines to the models. For a
	// carried option, backend is called only if the option was given.
	backend func(model *models.Backend, from source)
	server  func(model *models.ServerParams, link plan.Link, check plan.Check)
}

// input is one untrusted value.
type input struct {
	text string
	// word is text in lower case.
	word string
	// caFile is the operator's CA for backends.
	caFile string
}

// source is what a backend's lines are rendered from.
type source struct {
	plan.Settings
	name string
	// carried is the value of the option being rendered, if it is a carried one.
	carried string
}

// Tags are one instance's settings, parsed. A zero value means that the tag was not given.
type Tags struct {
	Enable       *bool
	Domains      []string
	Paths        []string
	Strip        bool
	Pairs        []HostPath
	RedirectFrom []string
	SNI          []string
	When         condition.Set
	Access

	Mode          plan.Mode
	Balance       string
	Slots         int
	MaxConn       int
	ServerTimeout time.Duration
	TunnelTimeout time.Duration
	Cookie        string
	// Carried holds the backend options that have no field of their own.
	Carried Carried

	Weight *int
	Canary *int
	Link   plan.Link

	CheckOff      bool
	CheckPath     string
	CheckHost     string
	CheckInterval time.Duration
}

// Access is who may reach a service, and where.
type Access struct {
	Entrypoints, Policies []string
	Allow                 []netip.Prefix
}

// HostPath is one value of the tag "route": a host and a path.
type HostPath struct{ Host, Path string }

// NeedsHTTP reports whether some tag works only in HTTP mode.
func (t *Tags) NeedsHTTP() bool {
	steers := t.Carried.Has(Redirect) || t.Carried.Has(Hold) || t.Carried.Has(Maintenance)
	return steers || !t.When.IsZero() || len(t.Domains)+len(t.Paths)+len(t.Pairs) > 0 || t.Cookie != "" || t.Link.H2 || t.Balance == "uri"
}

// Table is every option, in the manual's order.
type Table []Option

// RenderBackend adds the lines that a backend's options ask for.
func (t Table) RenderBackend(model *models.Backend, settings plan.Settings) {
	carried := Carried(settings.Options)
	for _, option := range t {
		from := source{Settings: settings, name: model.Name}
		if option.carry != nil {
			from.carried = carried.Get(option.Key)
		}
		if option.backend != nil && (option.carry == nil || from.carried != "") {
			option.backend(model, from)
		}
	}
}

// RenderServer sets the server options that a slot's link and check ask for.
func (t Table) RenderServer(model *models.ServerParams, link plan.Link, check plan.Check) {
	for _, option := range t {
		if option.server != nil {
			option.server(model, link, check)
		}
	}
}

// Find returns the option with the given key, or nil. The key must be in its canonical spelling.
func (t Table) Find(key string) *Option {
	for i := range t {
		if t[i].Key == key {
			return &t[i]
		}
	}
	return nil
}

// Keys lists the keys of the options in the scopes.
func (t Table) Keys(scopes ...Scope) (keys []string) {
	for _, option := range t {
		if slices.Contains(scopes, option.Scope) {
			keys = append(keys, option.Key)
		}
	}
	return keys
}
