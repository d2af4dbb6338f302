package dns01

import (
	"encoding/json"
	"encoding/xml"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

const rightSecret, wrongSecret = "right-secret", "wrong-secret"

// startCloudflare follows the documentation of the v4 API. A record's id is its value. A refusal quotes the request's headers.
func startCloudflare(t *testing.T, z *fakeZone) (url string) {
	reply := func(w http.ResponseWriter, result string) {
		fmt.Fprintf(w, `{"success": true, "errors": [], "result": %s}`, result)
	}
	record := func(quoted string) string {
		return fmt.Sprintf(`{"id": %s, "type": "TXT", "name": %q, "content": %q}`, quoted, strings.TrimSuffix(challengeName, "."), quoted)
	}
	api := http.NewServeMux()
	api.HandleFunc("GET /v4/zones", func(w http.ResponseWriter, r *http.Request) {
		if strings.TrimSuffix(r.FormValue("name"), ".") == "example.test" {
			reply(w, `[{"id": "z1", "name": "example.test"}]`)
		}
	})
	api.HandleFunc("POST /v4/zones/z1/dns_records", func(w http.ResponseWriter, r *http.Request) {
		var given struct{ Type, Name, Content string }
		if err := json.NewDecoder(r.Body).Decode(&given); err != nil || given.Type != "TXT" || given.Name+".example.test." != challengeName {
			t.Errorf("Cloudflare was sent %+v: %v", given, err)
		}
		z.quoted = append(z.quoted, given.Content)
		reply(w, record(given.Content))
	})
	api.HandleFunc("GET /v4/zones/z1/dns_records", func(w http.ResponseWriter, _ *http.Request) {
		var records []string
		for _, value := range z.quoted {
			records = append(records, record(value))
		}
		reply(w, "["+strings.Join(records, ",")+"]")
	})
	api.HandleFunc("DELETE /v4/zones/z1/dns_records/{id}", func(w http.ResponseWriter, r *http.Request) {
		quoted := `"` + r.PathValue("id") + `"`
		z.quoted = slices.DeleteFunc(z.quoted, func(value string) bool { return value == quoted })
		reply(w, record(quoted))
	})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		z.mu.Lock()
		defer z.mu.Unlock()
		bearer := r.Header.Get("Authorization")
		if bearer == "Bearer "+rightSecret || bearer == "" && r.Header.Get("X-Auth-Key") == rightSecret && r.Header.Get("X-Auth-Email") != "" {
			api.ServeHTTP(w, r)
			return
		}
		w.WriteHeader(http.StatusForbidden)
		fmt.Fprintf(w, `{"success": false, "errors": [{"code": 9109, "message": %q}]}`, fmt.Sprint("Invalid access token in ", r.Header))
	}))
	t.Cleanup(server.Close)
	return server.URL + "/v4"
}

// startRoute53 follows the documentation of the API of 2013-04-01, in which a name's values are replaced as one set.
func startRoute53(t *testing.T, z *fakeZone) (url string) {
	api := http.NewServeMux()
	api.HandleFunc("GET /2013-04-01/hostedzonesbyname", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `<ListHostedZonesByNameResponse><HostedZones><HostedZone><Id>/hostedzone/Z1</Id><Name>example.test.</Name></HostedZone></HostedZones></ListHostedZonesByNameResponse>`)
	})
	api.HandleFunc("GET /2013-04-01/hostedzone/Z1/rrset", func(w http.ResponseWriter, _ *http.Request) {
		set := ""
		if len(z.quoted) > 0 {
			set = fmt.Sprintf(`<ResourceRecordSet><Name>%s</Name><Type>TXT</Type><TTL>60</TTL><ResourceRecords><ResourceRecord><Value>%s</Value></ResourceRecord></ResourceRecords></ResourceRecordSet>`,
				challengeName, strings.Join(z.quoted, "</Value></ResourceRecord><ResourceRecord><Value>"))
		}
		fmt.Fprintf(w, `<ListResourceRecordSetsResponse><ResourceRecordSets>%s</ResourceRecordSets><IsTruncated>false</IsTruncated></ListResourceRecordSetsResponse>`, set)
	})
	api.HandleFunc("POST /2013-04-01/hostedzone/Z1/rrset", func(w http.ResponseWriter, r *http.Request) {
		var change struct {
			Action string   `xml:"ChangeBatch>Changes>Change>Action"`
			Name   string   `xml:"ChangeBatch>Changes>Change>ResourceRecordSet>Name"`
			Values []string `xml:"ChangeBatch>Changes>Change>ResourceRecordSet>ResourceRecords>ResourceRecord>Value"`
		}
		err := xml.NewDecoder(r.Body).Decode(&change)
		switch {
		case err == nil && change.Name == challengeName && change.Action == "UPSERT":
			z.quoted = change.Values
		case err == nil && change.Name == challengeName && change.Action == "DELETE" && slices.Equal(change.Values, z.quoted):
			z.quoted = nil
		default:
			t.Errorf("Route 53 was sent %+v: %v", change, err)
		}
		fmt.Fprint(w, `<ChangeResourceRecordSetsResponse><ChangeInfo><Id>/change/C1</Id><Status>PENDING</Status></ChangeInfo></ChangeResourceRecordSetsResponse>`)
	})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		z.mu.Lock()
		defer z.mu.Unlock()
		if strings.HasPrefix(r.Header.Get("Authorization"), "AWS4-HMAC-SHA256 Credential="+rightSecret+"/") {
			api.ServeHTTP(w, r)
			return
		}
		w.WriteHeader(http.StatusForbidden)
		fmt.Fprintf(w, `<ErrorResponse><Error><Code>InvalidClientTokenId</Code><Message>Invalid access token in %s</Message></Error></ErrorResponse>`, r.Header.Get("Authorization"))
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// isolateAWS keeps AWS's library from this machine's files and from the metadata service.
func isolateAWS(t *testing.T, endpoint string) {
	for name, value := range map[string]string{
		"AWS_ENDPOINT_URL": endpoint, "AWS_ENDPOINT_URL_ROUTE_53": endpoint, "AWS_EC2_METADATA_DISABLED": "true",
		"AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull, "AWS_PROFILE": "",
	} {
		t.Setenv(name, value)
	}
}

func TestProvidersPublishAndNeverShowACredential(t *testing.T) {
	zone := startFakeZone(t)
	cloudflare := startCloudflare(t, zone)
	isolateAWS(t, startRoute53(t, zone))
	setups := map[string]func(secret string) (provider string, variables map[string]string){
		"a token": func(secret string) (string, map[string]string) {
			return "cloudflare", map[string]string{"CLOUDFLARE_BASE_URL": cloudflare, "CF_DNS_API_TOKEN": secret}
		},
		"a token in a file from Windows": func(secret string) (string, map[string]string) {
			path := filepath.Join(t.TempDir(), "token")
			testbed.WriteFile(t, path, "\ufeff"+secret+"\r\n")
			return "cloudflare", map[string]string{"CLOUDFLARE_BASE_URL": cloudflare, "CLOUDFLARE_DNS_API_TOKEN_FILE": path}
		},
		"a global key": func(secret string) (string, map[string]string) {
			return "cloudflare", map[string]string{"CLOUDFLARE_BASE_URL": cloudflare, "CF_API_EMAIL": "ops@example.com", "CF_API_KEY": secret}
		},
		"an access key": func(secret string) (string, map[string]string) {
			return "route53", map[string]string{"AWS_ACCESS_KEY_ID": secret, "AWS_SECRET_ACCESS_KEY": "signing-secret"}
		},
	}
	for name, setup := range setups {
		t.Run(name, func(t *testing.T) {
			provider, variables := setup(rightSecret)
			publishTwo(t, solverAt(t, provider, zone.address, variables), challengeName, zone.values)

			provider, variables = setup(wrongSecret)
			remove, err := solverAt(t, provider, zone.address, variables).Publish(t.Context(), challengeName, "value")
			if remove(); err == nil || !strings.Contains(err.Error(), "Invalid access token") || strings.Contains(err.Error(), wrongSecret) {
				t.Errorf("with a wrong credential: %v", err)
			}
		})
	}
}

func TestWhatAProviderLacksIsSaidAtTheStart(t *testing.T) {
	isolateAWS(t, "http://127.0.0.1:1")
	t.Setenv("AWS_PROFILE", "missing")
	for _, c := range []struct {
		provider  string
		variables map[string]string
		want      string
	}{
		{"cloudflare", map[string]string{"CF_API_KEY": wrongSecret}, "set CF_DNS_API_TOKEN"},
		{"cloudflare", map[string]string{"CF_DNS_API_TOKEN_FILE": "missing"}, "CF_DNS_API_TOKEN_FILE"},
		{"route53", nil, "profile, missing"},
		{"rfc2136", nil, "set RFC2136_NAMESERVER"},
		{"rfc2136", map[string]string{"RFC2136_NAMESERVER": "127.0.0.1", "RFC2136_TSIG_KEY": "key"}, "go together"},
		{"rfc2136", map[string]string{"RFC2136_NAMESERVER": "127.0.0.1", "RFC2136_TSIG_KEY": "key", "RFC2136_TSIG_SECRET": wrongSecret}, "base64"},
	} {
		_, err := New(c.provider, nil, func(name string) string { return c.variables[name] })
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), wrongSecret) {
			t.Errorf("%s with %v: got %v, want %q", c.provider, c.variables, err, c.want)
		}
	}
}
