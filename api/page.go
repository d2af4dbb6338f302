package api

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"net/http"
	"strings"
)

var (
	//go:embed page/index.html
	pageHTML string
	//go:embed page/style.css
	pageStyle string
	//go:embed page/login.html
	loginHTML string
	//go:embed page/*.js
	pageScripts embed.FS
)

// page is the status page with its style and script inside, so that it works at
// any path, with or without a trailing slash.
type page struct {
	body   []byte
	policy string
}

func newPage() page {
	pageScript := "\"use strict\";\n"
	// The order matters: main.js starts the page, so it comes last.
	for _, name := range []string{"read", "elements", "search", "traffic", "services", "problems", "tables", "explain", "main"} {
		// Reading an embedded file can't fail.
		text, _ := pageScripts.ReadFile("page/" + name + ".js")
		pageScript += string(text)
	}
	body := strings.NewReplacer(
		"<style></style>", "<style>"+pageStyle+"</style>",
		"<script></script>", "<script>"+pageScript+"</script>",
	).Replace(pageHTML)
	policy := []string{
		"default-src 'none'",
		"style-src " + hashSource(pageStyle),
		"script-src " + hashSource(pageScript),
		"connect-src 'self'",
		"img-src data:",
		"base-uri 'none'",
		"form-action 'none'",
		"frame-ancestors 'none'",
		// The browser itself then refuses to parse a string as HTML.
		"require-trusted-types-for 'script'",
		"trusted-types 'none'",
	}
	return page{[]byte(body), strings.Join(policy, "; ")}
}

// hashSource returns the Content-Security-Policy source that allows an inline script or style. It hashes the text as a browser
// sees it, with each CRLF turned into LF.
func hashSource(text string) string {
	sum := sha256.Sum256([]byte(strings.ReplaceAll(text, "\r\n", "\n")))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

func (p page) serve(w http.ResponseWriter, _ *http.Request) error {
	w.Header().Set("Content-Security-Policy", p.policy)
	write(w, http.StatusOK, "text/html; charset=utf-8", p.body)
	return nil
}
