package api_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/haproxynomad/haproxy-nomad/api"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/browser"
	"github.com/haproxynomad/haproxy-nomad/models"
)

const visibleRows = `all(".service:not([hidden])")`

func TestPage(t *testing.T) {
	chromium := browser.Start(t)
	for name, test := range map[string]func(context.Context, *testing.T){
		"shows the status":              showsTheStatus,
		"refreshes in place":            refreshesInPlace,
		"reports an unreachable daemon": reportsAnUnreachableDaemon,
		"shows all sources":             showsAllSources,
		"keeps text as text":            keepsTextAsText,
		"finds what a log line holds":   findsWhatALogLineHolds,
		"marks only what is wrong":      marksOnlyWhatIsWrong,
		"holds still":                   holdsStill,
		"groups problems":               groupsProblems,
		"fits a phone":                  fitsAPhone,
		"copes with 1000 services":      copesWithManyServices,
	} {
		t.Run(name, func(t *testing.T) { test(chromium, t) })
	}
}

// pageURL serves the API under a prefix. The URL has no trailing slash and
// holds the credentials, either of which can break a page's own requests.
func pageURL(t *testing.T, provider api.Provider, down *atomic.Bool) string {
	handler := http.StripPrefix("/ops/nomad", api.New(api.Options{Provider: provider, Authenticate: isAdmin}))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if down != nil && down.Load() {
			panic(http.ErrAbortHandler)
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return strings.Replace(server.URL, "//", "//admin:"+password+"@", 1) + "/ops/nomad"
}

func showsTheStatus(chromium context.Context, t *testing.T) {
	page := browser.Open(chromium, t, pageURL(t, providerOf(shopStatus()), nil))
	page.Until(visibleRows + `.length === 4`)
	contains(t, page.Text("#totals"), "4 services", "4 of 10 servers up")
	contains(t, page.Text("#problems li"), "error", "no server is up")
	contains(t, page.Text("#left-out"), "it has no port", "it is on the denylist")
	contains(t, page.Text("#events"), "SRV_00002 takes", "new backend")
	contains(t, page.Text("#sources"), "http://127.0.0.1:4646", "stream", "3 reloads", "the event stream ended")

	const slots = `all(".service:last-child summary .slot")`
	page.Until(slots + `.map((s) => s.classList[1]).join() === "up,starting,down,drained,leaving,free,free,free"`)
	// Six states have six shapes.
	page.Until(`new Set(` + slots + `.map((s) => getComputedStyle(s)).map((s) => [s.clipPath, s.borderRadius, s.borderWidth].join())).size === 6`)

	page.Do(chromedp.Click(chromedp.CSS("#troubled")))
	page.Until(visibleRows + `.length === 3`)

	page.Do(chromedp.Click(chromedp.CSS("#problems button")))
	page.Until(visibleRows + `.length === 1`)
	contains(t, page.Text(".service[open] tbody tr"), "SRV_00001", "127.0.0.1:2400", "down", "checkout", "app", "5d3c1a00", "worker-1", "HTTP 500")
}

func refreshesInPlace(chromium context.Context, t *testing.T) {
	provider := providerOf(shopStatus())
	page := browser.Open(chromium, t, pageURL(t, provider, nil))
	page.Do(chromedp.SendKeys(chromedp.CSS("#search"), "CART"), chromedp.Click(chromedp.CSS(".service summary")))
	page.Until(visibleRows + `.length === 1 && all(".service[open] tbody tr").length === 3`)

	next := emptyStatus(shopID)
	next.Services = []models.ServiceStatus{service("a-cart", 10), service("admin", 10), service("cart", 10, models.HealthUp)}
	provider.change(func() { provider.statuses[shopID] = next })

	page.Until(`all(".service b").map((b) => b.textContent).join() === "a-cart,admin,cart"`)
	page.Until(visibleRows + `.length === 2 && all("#search")[0].value === "CART" && all(".service[open] tbody tr").length === 1`)
	contains(t, page.Text("#problems"), "No problems")
}

func reportsAnUnreachableDaemon(chromium context.Context, t *testing.T) {
	var down atomic.Bool
	page := browser.Open(chromium, t, pageURL(t, providerOf(shopStatus()), &down))
	page.Until(visibleRows + `.length === 4 && all("#offline")[0].hidden`)
	down.Store(true)
	page.Until(`all("#offline")[0].checkVisibility() && ` + visibleRows + `.length === 4`)
	contains(t, page.Text("#offline"), "unreachable")
	down.Store(false)
	page.Until(`all("#offline")[0].hidden`)
}

func showsAllSources(chromium context.Context, t *testing.T) {
	first := shopStatus()
	second := first
	second.ID, second.Name = otherID, ""
	provider := providerOf(first, second, emptyStatus("broken"))
	provider.statusErrs = map[string]error{"broken": errors.New("stuck")}
	page := browser.Open(chromium, t, pageURL(t, provider, nil)+"/")
	page.Until(visibleRows + `.length === 8 && all("#sources tbody tr").length === 3 && all("#events li").length === 2`)
	contains(t, page.Text("#problems"), "cannot be read: stuck")

	provider.change(func() { provider.sources = nil })
	page.Until(visibleRows + `.length === 0`)
	contains(t, page.Text("#sources"), "No sources")
}

func keepsTextAsText(chromium context.Context, t *testing.T) {
	const x = `"'></script><img src=x onerror="document.title='run'"><u>&amp;`
	status := emptyStatus(shopID)
	status.Name, status.LastError = x, x
	status.Services = []models.ServiceStatus{{Namespace: x, Service: x, Backend: x, Check: x, Routes: []string{x}, Slots: 1,
		Servers: []models.ServerStatus{{Name: x, Address: x, Health: models.HealthUp, Job: x, Group: x, Allocation: x, Node: x, Detail: x}}}}
	status.Problems = []models.Problem{{Severity: models.SeverityError, Namespace: x, Service: x, Message: x}}
	status.LeftOut = []models.LeftOut{{Namespace: x, Service: x, Allocation: x, Reason: x}}
	status.Events = []models.Event{{Kind: models.EventChange, Backend: x, Message: x}}

	page := browser.Open(chromium, t, pageURL(t, providerOf(status), nil))
	page.Do(chromedp.Click(chromedp.CSS(".service summary")))
	page.Until(`all(".service tbody tr").length === 1`)
	for selector, want := range map[string]int{"#problems": 3, ".service summary": 4, ".detail": 11, "#left-out": 4, "#events": 2, "#sources": 2} {
		equal(t, "copies in "+selector, strings.Count(page.Text(selector), x), want)
	}
	page.Until(`all("img, u").length === 0 && document.title === "(1) haproxy-nomad"`)

	// The policy would stop a slip in the script too.
	page.Until(`(() => { try { document.createElement("p").innerHTML = "<u>"; } catch { return true; } })()`)
}

func copesWithManyServices(chromium context.Context, t *testing.T) {
	status := emptyStatus(shopID)
	for i := range 1000 {
		status.Services = append(status.Services, service(fmt.Sprintf("app%04d", i), 10, models.HealthUp, models.HealthUp, models.HealthUp))
	}
	status.Services[0] = service("huge", 10000, append(slices.Repeat([]models.Health{models.HealthUp}, 200), models.HealthDown)...)
	provider := providerOf(status)
	page := browser.Open(chromium, t, pageURL(t, provider, nil))
	page.Until(visibleRows + `.length === 1000 && all(".service:first-child .slot.down").length === 1`)
	// What keeps it quick: few elements, and a refresh that touches only what changed.
	page.Until(`all("main *").length < 25000`)
	page.Do(chromedp.Evaluate[chromedp.Void](`window.changes = 0;
		new MutationObserver((list) => { changes += list.length; }).observe(document.getElementById("services"), { childList: true, subtree: true })`))

	status.Services = slices.Clone(status.Services)
	status.Services[999] = service("app0999", 10, models.HealthStarting)
	provider.change(func() { provider.statuses[shopID] = status })
	page.Until(`all(".service .slot.starting").length === 1 && changes === 1`)

	page.Do(chromedp.SendKeys(chromedp.CSS("#search"), "app099"))
	page.Until(visibleRows + `.length === 10`)
	contains(t, page.Text("#service-count"), "10 of 1000")
}

func search(page browser.Tab, text string) {
	page.Do(chromedp.Evaluate[chromedp.Void](fmt.Sprintf(`search.value = %q; search.dispatchEvent(new Event("input"))`, text)))
}

func findsWhatALogLineHolds(chromium context.Context, t *testing.T) {
	status := emptyStatus(shopID)
	wild, api := service("wild", 10, models.HealthUp, models.HealthUp), service("api", 10, models.HealthUp)
	wild.Routes, api.Routes, wild.Servers[0].NodeID = []string{"*.apps.test"}, []string{"shop.test/api"}, "77aa77aa"
	wild.Servers[0].Allocation = "99ee99ee-1"
	status.Services = []models.ServiceStatus{wild, api}
	status.Problems = []models.Problem{problem.OfService(problem.NoRoute(problem.HostTaken, "refused.test", "it is taken"), api.Namespace, "api")}
	status.LeftOut = []models.LeftOut{{Namespace: "default", Service: "hidden", Hosts: "hidden.test", Reason: "it has no port"}}
	page := browser.Open(chromium, t, pageURL(t, providerOf(status), nil))
	page.Until(visibleRows + `.length === 2`)
	for text, want := range map[string]string{
		wild.Backend + "/SRV_00002": "wild", "77aa77aa": "wild", "a.apps.test": "wild", "https://Shop.test:8443/api/x?y=1": "api", "http://shop.test/other": "",
	} {
		search(page, text)
		page.Until(visibleRows + fmt.Sprintf(`.map((row) => row.querySelector("b").textContent).join() === %q`, want))
	}
	for line, want := range map[string]string{
		`127.0.0.1:5 [01/Mar/2026:12:00:00.123] nomad-http ` + wild.Backend + `/SRV_00002 127.0.0.1:1 0/0/0/1/1 200 9 ---- a.apps.test "GET / HTTP/1.1" 0b6d`: "SRV_00002",
		`{"frontend":"nomad-http","status":200,"allocation":"99ee99ee-1","backend":"` + wild.Backend + `","server":"SRV_00002"}`:                              "SRV_00001",
	} {
		search(page, line)
		page.Until(visibleRows + fmt.Sprintf(`.length === 1 && all(".service[open] tr.found td:first-child").map((cell) => cell.textContent).join() === %q`, want))
	}
	search(page, "https://refused.test/x")
	page.Until(visibleRows + `.map((row) => row.querySelector("b").textContent).join() === "api"`)
	for _, text := range []string{"hidden", "https://hidden.test/", "nomad-backend-default-hidden"} {
		search(page, text)
		contains(t, page.Text("#no-services"), "default/hidden is left out: it has no port")
	}
}

func groupsProblems(chromium context.Context, t *testing.T) {
	status := emptyStatus(shopID)
	add := func(name string, code problem.Code, message string) {
		s := service(name, 10, models.HealthUp)
		status.Services = append(slices.Clone(status.Services), s)
		status.Problems = append(slices.Clone(status.Problems), models.Problem{Severity: models.SeverityWarning, Namespace: s.Namespace, Service: name, Code: string(code), Message: message})
	}
	for i := range 300 {
		add(fmt.Sprintf("app%03d", i), problem.CertificateMissing, fmt.Sprintf("app%d.test has no certificate", i))
	}
	add("odd", problem.BadTag, "a rare cause")
	provider := providerOf(status)
	page := browser.Open(chromium, t, pageURL(t, provider, nil))
	page.Until(`all("#problems > li").length === 2`)
	contains(t, page.Text("#problems"), "300 like this", "a rare cause")
	contains(t, page.Text(".group summary"), "like this… has no certificate")
	contains(t, page.Text(".service:last-child summary"), "a rare cause")

	page.Do(chromedp.Focus(chromedp.CSS("#problems > li:last-child button")))
	add("new", problem.BadTag, "another cause")
	provider.change(func() { provider.statuses[shopID] = status })
	page.Until(`all("#problems > li").length === 3 && document.activeElement.textContent.endsWith("/odd")`)
	page.Do(chromedp.KeyEvent("\r"))
	page.Until(`document.activeElement.matches(".service[open] > summary") && document.activeElement.getBoundingClientRect().bottom < innerHeight`)

	search(page, "app299")
	page.Until(`all("#problems > li").length === 1`)
	contains(t, page.Text("#problems"), "app299.test has no certificate")

	// The badge's background is its colour, thinly, on the card's.
	page.Until(`(() => {
		const channels = (node, name) => getComputedStyle(node)[name].match(/[0-9.]+/g).map(Number);
		const light = (rgb) => [0.2126, 0.7152, 0.0722].reduce((sum, weight, i) => sum + weight * ((rgb[i] / 255 + 0.055) / 1.055) ** 2.4, 0.05);
		const text = channels(all(".badge.warning")[0], "color"), card = channels(all("#problems")[0], "backgroundColor");
		return light(card.map((c, i) => 0.89 * c + 0.11 * text[i])) / light(text) >= 4.5;
	})()`)
}

func fitsAPhone(chromium context.Context, t *testing.T) {
	page := browser.Open(chromium, t, pageURL(t, providerOf(shopStatus()), nil))
	page.Do(chromedp.EmulateViewport(360, 740), chromedp.Click(chromedp.CSS("#problems button")))
	page.Until(`all(".service[open] td").length > 0 && all(".service[open] :is(.routes, td):not(:empty)").every((node) =>
		node.checkVisibility() && node.getBoundingClientRect().right <= 360)`)
}

func marksOnlyWhatIsWrong(chromium context.Context, t *testing.T) {
	status, disabled := emptyStatus(shopID), emptyStatus(otherID)
	disabled.WatchMode, disabled.Stale = models.WatchDisabled, "the source is disabled"
	production, staging, canary := service("shop", 10, models.HealthUp), service("shop", 10, models.HealthDown), service("shop", 10)
	staging.Backend, canary.Backend, canary.Canary = "staging", "canary", true
	status.Services = []models.ServiceStatus{production, staging, canary}
	status.Problems = []models.Problem{{Severity: models.SeverityError, Namespace: staging.Namespace, Service: "shop", Backend: "staging", Message: "none serves"}}
	status.Entrypoints = []models.EntrypointStatus{{Name: "web", Bind: []string{":80"}, Unbound: []string{":80"}}}
	status.Certificates = []models.CertificateStatus{{Host: "old.test", NotAfter: time.Now().Add(-time.Hour)}, {Host: "new.test", NotAfter: time.Now().Add(time.Hour)}}
	page := browser.Open(chromium, t, pageURL(t, providerOf(status, disabled), nil))
	page.Until(`all(".service").map((row) => row.classList[1] ?? "").join() === ",error," && all("#offline")[0].hidden`)
	contains(t, page.Text("#entrypoints .bad"), "does not listen on :80")
	page.Until(`all("#certificates tbody tr").map((row) => row.textContent.includes("expired")).join() === "true,false"`)
}

func holdsStill(chromium context.Context, t *testing.T) {
	status := shopStatus()
	status.Services[0].Traffic = &models.Traffic{Requests: []int64{50, 20}, Errors: []int64{0, 1}, Refusals: []int64{3, 0}}
	provider := providerOf(status)
	page := browser.Open(chromium, t, pageURL(t, provider, nil))
	page.Do(chromedp.Click(chromedp.CSS(".service summary")))
	page.Until(`all("figure").length === 1`)
	contains(t, page.Text("figure"), "5/s", "5 minutes ago", "50 requests, 0 errors and 3 refusals, about 10 s ago")

	page.Do(chromedp.Evaluate[chromedp.Void](`getSelection().selectAllChildren(document.querySelector(".service[open] dd code"))`))
	status.Services = slices.Clone(status.Services)
	status.Services[0].Check, status.LeftOut = "another", nil
	provider.change(func() { provider.statuses[shopID] = status })
	page.Until(fmt.Sprintf(`all("#left-out")[0].textContent.includes("Nothing") && getSelection().toString() === %q`, status.Services[0].Backend))
	page.Do(chromedp.Evaluate[chromedp.Void](`getSelection().empty(); window.place = JSON.stringify(search.getBoundingClientRect())`))
	page.Until(`all(".service[open] dl")[0].textContent.includes("another")`)
	search(page, "no such thing")
	page.Until(visibleRows + `.length === 0 && JSON.stringify(search.getBoundingClientRect()) === place`)
}
