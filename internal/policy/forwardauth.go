package policy

import (
	"cmp"
	"errors"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	native "github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/rules"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// AuthServerPrefix starts the name of an AuthServer's backend. No service's backend
// has a dot at this position, so the names can't collide.
const AuthServerPrefix = convention.BackendPrefix + ".auth-"

// ForwardAuth lets in the requests that an auth service accepts. A Lua script in HAProxy asks that service.
type ForwardAuth struct {
	models.ForwardAuth
	// Backend names the backend of Service. It is empty while Service has no backend, and every request then gets 503.
	Backend string `json:"backend,omitempty"`
	// IP, if set, is the address to connect to in place of the host of URL.
	IP string `json:"ip,omitempty"`
	// HeaderPatterns select further headers to copy from the auth service's reply. If the client sends such a header itself,
	// the auth service gets it, but the app does not.
	HeaderPatterns []NamePattern `json:"header_patterns,omitempty"`
	// ResolvesLocation resolves a relative Location in the auth service's refusal against URL, as Traefik does.
	ResolvesLocation bool `json:"resolves_location,omitempty"`
}

// maxCopiedCookies is how many cookies one reply of an auth service can pass on. Each takes a rule.
const maxCopiedCookies = 8

// AuthServer is the host of a ForwardAuth's URL.
type AuthServer struct {
	Backend string
	// Address is a host or an IP address, with its port.
	Address string
	// TLSName is the name that its certificate must have, or empty for plain HTTP.
	TLSName string
	// CAFile is empty for the system's roots.
	CAFile string
}

var (
	serviceName = regexp.MustCompile(`^[A-Za-z0-9-]{1,128}/[A-Za-z0-9_.-]{1,128}$`)
	cookieName  = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,128}$`)
	// loginPath has no segment that starts with a dot, and nothing that could be spelled in another way.
	loginPath = regexp.MustCompile(`^(/[A-Za-z0-9_~-][A-Za-z0-9_.~-]{0,63}){1,4}/?$`)
	authHost  = regexp.MustCompile(`^[A-Za-z0-9_.:-]+$`)
)

// Check implements Kind.
func (a ForwardAuth) Check() error {
	switch {
	case (a.Service == "") == (a.URL == ""):
		return errors.New("forward_auth needs either service or url")
	case a.Service != "" && !serviceName.MatchString(a.Service):
		return errors.New(`forward_auth's service should be a namespace and a service, such as "auth/authelia"`)
	case a.Source != "" && a.Service == "":
		return errors.New("forward_auth's source goes with service, not with url")
	case a.Backend != "" && !authHost.MatchString(a.Backend), a.IP != "" && !authHost.MatchString(a.IP):
		return errors.New("forward_auth names no valid server")
	}
	if err := a.checkURL(); err != nil {
		return err
	}
	path := a.requestPath()
	if !strings.HasPrefix(path, "/") || len(path) > maxHeaderValue || !printable.MatchString(path) || strings.Contains(path, " ") {
		return errors.New("forward_auth's path should look like /verify")
	}
	var patternTexts []string
	for _, pattern := range a.HeaderPatterns {
		patternTexts = append(patternTexts, pattern.Text)
	}
	return cmp.Or(
		a.checkCAFile(), allMatch("copy_headers", headerName, a.CopyHeaders...), allMatch("copy_cookies", cookieName, a.CopyCookies...),
		allMatch("login_paths", loginPath, a.LoginPaths...), allMatch("the pattern for headers", partOfHeaderName, patternTexts...),
	)
}

func (a ForwardAuth) checkCAFile() error {
	switch {
	case a.CAFile == "":
		return nil
	case a.address().Scheme != "https":
		return errors.New("forward_auth's ca_file goes with an https url")
	}
	return convention.CheckPath(a.CAFile)
}

// HostName returns the host name in URL, or "" if the host is an IP address.
func (a ForwardAuth) HostName() string {
	host := a.address().Hostname()
	if net.ParseIP(host) != nil {
		return ""
	}
	return host
}

func (a ForwardAuth) checkURL() error {
	if a.URL == "" {
		return nil
	}
	address, err := url.Parse(a.URL)
	if err != nil || address.Scheme != "http" && address.Scheme != "https" || address.User != nil || !authHost.MatchString(address.Hostname()) {
		return errors.New("forward_auth's url should look like http://host:port/path, without a password")
	}
	if port, err := strconv.ParseUint(cmp.Or(address.Port(), "1"), 10, 16); err != nil || port == 0 {
		return errors.New("forward_auth's url has no valid port")
	}
	return nil
}

// address parses URL, which must have passed checkURL.
func (a ForwardAuth) address() *url.URL {
	address, _ := url.Parse(a.URL)
	return address
}

func (a ForwardAuth) requestPath() string { return cmp.Or(a.Path, a.address().RequestURI()) }

// Asks returns the name of the backend that holds the auth service's servers. It returns "" while Service has no backend.
func (a ForwardAuth) Asks() string {
	if a.URL == "" {
		return a.Backend
	}
	return AuthServerPrefix + convention.Digest(a.address().Scheme+a.address().Host+a.IP+a.CAFile)
}

func (a ForwardAuth) server() AuthServer {
	address := a.address()
	server, usualPort := AuthServer{Backend: a.Asks(), CAFile: a.CAFile}, "80"
	if address.Scheme == "https" {
		server.TLSName, usualPort = address.Hostname(), "443"
	}
	server.Address = net.JoinHostPort(cmp.Or(a.IP, address.Hostname()), cmp.Or(address.Port(), usualPort))
	return server
}

// Traits implements Kind. The kind is not Public, since its URL or path may hold an API key.
func (ForwardAuth) Traits() Traits {
	return Traits{Key: "forward_auth", Summary: "forward auth", Effect: KeepsOut}
}

// Render implements Kind. The variables are the script's arguments and its result.
func (a ForwardAuth) Render(b *Builder) {
	backend := a.Asks()
	if backend == "" {
		b.Deny(http.StatusServiceUnavailable, b.When)
		return
	}
	host := "req.fhdr(host)"
	if a.URL != "" {
		host = rules.Text(a.address().Host)
		b.Needs.AuthServers = append(b.Needs.AuthServers, a.server())
	}
	b.Needs.AuthBackends = append(b.Needs.AuthBackends, backend)

	when := b.When
	if len(a.LoginPaths) > 0 {
		// A login path skips the check only if the request is routed to the auth service itself. So a
		// route to an app is never exempt.
		toAuthService := rules.Test(rules.Value("route")+",field(1,:)", "str "+backend)
		b.Mark(b.Own("logs_in"), b.When+rules.Test("path", "beg "+strings.Join(a.LoginPaths, " "))+toAuthService)
		when += rules.Not(rules.Has(b.Own("logs_in")))
	}
	b.Unset("auth_passed", when)
	b.Set("auth_host", host, when)
	b.Set("auth_settings", rules.Text(a.scriptSettings(b.Own("cookie"))), when)
	b.Request(when, native.HTTPRequestRule{Type: "lua", LuaAction: "nomad_forward_auth"})
	// HAProxy makes the map for the script's results only if some rule names it.
	b.Set("auth_passed", "str(unused),map("+convention.AuthResultsMap+")", "{ always_false }")
	// HAProxy goes on to the next rule even if the script fails. So refuse unless the script has set auth_passed.
	b.Deny(http.StatusServiceUnavailable, when+rules.Not(rules.Has("auth_passed")))
	if len(a.CopyCookies) == 0 {
		return
	}
	// A renewed cookie goes with any reply, HAProxy's own included, since the old one may be valid no longer.
	for i := range maxCopiedCookies {
		cookie := b.Own("cookie") + strconv.Itoa(i+1)
		b.After(b.When+rules.Has(cookie), native.HTTPAfterResponseRule{Type: "add-header", HdrName: "Set-Cookie", HdrFormat: rules.Format(rules.Value(cookie))})
	}
}

// scriptSettings returns the settings in the form that the Lua function settings_of parses. cookieVariable is the prefix for
// the names of the variables that receive the copied cookies.
func (a ForwardAuth) scriptSettings(cookieVariable string) string {
	words := append([]string{a.Asks(), a.requestPath()}, a.CopyHeaders...)
	for _, pattern := range a.HeaderPatterns {
		words = append(words, "pattern="+pattern.forLua())
	}
	for _, name := range a.CopyCookies {
		words = append(words, "cookie="+name)
	}
	if len(a.CopyCookies) > 0 {
		words = append(words, "cookie_variable="+rules.Variable(cookieVariable), "most_cookies="+strconv.Itoa(maxCopiedCookies))
	}
	if a.ResolvesLocation {
		words = append(words, "origin="+a.address().Scheme+"://"+a.address().Host)
	}
	return strings.Join(words, " ")
}
