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

	"github.com/chromedp/chromedp"

	"github.com/haproxynomad/haproxy-nomad/api"
	"github.com/haproxynomad/haproxy-nomad/models"
)

const visibleRows = `all(".service:not([hidden])")`

func TestPage(t *testing.T) {
	browser := startBrowser(t)
	for name, test := range map[string]func(context.Context, *testing.T){
		"shows the status":              showsTheStatus,
		"refreshes in place":            refreshesInPlace,
		"reports an unreachable daemon": reportsAnUnreachableDaemon,
		"shows all sources":             showsAllSources,
		"keeps text as text":            keepsTextAsText,
		"copes with 1000 services":      copesWithManyServices,
	} {
		t.Run(name, func(t *testing.T) { test(browser, t) })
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

func showsTheStatus(browser context.Context, t *testing.T) {
	page := openTab(browser, t, pageURL(t, providerOf(shopStatus()), nil))
	page.until(visibleRows + `.length === 4`)
	contains(t, page.text("#totals"), "4 services", "4 of 10 servers up")
	contains(t, page.text("#problems li"), "error", "no server is up")
	contains(t, page.text("#left-out"), "it has no port", "it is on the denylist")
	contains(t, page.text("#events"), "SRV_00002 takes", "new backend")
	contains(t, page.text("#sources"), "http://127.0.0.1:4646", "stream", "3 reloads", "the event stream ended")

	const slots = `all(".service:last-child summary .slot")`
	page.until(slots + `.map((s) => s.classList[1]).join() === "up,starting,down,drained,leaving,free,free,free"`)
	// Six states have six shapes.
	page.until(`new Set(` + slots + `.map((s) => getComputedStyle(s)).map((s) => [s.clipPath, s.borderRadius, s.borderWidth].join())).size === 6`)

	page.do(chromedp.Click(chromedp.CSS("#troubled")))
	page.until(visibleRows + `.length === 3`)

	page.do(chromedp.Click(chromedp.CSS("#problems button")))
	page.until(visibleRows + `.length === 1`)
	contains(t, page.text(".service[open] tbody tr"), "SRV_00001", "127.0.0.1:2400", "down", "checkout", "app", "5d3c1a00", "worker-1", "HTTP 500")
}

func refreshesInPlace(browser context.Context, t *testing.T) {
	provider := providerOf(shopStatus())
	page := openTab(browser, t, pageURL(t, provider, nil))
	page.do(chromedp.SendKeys(chromedp.CSS("#search"), "CART"), chromedp.Click(chromedp.CSS(".service summary")))
	page.until(visibleRows + `.length === 1 && all(".service[open] tbody tr").length === 3`)

	next := emptyStatus(shopID)
	next.Services = []models.ServiceStatus{service("a-cart", 10), service("admin", 10), service("cart", 10, models.HealthUp)}
	provider.change(func() { provider.statuses[shopID] = next })

	page.until(`all(".service b").map((b) => b.textContent).join() === "a-cart,admin,cart"`)
	page.until(visibleRows + `.length === 2 && all("#search")[0].value === "CART" && all(".service[open] tbody tr").length === 1`)
	contains(t, page.text("#problems"), "No problems")
}

func reportsAnUnreachableDaemon(browser context.Context, t *testing.T) {
	var down atomic.Bool
	page := openTab(browser, t, pageURL(t, providerOf(shopStatus()), &down))
	page.until(visibleRows + `.length === 4 && all("#offline")[0].hidden`)
	down.Store(true)
	page.until(`all("#offline")[0].checkVisibility() && ` + visibleRows + `.length === 4`)
	contains(t, page.text("#offline"), "unreachable")
	down.Store(false)
	page.until(`all("#offline")[0].hidden`)
}

func showsAllSources(browser context.Context, t *testing.T) {
	first := shopStatus()
	second := first
	second.ID, second.Name = otherID, ""
	provider := providerOf(first, second, emptyStatus("broken"))
	provider.statusErrs = map[string]error{"broken": errors.New("stuck")}
	page := openTab(browser, t, pageURL(t, provider, nil)+"/")
	page.until(visibleRows + `.length === 8 && all("#sources tbody tr").length === 3 && all("#events li").length === 2`)
	contains(t, page.text("#problems"), "cannot be read: stuck")

	provider.change(func() { provider.sources = nil })
	page.until(visibleRows + `.length === 0`)
	contains(t, page.text("#sources"), "No sources")
}

func keepsTextAsText(browser context.Context, t *testing.T) {
	const x = `"'></script><img src=x onerror="document.title='run'"><u>&amp;`
	status := emptyStatus(shopID)
	status.Name, status.LastError = x, x
	status.Services = []models.ServiceStatus{{Namespace: x, Service: x, Backend: x, Check: x, Routes: []string{x}, Slots: 1,
		Servers: []models.ServerStatus{{Name: x, Address: x, Health: models.HealthUp, Job: x, Group: x, Allocation: x, Node: x, Detail: x}}}}
	status.Problems = []models.Problem{{Severity: models.SeverityError, Namespace: x, Service: x, Message: x}}
	status.LeftOut = []models.LeftOut{{Namespace: x, Service: x, Allocation: x, Reason: x}}
	status.Events = []models.Event{{Kind: models.EventChange, Backend: x, Message: x}}

	page := openTab(browser, t, pageURL(t, providerOf(status), nil))
	page.do(chromedp.Click(chromedp.CSS(".service summary")))
	page.until(`all(".service tbody tr").length === 1`)
	for selector, want := range map[string]int{"#problems": 3, "summary": 3, ".detail": 10, "#left-out": 4, "#events": 2, "#sources": 2} {
		equal(t, "copies in "+selector, strings.Count(page.text(selector), x), want)
	}
	page.until(`all("img, u").length === 0 && document.title === "(1) haproxy-nomad"`)

	// The policy would stop a slip in the script too.
	page.until(`(() => { try { document.createElement("p").innerHTML = "<u>"; } catch { return true; } })()`)
}

func copesWithManyServices(browser context.Context, t *testing.T) {
	status := emptyStatus(shopID)
	for i := range 1000 {
		status.Services = append(status.Services, service(fmt.Sprintf("app%04d", i), 10, models.HealthUp, models.HealthUp, models.HealthUp))
	}
	status.Services[0] = service("huge", 10000, append(slices.Repeat([]models.Health{models.HealthUp}, 200), models.HealthDown)...)
	provider := providerOf(status)
	page := openTab(browser, t, pageURL(t, provider, nil))
	page.until(visibleRows + `.length === 1000 && all(".service:first-child .slot.down").length === 1`)
	// What keeps it quick: few elements, and a refresh that touches only what changed.
	page.until(`all("main *").length < 25000`)
	page.do(chromedp.Evaluate[chromedp.Void](`window.changes = 0;
		new MutationObserver((list) => { changes += list.length; }).observe(document.getElementById("services"), { childList: true, subtree: true })`))

	status.Services = slices.Clone(status.Services)
	status.Services[999] = service("app0999", 10, models.HealthStarting)
	provider.change(func() { provider.statuses[shopID] = status })
	page.until(`all(".service .slot.starting").length === 1 && changes === 1`)

	page.do(chromedp.SendKeys(chromedp.CSS("#search"), "app099"))
	page.until(visibleRows + `.length === 10`)
	contains(t, page.text("#service-count"), "10 of 1000")
}
