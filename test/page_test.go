package test

import (
	"fmt"
	"net/http"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/browser"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func TestThePageOnARealCluster(t *testing.T) {
	s := newRoutingStack(t)
	chromium, address := browser.Start(t), "http://"+testbed.Loopback(s.restPort)+"/"
	s.start()
	s.register("default", tagged("shop", "domain=shop.test"), s.addresses(2)...)
	s.waitForAnswer("shop.test", "/", http.StatusOK, "")

	refused := browser.Open(chromium, t, "about:blank")
	refused.LogIn(address, "admin", "wrong")
	refused.Until(`document.body.textContent.includes("You are not logged in")`)

	page := browser.Open(chromium, t, "about:blank")
	page.LogIn(address, "admin", "letmein")
	says := func(selector, text string) {
		t.Helper()
		page.Until(fmt.Sprintf(`all(%q).some((node) => node.checkVisibility() && node.textContent.includes(%q))`, selector, text))
	}
	says("#totals", "2 of 2 servers up")
	says("#entrypoints", s.ingress)
	load := s.startLoad(s.ingress, "shop.test")
	page.Until(`all(".service .chart").length === 1`)
	page.Do(chromedp.SendKeys(chromedp.CSS("#search"), "shop.test/cart\r"))
	says("#explanation", "shop.test, to nomad-backend-default-shop")

	// The jobs run on.
	s.nomad.Kill()
	says("#offline", "Nomad can't be read. Its services are shown as of")
	says("#updated", "Nomad as of")
	page.Until(`all(".service.stale").length === 1`)
	s.expect(s.command("status"), 0, "Out of date", "Nomad can't be read")
	s.nomad.Restart()
	page.Until(`all("#offline")[0].hidden && all(".service.stale").length === 0`)
	load.lostNothing()

	s.configure("", "enabled: false")
	s.daemon.Signal(syscall.SIGHUP)
	says("#offline", "the source is disabled")
	page.Until(`all(".service.stale").length === 1`)

	s.haproxy.Stop()
	says("#offline", "HAProxy can't be reached")
	says("#totals", "2 servers of unknown state")
}
