package policy

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/rules"
	"github.com/haproxynomad/haproxy-nomad/models"
)

const cheapHash = "$6$salt$0123456789"

func everyConfigKey() models.Policy {
	return models.Policy{
		Allow: []string{"192.0.2.1"}, BasicAuth: &models.BasicAuth{Users: []string{"ann:" + cheapHash}},
		ForwardAuth: &models.ForwardAuth{URL: "http://192.0.2.2/"}, RateLimit: &models.RateLimit{Requests: 1, Per: time.Second},
		MaxBody: 1, RequestHeaders: map[string]string{"X-A": "secret"}, ResponseHeaders: map[string]string{"X-B": "b"},
		CORS: &models.CORS{Origins: []string{"*"}}, Compress: true, HAProxy: []string{"http-request deny"},
		ClientCertificate: &models.ClientCertificate{}, ErrorPages: map[int][]byte{503: []byte("sorry")},
		RedirectRegex: &models.Rewrite{Regex: "/old$", Replacement: "/new"}, ReplacePath: &models.Rewrite{Regex: "^/a", Replacement: "/b"},
	}
}

func TestEachConfigKeyIsAKind(t *testing.T) {
	config := reflect.ValueOf(everyConfigKey())
	for field, value := range config.Fields() {
		if value.IsZero() {
			t.Errorf("add %s to everyConfigKey", field.Name)
		}
	}
	p, err := FromConfig("all", everyConfigKey())
	if err != nil || len(p.Kinds) != config.NumField() {
		t.Errorf("%d keys give %d kinds, and the error %v", config.NumField(), len(p.Kinds), err)
	}
}

func TestEachReleasedKindIsStillKnown(t *testing.T) {
	for _, key := range ReleasedKeys() {
		if !slices.ContainsFunc(stages(), func(s stage) bool { return s.key == key }) {
			t.Errorf("a stored list with %s could not be read", key)
		}
	}
}

func TestAListIsStoredWhole(t *testing.T) {
	p, _ := FromConfig("all", everyConfigKey())
	middleware := Policy{Name: "own", Kinds: Kinds{HSTS("max-age=1"), StripPrefix{"/a"}, AddPrefix("/b"), Redirect{Scheme: "https"}, Block{}}}
	list := NewList([]Policy{p}, []Policy{middleware})
	again, err := ParseList(list.Stored().Definition)
	if err != nil || !reflect.DeepEqual(again, list) {
		t.Errorf("%+v reads back as %+v (%v)", list, again, err)
	}
}

func TestAListOfALaterReleaseIsRefused(t *testing.T) {
	for _, definition := range []string{`{"format":2}`, `{"format":1,"policies":[{"name":"a","kinds":{"novel":true}}]}`} {
		if _, err := ParseList(definition); !errors.Is(err, ErrUnknown) {
			t.Errorf("%s: %v", definition, err)
		}
	}
}

func TestAListThatCannotBeReadRefusesItsRequests(t *testing.T) {
	var r rules.Rules
	injected := `{"format":1,"policies":[{"name":"a","kinds":{"request_headers":{"X-A":"a\nhttp-request allow"}}}]}`
	Render(&r, Section{Variable: "chain"}, []plan.List{{Version: "v", Definition: injected}})
	if len(r.Requests) != 1 || r.Requests[0].Type != "deny" {
		t.Errorf("the rules are %+v", r.Requests)
	}
}

func TestOnlyAKindThatSaysSoIsPublic(t *testing.T) {
	p, _ := FromConfig("all", everyConfigKey())
	for _, kind := range p.Kinds {
		stored := NewList([]Policy{{Name: "one", Kinds: Kinds{kind}}}, nil).Stored()
		needs := Render(&rules.Rules{}, Section{Variable: "chain"}, []plan.List{stored})
		if want := slices.Contains([]string{"basic_auth", "forward_auth", "request_headers", "haproxy"}, kind.Traits().Key); needs.Privacy != want {
			t.Errorf("%s needs privacy: %t", kind.Traits().Key, needs.Privacy)
		}
	}
}

func TestLoginsThatWouldStallARequestAreRefused(t *testing.T) {
	logins := func(hashes ...string) (all []Policy) {
		for _, hash := range hashes {
			all = append(all, Policy{Kinds: Kinds{BasicAuth{BasicAuth: models.BasicAuth{Users: []string{"ann:" + hash}}}}})
		}
		return all
	}
	bcrypt := func(cost, salt string) string { return "$2y$" + cost + "$" + strings.Repeat(salt, 53) }
	sha := func(salt string) string { return "$6$rounds=128000$" + salt + "$0123456789" }
	for name, c := range map[string]struct {
		logins []Policy
		fits   bool
	}{
		"one of cost 13":             {logins(bcrypt("13", "a")), true},
		"the same one twice":         {logins(bcrypt("13", "a"), bcrypt("13", "a")), true},
		"two of cost 13":             {logins(bcrypt("13", "a"), bcrypt("13", "b")), false},
		"two that grow with length":  {logins(sha("a"), sha("b")), false},
		"one that grows with length": {logins(sha("a")), true},
	} {
		if err := CheckTogether(c.logins); (err == nil) != c.fits {
			t.Errorf("%s: %v", name, err)
		}
	}
}
