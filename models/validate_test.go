package models

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	openapi "github.com/go-openapi/errors"
	"github.com/go-openapi/strfmt"
)

func TestValidate(t *testing.T) {
	long := func(n int) string { return `"` + strings.Repeat("a", n) + `"` }
	tests := map[string]struct {
		fields string
		field  string
		code   int32
	}{
		"least":                {fields: `"id":""`},
		"lower limits":         {fields: `"port":1,"retry_timeout":1,"server_slots_base":1,"server_slots_growth_increment":1`},
		"upper limits":         {fields: `"port":65535,"retry_timeout":3600,"server_slots_base":10000,"name":` + long(64)},
		"lists":                {fields: `"allowlist":["*/web-[0-9]"],"allowed_networks":["fd00::/8"],"datacenters":["dc 1"]`},
		"no address":           {`"address":""`, "address", 602},
		"no enabled":           {`"enabled":null`, "enabled", 602},
		"space in address":     {`"address":"a b"`, "address", 605},
		"password in address":  {`"address":"http://u:hunter2@nomad"`, "address", 605},
		"port zero":            {`"port":0`, "port", 609},
		"port too high":        {`"port":65536`, "port", 608},
		"two ports":            {`"address":"nomad:80","port":4646`, "port", 605},
		"id":                   {`"id":"z40eb63b-2fb2-4996-b870-20f50ca173de"`, "id", 601},
		"id without hyphens":   {`"id":"b40eb63b2fb24996b87020f50ca173de"`, "id", 601},
		"newline in name":      {`"name":"a\n"`, "name", 605},
		"long name":            {`"name":` + long(65), "name", 603},
		"long description":     {`"description":` + long(1025), "description", 603},
		"namespace glob":       {`"namespace":"a*"`, "namespace", 605},
		"space in region":      {`"region":"a b"`, "region", 605},
		"empty datacenter":     {`"datacenters":["a",""]`, "datacenters.1", 604},
		"many datacenters":     {`"datacenters":["a"` + strings.Repeat(`,"a"`, 1024) + `]`, "datacenters", 611},
		"newline in token":     {`"secret_id":"hunter2\n"`, "secret_id", 605},
		"long token":           {`"secret_id":"` + strings.Repeat("hunter2", 2000) + `"`, "secret_id", 603},
		"token and token file": {`"secret_id":"hunter2","secret_id_file":"/f"`, "secret_id_file", 605},
		"NUL in a path":        {`"ca_file":"/a\u0000"`, "ca_file", 605},
		"certificate alone":    {`"cert_file":"/f"`, "key_file", 602},
		"key alone":            {`"key_file":"/f"`, "cert_file", 602},
		"long retry":           {`"retry_timeout":3601`, "retry_timeout", 608},
		"broken glob":          {`"allowlist":["shop/*["]`, "allowlist.0", 605},
		"two globs in one":     {`"denylist":["a/b,c/d"]`, "denylist.0", 605},
		"no slots":             {`"server_slots_base":0`, "server_slots_base", 609},
		"growth type":          {`"server_slots_growth_type":"cubic"`, "server_slots_growth_type", 606},
		"large increment":      {`"server_slots_growth_increment":10001`, "server_slots_growth_increment", 608},
		"space in defaults":    {`"defaults":"a b"`, "defaults", 605},
		"balance":              {`"balance":"fastest"`, "balance", 606},
		"network without size": {`"allowed_networks":["10.0.0.1"]`, "allowed_networks.0", 605},
		"tag prefix":           {`"tag_prefix":".a"`, "tag_prefix", 605},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			n := Nomad{Address: "nomad", Enabled: new(false)}
			if err := json.Unmarshal([]byte("{"+tc.fields+"}"), &n); err != nil {
				t.Fatal(err)
			}
			err := n.Validate(strfmt.Default)
			if tc.field == "" {
				if err := errors.Join(err, n.WithDefaults().Validate(nil)); err != nil {
					t.Error(err)
				}
				return
			}
			fault, ok := errors.AsType[*openapi.Validation](err)
			if !ok || fault.Name != tc.field || fault.Code() != tc.code || !strings.HasPrefix(err.Error(), tc.field+" in body ") {
				t.Fatalf("got %v (%#v), want code %d for %s", err, fault, tc.code, tc.field)
			}
			if encoded, _ := json.Marshal(err); strings.Contains(err.Error()+string(encoded), "hunter2") {
				t.Errorf("the secret is in %q or %s", err, encoded)
			}
		})
	}
}
