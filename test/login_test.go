package test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/browser"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// manualBlock gives the first block of a page that has a text.
func (s *stack) manualBlock(page, language, text string) string {
	s.Helper()
	blocks := s.manualBlocks(page, language)
	at := slices.IndexFunc(blocks, func(block string) bool { return strings.Contains(block, text) })
	if at < 0 {
		s.Fatalf("%s has no %s block with %q", page, language, text)
	}
	return blocks[at]
}

func TestABrowserLogsInToOAuth2ProxyWithTheManualsExample(t *testing.T) {
	oauth2Proxy := testbed.OptionalProgram(t, "OAUTH2_PROXY_BIN", "oauth2-proxy")
	s := newEdgeStack(t)
	provider, address := testbed.StartIdentityProvider(t), s.listener()
	cmd := exec.Command(oauth2Proxy, append(strings.Fields(s.manualBlock("../docs/edge.md", "text", "--reverse-proxy")),
		"--http-address="+address, "--provider=oidc", "--oidc-issuer-url="+provider.URL, "--client-id="+testbed.OIDCClient, "--client-secret=secret",
		"--cookie-secret=0123456789abcdef0123456789abcdef", "--cookie-refresh=1s", "--trusted-ip=192.0.2.1")...)
	cmd.Env = testbed.Environment()
	testbed.Start(t, cmd)
	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		token := r.Header.Get("X-Auth-Request-Access-Token")
		fmt.Fprintf(w, "%s at %s with a long token %t, sent %d", r.Header.Get("X-Auth-Request-Email"), r.RequestURI, len(token) > 3500, len(body))
	}))
	defer app.Close()
	s.nomad.CreateNamespace("auth")
	s.register("auth", testbed.Service{Name: "oauth2-proxy"}, address)
	s.serve("wiki", app.Listener.Addr().String(), "policies=oauth2-proxy")
	s.run(s.manualBlock("../docs/edge.md", "yaml", "oauth2-proxy"))
	s.awaitStatus("https://wiki.example.com/", http.StatusFound)
	s.awaitStatus("https://wiki.example.com/", http.StatusFound, "X-Real-Ip: 192.0.2.1")

	page := browser.Open(browser.StartFor(t, "example.com", s.secure), t, "https://wiki.example.com/page?a=1")
	page.Until(`all("button").length == 1`)
	page.Do(chromedp.Click(chromedp.CSS("button")))
	page.Until(`document.body.textContent == "ann@example.com at /page?a=1 with a long token true, sent 0"`)

	// oauth2-proxy renews the session after a second. The browser must get each part of its cookie, and then still get in.
	session := func() string { return page.Cookies("https://wiki.example.com/") }
	first := session()
	if parts := strings.Count(first, "_oauth2_proxy_"); parts < 2 {
		t.Errorf("the session has %d parts", parts)
	}
	post := `(async () => { document.body.textContent = await (await fetch("/save", {method: "POST", body: "b".repeat(200000)})).text() })()`
	for range 2 {
		s.eventually("the session is renewed", func() error {
			page.Run(post)
			return same(session() != first, true)
		})
		page.Until(`document.body.textContent == "ann@example.com at /save with a long token true, sent 200000"`)
		first = session()
	}
}
