package explain

import (
	"slices"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/route"
	"github.com/haproxynomad/haproxy-nomad/models"
)

func TestAHostThatPassesThroughIsFollowedToItsEntrypoint(t *testing.T) {
	facts := Facts{
		Entrypoints: []models.Entrypoint{
			{Name: "web", Bind: []string{":80"}, RedirectTo: "secure"},
			{Name: "secure", Bind: []string{":443"}, TLS: true},
			{Name: "streams", Bind: []string{":443"}, TCP: true},
		},
		Routes: route.NewTable([]route.Entry{{Key: route.Key{Entrypoint: "streams", Host: "vault.test"}, Action: route.Action{TCP: true}, Backend: "vault"}}),
	}
	for _, url := range []string{"https://vault.test/", "http://vault.test/"} {
		all, err := facts.Explain(url)
		leadsToVault := func(step models.ExplanationStep) bool { return strings.HasSuffix(step.Detail, "to vault") }
		if err != nil || len(all) != 1 || !slices.ContainsFunc(all[0].Steps, leadsToVault) {
			t.Errorf("%s: got %+v (%v)", url, all, err)
		}
	}
}

func TestTheReplyIsNotKnownWhileHAProxyCannotBeReached(t *testing.T) {
	facts := Facts{Entrypoints: []models.Entrypoint{{Name: "web", Bind: []string{":80"}}}, Statuses: []models.NomadStatus{{Stale: "HAProxy can't be reached"}}}
	if all, err := facts.Explain("http://shop.test/"); err != nil || all[0].Verdict != "Not known" {
		t.Errorf("got %+v (%v)", all, err)
	}
}
