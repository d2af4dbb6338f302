package dns01

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/libdns/cloudflare"
	"github.com/libdns/libdns"
)

// library is a provider that has a libdns package.
type library struct {
	records interface {
		libdns.RecordAppender
		libdns.RecordDeleter
	}
}

func (l library) add(ctx context.Context, r record) error {
	_, err := l.records.AppendRecords(ctx, r.zone, r.forLibrary())
	return err
}

func (l library) remove(ctx context.Context, r record) error {
	_, err := l.records.DeleteRecords(ctx, r.zone, r.forLibrary())
	return err
}

func (r record) forLibrary() []libdns.Record {
	return []libdns.Record{libdns.TXT{Name: libdns.RelativeName(r.name, r.zone), Text: r.value, TTL: recordTTL}}
}

const cloudflareAPI = "https://api.cloudflare.com/client/v4"

func newCloudflare(env *environment) (provider, error) {
	client := cloudflareClient{
		base:  strings.TrimSuffix(cmp.Or(env.text("CLOUDFLARE_BASE_URL"), cloudflareAPI), "/"),
		email: env.text("CF_API_EMAIL", "CLOUDFLARE_EMAIL"), key: env.secret("CF_API_KEY", "CLOUDFLARE_API_KEY"),
	}
	api := &cloudflare.Provider{
		APIToken:  env.secret("CF_DNS_API_TOKEN", "CLOUDFLARE_DNS_API_TOKEN", "CF_API_TOKEN", "CLOUDFLARE_API_TOKEN"),
		ZoneToken: env.secret("CF_ZONE_API_TOKEN", "CLOUDFLARE_ZONE_API_TOKEN"),
	}
	switch {
	case api.APIToken != "":
		client.key = ""
	case client.key == "" || client.email == "":
		return nil, errors.New("set CF_DNS_API_TOKEN to a token that may read the zone and edit its DNS")
	}
	api.HTTPClient = client
	return library{api}, nil
}

// cloudflareClient adds two things that Traefik supports and the library lacks: another base URL for the API, and
// authentication by an account's global key.
type cloudflareClient struct{ base, email, key string }

func (c cloudflareClient) Do(request *http.Request) (*http.Response, error) {
	address, err := url.Parse(c.base + strings.TrimPrefix(request.URL.String(), cloudflareAPI))
	if err != nil {
		return nil, err
	}
	request.URL, request.Host = address, address.Host
	if c.key != "" {
		request.Header.Del("Authorization")
		request.Header.Set("X-Auth-Email", c.email)
		request.Header.Set("X-Auth-Key", c.key)
	}
	// Redirects are not followed, since the key would be sent to their target too.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return (&http.Client{Timeout: 30 * time.Second, CheckRedirect: stay}).Do(request)
}
