package section

import (
	"encoding/hex"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/routemap"
	"github.com/haproxynomad/haproxy-nomad/internal/condition"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/pattern"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
	"github.com/haproxynomad/haproxy-nomad/internal/rules"
)

// HAProxy can't jump over rules, only stop early. So that other routes don't pay for conditions, a frontend first has the rules for
// a request without any, and stops there. The conditions follow, and then the same rules once more, for the entry that they have chosen.

// applyWithConditions takes the place of applyEntry. needsRoute is the condition under which a request without one gets 404.
func (s *Section) applyWithConditions(f plan.Frontend, l edge.Listener, needsRoute string) {
	// Without the variable "entry", the rules of applyEntry do nothing.
	s.Set("deferred", rules.Value("entry"), rules.Not(hasRoute)+" ||"+rules.Test(field(routemap.FieldFlags), "sub "+routemap.FlagChoices))
	isDeferred := rules.Has("deferred")
	s.Unset("entry", isDeferred)
	s.notFound(rules.Not(hasBackend) + rules.Not(isDeferred) + needsRoute)
	s.applyEntry(f, l)
	s.Request(rules.Not(isDeferred), models.HTTPRequestRule{Type: "allow"})

	s.choose(f.RoutesMap, l.Conditions)
	s.notFound(rules.Not(hasBackend))
	// The rules for replies go by the variables that either copy has set.
	responses, afters := slices.Clone(s.Responses), slices.Clone(s.Afters)
	s.applyEntry(f, l)
	s.Responses, s.Afters = responses, afters
}

// choose replaces the request's entry by that of the first of its choices whose conditions hold.
func (s *Section) choose(routesMap string, sets []condition.Set) {
	s.Set("entry", rules.Value("deferred")+",concat("+route.ChoicesSuffix+")", "")
	s.lookUpChoices(routesMap, "choices", "path", "")
	for _, r := range readings() {
		path, choices := r.name+"_path", r.name+"_choices"
		s.readAs(r)
		s.lookUpChoices(routesMap, choices, path, rules.Has(path))
		s.Deny(http.StatusBadRequest, rules.Has(path)+rules.Not(rules.Equals(rules.Value(choices), "choices")))
	}
	var ids []string
	for _, set := range sets {
		ids = append(ids, set.ID())
	}
	// This happens only if the routes map has changed before the section was reloaded.
	s.Deny(http.StatusServiceUnavailable, rules.Not(rules.Is("choices", "reg ^(-|(("+strings.Join(ids, "|")+")[.])+)$")))
	for _, set := range sets {
		s.try(set)
	}
	isChosen := rules.Is("choices", "sub +")
	s.Set("chosen", rules.Value("choices")+",field(2,+),field(1,"+route.ChoiceEnd+")", isChosen)
	s.Set("entry", rules.Value("deferred"), "")
	s.Set("entry", rules.Value("deferred")+",concat("+route.ConditionInfix+","+rules.Variable("chosen")+")", isChosen)
	s.Unset("route", isChosen)
	s.lookUp(routesMap, "route", "path", isChosen)
}

func (s *Section) lookUpChoices(routesMap, result, pathVariable, when string) {
	s.lookUp(routesMap, result, pathVariable, when)
	s.Set(result, "str("+routemap.None+")", when+rules.Not(rules.Has(result)))
	s.Set(result, rules.Value(result)+",field(1,:)", when)
}

// try puts "+" before a set's id among the choices, if it is there and all its tests hold.
func (s *Section) try(set condition.Set) {
	isAsked := rules.Is("choices", "sub "+set.ID())
	holds := isAsked
	for _, t := range set.Tests() {
		holds += s.test(t, isAsked)
	}
	s.Set("choices", fmt.Sprintf("%s,regsub(%s,+%[2]s)", rules.Value("choices"), set.ID()), holds)
}

// test gives the condition for a test. It adds the rules that refuse a request of which it can't be told, or which a server may
// read otherwise: a route with conditions may be the one that has the login.
func (s *Section) test(t condition.Test, isAsked string) string {
	// A value in hex can't be taken for a part of the line.
	isValue := ",hex -m str " + strings.ToUpper(hex.EncodeToString([]byte(t.Value))) + " }"
	switch t.Kind {
	case condition.Header:
		return " { req.fhdr(" + t.Name + ")" + isValue
	case condition.Cookie:
		return " { req.cook(" + t.Name + ")" + isValue
	case condition.Query:
		const decoded = "query,url_dec(1)"
		s.Deny(http.StatusBadRequest, isAsked+rules.Test("query", "found")+rules.Not(rules.Test(decoded, "found")))
		value := "=" + pattern.Escape(t.Value)
		if t.Value == "" {
			value = "=?"
		}
		return rules.Test(decoded, `reg '(^|[&;])`+pattern.Escape(t.Name)+value+`([&;]|\z)'`)
	case condition.Method:
		return rules.Test("method", "reg -i ^("+strings.Join(t.Methods, "|")+")$")
	case condition.Client:
		return rules.SourceIn([]netip.Prefix{netip.MustParsePrefix(t.Value)})[0]
	case condition.Host:
		s.RefuseTooLong(rules.Value("host"), t.Pattern(), isAsked)
		return rules.Matches(rules.Value("host"), t.Pattern())
	default:
		return s.testPath(t.Pattern(), isAsked)
	}
}

func (s *Section) testPath(p *pattern.Pattern, isAsked string) string {
	s.Unset("path_matches", isAsked)
	s.RefuseTooLong("path", p, isAsked)
	s.Mark("path_matches", isAsked+rules.Matches("path", p))
	matches := rules.Has("path_matches")
	for _, r := range readings() {
		isOdd, read := isAsked+rules.Has(r.name+"_path"), rules.Value(r.name+"_path")
		s.Deny(http.StatusBadRequest, isOdd+rules.Test("path", fmt.Sprint("len gt ", longestReading)))
		s.RefuseTooLong(read, p, isOdd)
		s.Unset("reading_matches", isOdd)
		s.Mark("reading_matches", isOdd+rules.Matches(read, p))
		s.Deny(http.StatusBadRequest, isOdd+matches+rules.Not(rules.Has("reading_matches"))+" ||"+isOdd+rules.Not(matches)+rules.Has("reading_matches"))
	}
	// A set may have several patterns.
	return rules.Matches("path", p)
}
