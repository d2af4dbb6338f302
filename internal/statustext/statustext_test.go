package statustext_test

import (
	"encoding/json"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode"

	"github.com/haproxynomad/haproxy-nomad/internal/statustext"
	"github.com/haproxynomad/haproxy-nomad/models"
)

func cluster() []models.NomadStatus {
	ago := func(seconds time.Duration) time.Time { return time.Now().Add(-seconds * time.Second) }
	return []models.NomadStatus{{
		ID: "id-1", Name: "prod", WatchMode: models.WatchStream, LastSync: ago(2), HAProxy: models.HAProxyStatus{Reachable: true},
		Problems: []models.Problem{
			{Severity: models.SeverityWarning, Namespace: "blog", Message: "the token cannot read it"},
			{Severity: models.SeverityError, Namespace: "shop", Service: "checkout", Message: "no server is up"},
		},
		Services: []models.ServiceStatus{
			{Namespace: "blog", Service: "web", Backend: "be-blog-web", Slots: 10},
			{Namespace: "shop", Service: "checkout", Backend: "be-checkout", Check: "GET /health every 5s", Routes: []string{"shop.example.com/pay"}, Slots: 1,
				Servers: []models.ServerStatus{
					{Name: "SRV_00001", Address: "127.0.0.1:2001", Health: models.HealthDown, Weight: 128, Job: "shop", Group: "pay",
						Allocation: "5d3c1a9e-0b1f-4c57-9d1e-7f2a6b8c4e10", Node: "worker-number-1", Detail: "HTTP 500"},
					{Address: "127.0.0.1:2002", Health: models.HealthStarting, Weight: 1, Canary: true},
				}},
			{Namespace: "shop", Service: "web", Backend: "be-shop-web"},
		},
		LeftOut: []models.LeftOut{
			{Namespace: "shop", Service: "checkout", Allocation: "a1", Reason: "it has no port"},
			{Namespace: "shop", Service: "db", Reason: "it is on the denylist", Filtered: true},
		},
		Events: []models.Event{
			{Time: ago(5), Kind: models.EventChange, Backend: "be-blog-web", Message: "SRV_00001 freed"},
			{Time: ago(60), Kind: models.EventChange, Backend: "be-checkout", Message: "SRV_00001 filled"},
			{Time: ago(90), Kind: models.EventReload, Message: "new backend"},
		},
	}}
}

func render(t *testing.T, statuses []models.NomadStatus, service string) string {
	t.Helper()
	var out strings.Builder
	if err := statustext.Write(&out, statuses, service); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestLayout(t *testing.T) {
	for service, want := range map[string]string{
		"": `Problems
  error    shop/checkout  no server is up
  warning  blog/*         the token cannot read it

Sources
  SOURCE  WATCH   LAST SYNC  HAPROXY    LAST ERROR
  prod    stream  2s ago     reachable  -

Services
  SERVICE        SERVERS                   SLOTS               BACKEND      ROUTES                TRAFFIC
  blog/web       no instances              0/10                be-blog-web  -                     -
  shop/checkout  0 up, 1 starting, 1 down  1/1                 be-checkout  shop.example.com/pay  -
  shop/web       no instances              not in HAProxy yet  be-shop-web  -                     -

Left out
  shop/checkout, allocation a1  it has no port
  1 filtered on purpose; name a service to see why
`,
		"checkout": `Problems
  error  shop/checkout  no server is up

Sources
  SOURCE  WATCH   LAST SYNC  HAPROXY    LAST ERROR
  prod    stream  2s ago     reachable  -

Service shop/checkout
  Backend  be-checkout
  Routes   shop.example.com/pay
  Check    GET /health every 5s
  Slots    1/1
  Servers  0 up, 1 starting, 1 down
  Traffic  -

Servers of shop/checkout
  SLOT       ADDRESS         HEALTH            WEIGHT  JOB   GROUP  ALLOCATION  NODE             DETAIL
  SRV_00001  127.0.0.1:2001  down              128     shop  pay    5d3c1a9e    worker-number-1  HTTP 500
  waiting    127.0.0.1:2002  starting, canary  1       -     -      -           -                -

Left out
  shop/checkout, allocation a1  it has no port

Recent events
  1m0s ago   change  SRV_00001 filled
  1m30s ago  reload  new backend
`,
	} {
		synctest.Test(t, func(t *testing.T) { // stops the clock
			if got := render(t, cluster(), service); got != want {
				t.Errorf("service %q: got\n%s\nwant\n%s", service, got, want)
			}
		})
	}
}

func TestAnswers(t *testing.T) {
	two := append(cluster(), cluster()...)
	two[1].Name = ""
	for name, c := range map[string]struct {
		statuses      []models.NomadStatus
		service, want string
	}{
		"no sources":             {nil, "", "No sources"},
		"a filtered service":     {cluster(), "db", "shop/db  it is on the denylist"},
		"a namespace's problem":  {cluster(), "blog/web", "the token cannot read it"},
		"several sources":        {two, "", "prod:shop/web"},
		"a source without name":  {two, "web", "Service id-1:shop/web"},
		"a source never in sync": {[]models.NomadStatus{{LastError: "refused"}}, "", "never"},
	} {
		if got := render(t, c.statuses, c.service); !strings.Contains(got, c.want) {
			t.Errorf("%s: no %q in\n%s", name, c.want, got)
		}
	}
}

func TestFilter(t *testing.T) {
	for service, want := range map[string][]string{
		"":            {"be-blog-web", "be-checkout", "be-shop-web"},
		"web":         {"be-blog-web", "be-shop-web"},
		"shop/web":    {"be-shop-web"},
		"be-checkout": {"be-checkout"},
		"db":          nil,
	} {
		statuses := cluster()
		kept, err := statustext.Filter(statuses, service)
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, s := range kept[0].Services {
			got = append(got, s.Backend)
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%q keeps %v, want %v", service, got, want)
		}
		if !reflect.DeepEqual(statuses[0].Services, cluster()[0].Services) {
			t.Errorf("%q changed the input", service)
		}
		k := kept[0]
		if k.Services == nil || k.Problems == nil || k.LeftOut == nil || k.Events == nil {
			t.Errorf("%q left a nil list", service)
		}
	}
}

func TestUnknownService(t *testing.T) {
	for service, hint := range map[string]string{
		"chekout":     "; did you mean shop/checkout?",
		"CHECK":       "; did you mean shop/checkout?",
		"be-checkot":  "; did you mean shop/checkout?",
		"wbe":         "; did you mean blog/web, shop/web?",
		"default/web": "; did you mean blog/web, shop/web?",
		"elephant":    "",
	} {
		var out strings.Builder
		err := statustext.Write(&out, cluster(), service)
		want := `no service "` + service + `" is known` + hint + "\nsource prod, namespace blog: the token cannot read it"
		if err == nil || err.Error() != want || out.Len() > 0 {
			t.Errorf("got %v and output %q, want %s", err, out.String(), want)
		}
	}
	_, err := statustext.Filter(nil, "web")
	if err == nil {
		t.Error("a service was found without sources")
	}
	_, err = statustext.Filter([]models.NomadStatus{{Name: "prod", Problems: []models.Problem{{Message: "connection refused"}}}}, "web")
	if want := "no service \"web\" is known\nsource prod has not synced yet\nsource prod: connection refused"; err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestControlCharactersNeverReachTheTerminal(t *testing.T) {
	const hostile = "\x1b[2J\u009b\a\r\t\u202e\nforged"
	data, _ := json.Marshal(cluster())
	quoted, _ := json.Marshal(hostile)
	// Append it to every text but the times.
	text := strings.ReplaceAll(string(data), `",`, string(quoted[1:])+",")
	text = strings.ReplaceAll(text, `"}`, string(quoted[1:])+"}")
	text = regexp.MustCompile(`"(time|last_sync)":"[^"]*",`).ReplaceAllString(text, "")
	var statuses []models.NomadStatus
	if err := json.Unmarshal([]byte(text), &statuses); err != nil {
		t.Fatal(err)
	}
	_, err := statustext.Filter(statuses, "checkout")
	if err == nil {
		t.Fatal("the names are unchanged")
	}
	for _, out := range []string{render(t, statuses, ""), render(t, statuses, "checkout"+hostile), err.Error()} {
		raw := strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) })
		if raw || strings.Contains(out, "\nforged") || !strings.Contains(out, `checkout\x1b[2J`) {
			t.Errorf("got %q", out)
		}
	}
}
