package api_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/models"
)

func TestLifeOfASource(t *testing.T) {
	for version, wrapped := range map[string]string{"v2": `{"data":%s}`, "v3": `%s`} {
		t.Run(version, func(t *testing.T) {
			provider := providerOf()
			c, sources := serveProvider(t, provider), "/"+version+"/service_discovery/nomad"
			equal(t, "empty list", c.expect(200, "GET", sources, "").body, fmt.Sprintf(wrapped, "[]"))

			created := c.expect(201, "POST", sources, with(`"id":"`+otherID+`","secret_id":"`+token+`","colour":"red","allowlist":null`))
			source := decode[models.Nomad](t, created)
			if source.ID == "" || source.ID == otherID || strings.Contains(created.body, "colour") {
				t.Errorf("created %s", created.body)
			}
			one := sources + "/" + source.ID
			equal(t, "source", c.expect(200, "GET", one, "").body, fmt.Sprintf(wrapped, created.body))
			equal(t, "list", c.expect(200, "GET", sources+"/", "").body, fmt.Sprintf(wrapped, "["+created.body+"]"))
			equal(t, "stored token", provider.Sources()[0].SecretID, token)

			for _, id := range []string{otherID, "not a UUID", ""} {
				replaced := decode[models.Nomad](t, c.expect(200, "PUT", one+"/", with(`"name":"new","id":"`+id+`","secret_id":"`+token+`"`)))
				equal(t, "id", replaced.ID, source.ID)
				equal(t, "name", replaced.Name, "new")
			}

			c.expect(204, "DELETE", one, "")
			c.expect(404, "GET", one, "")
			c.expect(404, "GET", one+"/status", "")
			c.expect(404, "PUT", one, minimal)
			c.expect(404, "DELETE", one, "")
			equal(t, "changes logged", len(c.log.AllEntries()), 5)
		})
	}
}

func TestSchemaErrors(t *testing.T) {
	c := serveProvider(t, providerOf(shopStatus()))
	for _, fault := range []struct {
		body, field string
		v2Code      int
	}{
		{`null`, "address", 602},
		{`{"address":"127.0.0.1"}`, "enabled", 602},
		{with(`"secret_id":"` + strings.Repeat(token, 300) + `"`), "secret_id", 603},
		{with(`"denylist":[""]`), "denylist.0", 604},
		{with(`"address":"a b"`), "address", 605},
		{with(`"secret_id":"` + token + `\n"`), "secret_id", 605},
		{with(`"server_slots_growth_type":"cubic"`), "server_slots_growth_type", 606},
		{with(`"port":65536`), "port", 608},
		{with(`"retry_timeout":0`), "retry_timeout", 609},
		{with(`"datacenters":[` + strings.Repeat(`"a",`, 1024) + `"a"]`), "datacenters", 611},
	} {
		for sources, code := range map[string]int{v2Sources: fault.v2Code, v3Sources: 422} {
			for method, path := range map[string]string{"POST": sources, "PUT": sources + "/" + shopID} {
				got := decode[failure](t, c.expect(422, method, path, fault.body))
				equal(t, got.Message, got.Code, code)
				contains(t, got.Message, fault.field+" in body")
			}
		}
	}
}

func TestUnreadableBodies(t *testing.T) {
	provider := providerOf()
	c := serveProvider(t, provider)
	for body, message := range map[string]string{
		``:                            "not valid JSON",
		`{"secret_id":` + token + `}`: "not valid JSON",
		minimal + minimal:             "not valid JSON",
		`[]`:                          "JSON object",
		with(`"port":"4646"`):         "port in body has the wrong type: expected an integer",
		with(`"enabled":1`):           "expected a boolean",
		with(`"allowlist":"a"`):       "expected an array",
		with(`"name":1`):              "expected a string",
	} {
		contains(t, c.expect(400, "POST", v2Sources, body).body, message)
	}
	for _, contentType := range []string{"", "text/plain", "application/x-www-form-urlencoded", "text/plain; application/json"} {
		c.expect(415, "POST", v3Sources, minimal, header("Content-Type", contentType))
	}
	largest := minimal + strings.Repeat(" ", 1<<20-len(minimal))
	contains(t, c.expect(413, "POST", v3Sources, largest+" ").body, "1048576")
	equal(t, "sources", len(provider.Sources()), 0)
	c.expect(201, "POST", v3Sources, largest, header("Content-Type", "Application/JSON; charset=utf-8"))
}

func TestProviderErrors(t *testing.T) {
	const newToken = "3f4e1c52-0000-4000-8000-5ec2e7000002"
	for status, cause := range map[int]error{409: models.ErrConflict, 422: models.ErrInvalid, 500: errors.New("disk full")} {
		provider := providerOf(shopStatus())
		provider.err = fmt.Errorf("%w: stored %s, given %s", cause, token, newToken)
		c := serveProvider(t, provider)
		want := failure{status, cause.Error() + ": stored [redacted], given [redacted]"}
		body := with(`"secret_id":"` + newToken + `"`)
		equal(t, "POST", decode[failure](t, c.expect(status, "POST", v2Sources, body)), want)
		equal(t, "PUT", decode[failure](t, c.expect(status, "PUT", v3Sources+"/"+shopID, body)), want)
		equal(t, "logged", c.log.LastEntry() != nil, status == 500)
	}
}

func TestStatus(t *testing.T) {
	status := shopStatus()
	status.LastError, status.Problems[0].Message = "Nomad refused "+token, "Nomad refused "+token
	c := serveProvider(t, providerOf(status))

	bare := c.expect(200, "GET", v3Sources+"/"+shopID+"/status", "")
	equal(t, "v2", c.expect(200, "GET", v2Sources+"/"+shopID+"/status", "").body, `{"data":`+bare.body+`}`)
	got := decode[models.NomadStatus](t, bare)
	equal(t, "last error", got.LastError, "Nomad refused [redacted]")
	equal(t, "server", got.Services[1].Servers[0], status.Services[1].Servers[0])
	equal(t, "the provider's own copy", status.Problems[0].Message, "Nomad refused "+token)
}
