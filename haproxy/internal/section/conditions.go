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

// HAProxy can't jump over rules; it can only stop early. Routes without conditions must not pay for the conditions of others,
// so a frontend's rules have three parts:
//
// First come the rules of applyEntry for a request that has no conditions to try. Such a request stops there. Next come the
// tests of the conditions, which choose an entry. Last come the rules of applyEntry once more, for the chosen entry.

// applyWithConditions is applyEntry for a frontend whose routes have conditions. needsRoute is a further condition for the 404
// that the first part gives to a request without a route.
func (s *Section) applyWithConditions(f plan.Frontend, l edge.Listener, needsRoute string) {
	// A request with conditions to try must skip the first part. So "entry" is moved to "deferred": without the variable
	// "entry", the rules of applyEntry do nothing.
	s.Set("deferred", rules.Value("entry"), rules.Not(hasRoute)+" ||"+rules.Test(field(routemap.FieldFlags), "sub "+routemap.FlagChoices))
	isDeferred := rules.Has("deferred")
	s.Unset("entry", isDeferred)
	s.notFound(rules.Not(hasBackend) + rules.Not(isDeferred) + needsRoute)
	s.applyEntry(f, l)
	s.Request(rules.Not(isDeferred), models.HTTPRequestRule{Type: "allow"})

	s.choose(f.RoutesMap, l.Conditions)
	s.notFound(rules.Not(hasBackend))
	// Keep only the first copy of the rules for replies. They depend only on variables, which either copy
	// of the request rules sets.
	responses, afters := slices.Clone(s.Responses), slices.Clone(s.Afters)
	s.applyEntry(f, l)
	s.Responses, s.Afters = responses, afters
}

// choose adds the rules that try the request's choices in order. The entry of the first choice whose conditions hold
// replaces the request's entry.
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

// try adds the rules that test one set of conditions. If the variable "choices" has the set's id and all tests hold,
// they put "+" before that id.
func (s *Section) try(set condition.Set) {
	isAsked := rules.Is("choices", "sub "+set.ID())
	holds := isAsked
	for i, t := range set.Tests() {
		holds += s.test(t, isAsked, fmt.Sprint("matches", i))
	}
	s.Set("choices", fmt.Sprintf("%s,regsub(%s,+%[2]s)", rules.Value("choices"), set.ID()), holds)
}

// test returns the HAProxy condition for one test. It also adds rules that refuse a request if the test can't be evaluated for
// it, or if a server might read the request differently. Such a request must not fall through to the next route, since the
// route with conditions may be the one that requires a login.
//
// A pattern's own condition has too many words to share a line with five others. So its result goes into a variable, which
// the caller names.
func (s *Section) test(t condition.Test, isAsked, variable string) string {
	// The value is compared in hex, so that none of its characters can be read as config syntax.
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
		s.Unset(variable, isAsked)
		s.Mark(variable, isAsked+rules.Matches(rules.Value("host"), t.Pattern()))
		return rules.Has(variable)
	default:
		return s.testPath(t.Pattern(), isAsked, variable)
	}
}

func (s *Section) testPath(p *pattern.Pattern, isAsked, variable string) string {
	s.Unset(variable, isAsked)
	s.RefuseTooLong("path", p, isAsked)
	s.Mark(variable, isAsked+rules.Matches("path", p))
	matches := rules.Has(variable)
	for _, r := range readings() {
		isOdd, read := isAsked+rules.Has(r.name+"_path"), rules.Value(r.name+"_path")
		s.Deny(http.StatusBadRequest, isOdd+rules.Test("path", fmt.Sprint("len gt ", longestReading)))
		s.RefuseTooLong(read, p, isOdd)
		s.Unset("reading_matches", isOdd)
		s.Mark("reading_matches", isOdd+rules.Matches(read, p))
		s.Deny(http.StatusBadRequest, isOdd+matches+rules.Not(rules.Has("reading_matches"))+" ||"+isOdd+rules.Not(matches)+rules.Has("reading_matches"))
	}
	return matches
}
