// Package section builds the sections that the provider owns, as client-native
// models. Every Target stores these models, and nothing else writes their text.
package section

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/go-openapi/strfmt"
	configparser "github.com/haproxytech/client-native/v5/config-parser"
	"github.com/haproxytech/client-native/v5/config-parser/types"
	"github.com/haproxytech/client-native/v5/configuration"
	"github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/internal/rules"
)

// Parser is a configuration as client-native holds it.
type Parser = configparser.Parser

// Kind is the keyword that opens a section.
type Kind = configparser.Section

// The kinds of section that we write.
const (
	Frontends = configparser.Frontends
	Backends  = configparser.Backends
	Userlists = configparser.UserList
	Peers     = configparser.Peers
)

// ID names a section.
type ID struct {
	Kind Kind
	Name string
}

func (id ID) String() string { return string(id.Kind) + " " + id.Name }

// IsProxy reports whether the section is a frontend or a backend.
func (id ID) IsProxy() bool { return id.Kind == Frontends || id.Kind == Backends }

// Compare puts userlists and peers first, then frontends, then backends, each by name.
func (id ID) Compare(other ID) int {
	return cmp.Or(cmp.Compare(other.Kind, id.Kind), cmp.Compare(id.Name, other.Name))
}

// Section is one section with its lists of lines. A frontend or a backend has the model of its kind.
type Section struct {
	ID
	Frontend *models.Frontend
	Backend  *models.Backend

	rules.Rules
	Binds       []*models.Bind
	Checks      []*models.HTTPCheck
	Switches    []*models.BackendSwitchingRule
	Servers     []*models.Server
	TCPRequests []*models.TCPRequestRule
	// ServerSwitches are use-server rules. Only the relay's backend has any.
	ServerSwitches []*models.ServerSwitchingRule
	Users          []*models.User
	Tables         []*models.Table
	// LocalPeer is HAProxy itself in a peers section.
	LocalPeer *models.PeerEntry

	// lists are the lists of policies that the section runs. needs is what their rules depend on.
	lists []plan.List
	needs policy.Needs
}

// From is the defaults section that the section names, or "".
func (s *Section) From() string {
	switch {
	case s.Frontend != nil:
		return s.Frontend.From
	case s.Backend != nil:
		return s.Backend.From
	}
	return ""
}

// HasErrorPages reports whether the section has http-error lines.
func (s *Section) HasErrorPages() bool { return len(s.needs.ErrorPages) > 0 }

// SetFrom names the defaults section that a frontend or backend inherits.
func (s *Section) SetFrom(defaults string) {
	if s.Frontend != nil {
		s.Frontend.From = defaults
	} else {
		s.Backend.From = defaults
	}
}

// numbered gives each rule its place in its list, which the models require.
func (s *Section) numbered() *Section {
	for i, rule := range s.Requests {
		rule.Index = new(int64(i))
	}
	for i, rule := range s.Responses {
		rule.Index = new(int64(i))
	}
	for i, rule := range s.Afters {
		rule.Index = new(int64(i))
	}
	for i, rule := range s.TCPRequests {
		rule.Index = new(int64(i))
	}
	for i, rule := range s.Checks {
		rule.Index = new(int64(i))
	}
	for i, rule := range s.Switches {
		rule.Index = new(int64(i))
	}
	for i, rule := range s.ServerSwitches {
		rule.Index = new(int64(i))
	}
	return s
}

// model is a client-native model.
type model interface{ Validate(strfmt.Registry) error }

// Put validates the models and adds the section to a parser that lacks it. It is
// what client-native's Create calls do, but sets each list in one step: those
// calls take time that grows with the size of the file.
func (s *Section) Put(parser Parser) error {
	err := parser.SectionsCreate(s.Kind, s.Name)
	if err == nil {
		err = errors.Join(
			s.putSettings(parser),
			s.putUsers(parser),
			s.putLocalPeer(parser),
			s.putFilters(parser),
			putList(parser, s.ID, "table", s.Tables, infallible(configuration.SerializeTable)),
			putList(parser, s.ID, "bind", s.Binds, infallible(configuration.SerializeBind)),
			putList(parser, s.ID, "http-request", s.Requests, configuration.SerializeHTTPRequestRule),
			putList(parser, s.ID, "http-response", s.Responses, configuration.SerializeHTTPResponseRule),
			putList(parser, s.ID, "http-after-response", s.Afters, configuration.SerializeHTTPAfterRule),
			putList(parser, s.ID, "http-error", s.needs.ErrorPages, configuration.SerializeHTTPErrorRule),
			putList(parser, s.ID, "tcp-request", s.TCPRequests, configuration.SerializeTCPRequestRule),
			putList(parser, s.ID, "http-check", s.Checks, configuration.SerializeHTTPCheck),
			putList(parser, s.ID, "use_backend", s.Switches, infallible(configuration.SerializeBackendSwitchingRule)),
			putList(parser, s.ID, "use-server", s.ServerSwitches, infallible(configuration.SerializeServerSwitchingRule)),
			putList(parser, s.ID, "server", s.Servers, infallible[models.Server, types.Server](configuration.SerializeServer)),
		)
	}
	if err != nil {
		return fmt.Errorf("%w: %s: %w", plan.ErrInvalid, s.ID, err)
	}
	return nil
}

// putSettings adds the lines of a frontend's or backend's own model.
func (s *Section) putSettings(parser Parser) error {
	var own model
	switch {
	case s.Frontend != nil:
		own = s.Frontend
	case s.Backend != nil:
		own = s.Backend
	default:
		return nil
	}
	if err := own.Validate(strfmt.Default); err != nil {
		return err
	}
	return configuration.CreateEditSection(own, s.Kind, s.Name, parser)
}

// putUsers adds the users without validating their models. The model would refuse a name with "@", which HAProxy accepts. The
// policy has checked the names already.
func (s *Section) putUsers(parser Parser) error {
	if len(s.Users) == 0 {
		return nil
	}
	lines := make([]types.User, len(s.Users))
	for i, user := range s.Users {
		lines[i] = configuration.SerializeUser(*user)
	}
	return parser.Set(s.Kind, s.Name, "user", lines)
}

// putLocalPeer adds the local peer without validating its model. The model would refuse the name "$HAPROXY_LOCALPEER".
func (s *Section) putLocalPeer(parser Parser) error {
	if s.LocalPeer == nil {
		return nil
	}
	return parser.Set(s.Kind, s.Name, "peer", []types.Peer{configuration.SerializePeerEntry(*s.LocalPeer)})
}

func putList[Model, Line any, Pointer interface {
	*Model
	model
}](parser Parser, id ID, keyword string, list []Pointer, serialize func(Model) (Line, error)) error {
	if len(list) == 0 {
		return nil
	}
	lines := make([]Line, len(list))
	for i, item := range list {
		err := item.Validate(strfmt.Default)
		if err == nil {
			lines[i], err = serialize(*item)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", keyword, err)
		}
	}
	return parser.Set(id.Kind, id.Name, keyword, lines)
}

func infallible[Model, Line any](serialize func(Model) Line) func(Model) (Line, error) {
	return func(item Model) (Line, error) { return serialize(item), nil }
}
