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

// ForwardAuth lets in the requests that an auth service accepts. A Lua script asks it.
type ForwardAuth struct {
	models.ForwardAuth
	// Backend names the backend of Service. While Service has none, every request gets 503.
	Backend string `json:"backend,omitempty"`
	// IP, if set, is the address to connect to in place of the host of URL.
	IP string `json:"ip,omitempty"`
}

// AuthServer is the host of a ForwardAuth's URL.
type AuthServer struct {
	Backend string
	// Address is a host or an IP address, with its port.
	Address string
	// TLSName is the name that its certificate must have, or empty for plain HTTP.
	TLSName string
}

var (
	serviceName = regexp.MustCompile(`^[A-Za-z0-9-]{1,128}/[A-Za-z0-9_.-]{1,128}$`)
	authHost    = regexp.MustCompile(`^[A-Za-z0-9_.:-]+$`)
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
	return allMatch("copy_headers", headerName, a.CopyHeaders...)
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

// Asks names the backend whose servers are asked. It is empty if Service has none.
func (a ForwardAuth) Asks() string {
	if a.URL == "" {
		return a.Backend
	}
	return AuthServerPrefix + convention.Digest(a.address().Scheme+a.address().Host+a.IP)
}

func (a ForwardAuth) server() AuthServer {
	address := a.address()
	server, usualPort := AuthServer{Backend: a.Asks()}, "80"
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

	b.Unset("auth_passed", b.When)
	b.Set("auth_host", host, b.When)
	b.Set("auth_settings", rules.Text(strings.Join(append([]string{backend, a.requestPath()}, a.CopyHeaders...), " ")), b.When)
	b.Request(b.When, native.HTTPRequestRule{Type: "lua", LuaAction: "nomad_forward_auth"})
	// HAProxy makes the map for the script's results only if some rule names it.
	b.Set("auth_passed", "str(unused),map("+convention.AuthResultsMap+")", "{ always_false }")
	// HAProxy goes on to the next rule even if the script fails. So refuse unless the script has set auth_passed.
	b.Deny(http.StatusServiceUnavailable, b.When+rules.Not(rules.Has("auth_passed")))
}
