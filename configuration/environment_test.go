package configuration

import (
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/models"
)

type environment map[string]string

func (e environment) get(name string) string { return e[name] }

func TestFromEnvironment(t *testing.T) {
	const local = "http://127.0.0.1:4646"
	tests := map[string]struct {
		env  environment
		want models.Nomad
	}{
		"nothing set":          {nil, models.Nomad{Address: local}},
		"http without port":    {environment{"NOMAD_ADDR": "http://[::1]"}, models.Nomad{Address: "http://[::1]", Port: new(int64(80))}},
		"https without port":   {environment{"NOMAD_ADDR": "HTTPS://n/"}, models.Nomad{Address: "HTTPS://n/", Port: new(int64(443))}},
		"bare host":            {environment{"NOMAD_ADDR": "n"}, models.Nomad{Address: "n"}},
		"socket":               {environment{"NOMAD_UNIX_ADDR": "unix:///s"}, models.Nomad{Address: "unix:///s"}},
		"socket as a path":     {environment{"NOMAD_UNIX_ADDR": "/s"}, models.Nomad{Address: "unix:///s"}},
		"login in the address": {environment{"NOMAD_ADDR": "http://me:p%3Aw@n:1"}, models.Nomad{Address: "http://n:1", HTTPAuth: "me:p:w"}},
		"no use for TLS":       {environment{"NOMAD_CAPATH": "/empty", "NOMAD_SKIP_VERIFY": "yes"}, models.Nomad{Address: local}},
		"inside a task":        {environment{"NOMAD_ALLOC_ID": "1", "NOMAD_NAMESPACE": "a", "NOMAD_REGION": "b"}, models.Nomad{Address: local}},
		"everything": {
			environment{
				"NOMAD_ADDR": "https://n:1", "NOMAD_UNIX_ADDR": "/s", "NOMAD_TOKEN": token + "\n", "NOMAD_NAMESPACE": "a", "NOMAD_REGION": "b",
				"NOMAD_CACERT": "ca", "NOMAD_CLIENT_CERT": "c", "NOMAD_CLIENT_KEY": "k", "NOMAD_TLS_SERVER_NAME": "s",
			},
			models.Nomad{Address: "https://n:1", SecretID: token, Namespace: "a", Region: "b", CAFile: "ca", CertFile: "c", KeyFile: "k", TLSServerName: "s"},
		},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			got, err := FromEnvironment(tc.env.get)
			must(t, err)
			tc.want.ID, tc.want.Name, tc.want.Enabled = "f25ddb7b-63c6-53d5-b521-4faed618d434", "nomad", new(true)
			equal(t, got, tc.want.WithDefaults())
		})
	}
}

func TestFromEnvironmentNamesTheVariable(t *testing.T) {
	for want, env := range map[string]environment{
		"NOMAD_ADDR: should have no path":                      {"NOMAD_ADDR": "http://n/ui"},
		"NOMAD_UNIX_ADDR: should have an absolute path":        {"NOMAD_UNIX_ADDR": "unix://s"},
		"NOMAD_TOKEN: should have no white space":              {"NOMAD_TOKEN": "Bearer " + token},
		"NOMAD_NAMESPACE: should match":                        {"NOMAD_NAMESPACE": "a,b"},
		"NOMAD_CLIENT_KEY: is required with NOMAD_CLIENT_CERT": {"NOMAD_CLIENT_CERT": "c"},
	} {
		if _, err := FromEnvironment(env.get); err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), token) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
