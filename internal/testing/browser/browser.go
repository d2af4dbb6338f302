// Package browser drives a real Chromium, on loopback.
package browser

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/fetch"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// Start starts Chromium for the length of the test.
func Start(t *testing.T) context.Context {
	t.Helper()
	return start(t, "")
}

// StartFor is Start for a browser that sends the HTTPS requests for all hosts of a domain to a loopback address, and trusts
// any certificate.
func StartFor(t *testing.T, domain, address string) context.Context {
	t.Helper()
	return start(t, "MAP *."+domain+":443 "+address+", ")
}

func start(t *testing.T, hostRules string) context.Context {
	t.Helper()
	path := testbed.OptionalProgram(t, "CHROMIUM_BIN", "chromium")
	options := []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(path),
		chromedp.UserDataDir(t.TempDir()),
		chromedp.WindowSize(1280, 1000),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		// No name resolves, so the browser stays on the loopback address.
		chromedp.Flag("host-resolver-rules", hostRules+"MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		chromedp.Flag("ignore-certificate-errors", hostRules != ""),
	}
	for _, flag := range []string{
		"headless", "disable-gpu", "disable-quic", "no-first-run", "no-proxy-server", "disable-dev-shm-usage",
		"disable-background-networking", "disable-component-update", "disable-sync",
	} {
		options = append(options, chromedp.Flag(flag, true))
	}
	ctx, cancelTimeout := context.WithTimeout(context.Background(), 5*time.Minute)
	ctx, cancelAllocator := chromedp.NewExecAllocator(ctx, options...)
	ctx, _ = chromedp.NewContext(ctx)
	t.Cleanup(func() {
		// A graceful end, so that nothing still writes to the profile.
		if err := chromedp.Cancel(ctx); err != nil {
			t.Logf("closing Chromium: %v", err)
		}
		cancelAllocator()
		cancelTimeout()
	})
	if err := chromedp.Do(ctx); err != nil {
		t.Fatalf("starting Chromium: %v", err)
	}
	return ctx
}

// Tab is an open page.
type Tab struct {
	t   *testing.T
	ctx context.Context
}

// Open opens a URL until the test ends.
func Open(browser context.Context, t *testing.T, url string) Tab {
	t.Helper()
	ctx, cancel := chromedp.NewContext(browser)
	t.Cleanup(cancel)
	page := Tab{t, ctx}
	page.Do(chromedp.Navigate(url))
	return page
}

// Do takes some steps.
func (p Tab) Do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	if err := chromedp.Do(p.ctx, steps...); err != nil {
		p.t.Fatal(err)
	}
}

// Until waits for a JavaScript condition, in which all(selector) lists the
// elements that match.
func (p Tab) Until(condition string) {
	p.t.Helper()
	script := "(() => { const all = (s) => [...document.querySelectorAll(s)]; return (" + condition + `) ? "" : "the page says: " + document.body.textContent; })()`
	// Each try is a call of its own, since a page that is still loading loses a script that waits in it.
	testbed.Eventually(p.t, condition, func() error {
		text, err := chromedp.Run(p.ctx, chromedp.Evaluate[string](script))
		if text != "" {
			return fmt.Errorf("%.2000s", text)
		}
		return err
	})
}

// Text gives that of the first element that matches.
func (p Tab) Text(selector string) string {
	p.t.Helper()
	text, err := chromedp.Run(p.ctx, chromedp.TextContent(chromedp.CSS(selector)))
	if err != nil {
		p.t.Fatal(err)
	}
	return text
}

// Run runs a script, and waits for the promise that it gives.
func (p Tab) Run(script string) {
	p.t.Helper()
	_, err := chromedp.Call(p.ctx, runtime.Evaluate, runtime.EvaluateParams{Expression: script, AwaitPromise: new(true)})
	testbed.Must(p.t, err)
}

// Cookies gives all that the browser has for a URL, sorted.
func (p Tab) Cookies(url string) string {
	p.t.Helper()
	result, err := chromedp.Call(p.ctx, network.GetCookies, network.GetCookiesParams{URLs: []string{url}})
	testbed.Must(p.t, err)
	var pairs []string
	for _, cookie := range result.Cookies {
		pairs = append(pairs, cookie.Name+"="+cookie.Value)
	}
	slices.Sort(pairs)
	return strings.Join(pairs, "; ")
}

// LogIn opens a URL, and answers the browser's one question for a password. Further ones are cancelled, as a user would.
func (p Tab) LogIn(url, user, password string) {
	p.t.Helper()
	var asked atomic.Bool
	testbed.Must(p.t, chromedp.Listen(p.ctx, func(event any) {
		switch event := event.(type) {
		case *fetch.EventRequestPaused:
			go func() {
				_, _ = chromedp.Call(p.ctx, fetch.ContinueRequest, fetch.ContinueRequestParams{RequestID: event.RequestID})
			}()
		case *fetch.EventAuthRequired:
			answer := &fetch.AuthChallengeResponse{Response: "ProvideCredentials", Username: user, Password: password}
			if asked.Swap(true) {
				answer = &fetch.AuthChallengeResponse{Response: "CancelAuth"}
			}
			go func() {
				_, _ = chromedp.Call(p.ctx, fetch.ContinueWithAuth, fetch.ContinueWithAuthParams{RequestID: event.RequestID, AuthChallengeResponse: answer})
			}()
		}
	}))
	_, err := chromedp.Call(p.ctx, fetch.Enable, fetch.EnableParams{HandleAuthRequests: new(true)})
	testbed.Must(p.t, err)
	p.Do(chromedp.Navigate(url))
}

// Screenshot writes a picture of the whole page.
func (p Tab) Screenshot(path string) {
	p.t.Helper()
	picture, err := chromedp.Run(p.ctx, chromedp.FullScreenshot(100))
	testbed.Must(p.t, errors.Join(err, os.WriteFile(path, picture, 0o600)))
}
