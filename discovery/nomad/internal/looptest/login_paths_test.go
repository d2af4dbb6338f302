package looptest

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// loginPages serves what is under /oauth2/, and otherwise sends everyone there.
func loginPages(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/" {
		http.Redirect(w, r, "/oauth2/start", http.StatusFound)
		return
	}
	fmt.Fprint(w, "login at ", r.Host, r.RequestURI)
}

func login(host string) visit {
	return visit{URL: "http://" + host + "/oauth2/start?a", Status: 200, Body: "login at " + host + "/oauth2/start?a"}
}

func TestLoginPathsLeadToTheAuthServiceOnEachHostWithThePolicy(t *testing.T) {
	for _, names := range []string{"service: auth/proxy, path: /", "url: URL"} {
		t.Run(names[:3], func(t *testing.T) {
			s := newRoutingStack(t)
			auth, app := s.startServer(loginPages), s.Origin()
			policy := "sso: {forward_auth: {" + strings.Replace(names, "URL", "'"+auth.URL+"'", 1) + ", login_paths: [/oauth2/]}}"
			s.configurePolicies(policy, "office: {allow: [127.0.0.6]}")
			s.register("auth", rig.Tagged("proxy"), auth.Listener.Addr().String())
			wiki := s.register("default", rig.Tagged("wiki", "domain=wiki.test", "policies=sso"), app.Address)
			s.register("team", rig.Tagged("admin", "route=shop.test/admin", "policies=sso"), app.Address)
			s.register("team", rig.Tagged("shop", "domain=shop.test"), app.Address)
			s.register("default", rig.Tagged("open", "domain=open.test"), app.Address)
			s.register("default", rig.Tagged("inner", "domain=inner.test", "policies=sso,office"), app.Address)
			s.register("default", rig.Tagged("own", "domain=own.test", "route=own.test/oauth2", "policies=sso"), app.Address)
			s.register("default", withMiddlewares("moved", "sso@file"), app.Address)
			s.start()
			s.Await(login("wiki.test"), login("shop.test"), login("moved.test"), visit{URL: "http://open.test/oauth2/start", Status: 200, Body: app.Address})
			requests := app.Requests.Load()
			s.Await(
				visit{URL: "http://wiki.test/oauth2", Status: 302},
				visit{URL: "http://wiki.test/oauth2/../secret", Status: 400},
				visit{URL: "http://wiki.test/oauth2/%2e%2e/secret", Status: 400},
				visit{URL: "http://inner.test/oauth2/start", Status: 403},
				// A job's own route for the path is no way around the login.
				visit{URL: "http://own.test/oauth2/start", Status: 302},
			)
			testbed.Must(t, rig.Same(app.Requests.Load(), requests))
			s.WaitForNoProblem()

			// The stored entries are not taken for claims of the auth service.
			s.stop()
			stop := s.KeepVisiting(login("wiki.test"), 200)
			s.start()
			s.serveNewcomer()
			s.WaitForNoProblem()
			stop()
			wiki.Services[0].Tags = []string{"haproxy.domain=wiki.test"}
			s.run(wiki)
			s.Await(visit{URL: "http://wiki.test/oauth2/start", Status: 200, Body: app.Address}, login("shop.test"))
		})
	}
}

func TestALoginPathKeepsTheOtherPoliciesOfItsEntrypoint(t *testing.T) {
	s := newStack(t)
	auth := s.startServer(loginPages)
	configure := func(version string) {
		s.configure(fmt.Sprintf(`haproxy_nomad:
  entrypoints: {web: {bind: %q, policies: [sso, marked]}}
  policies:
    sso: {forward_auth: {url: %q, login_paths: [/oauth2/]}}
    marked: {response_headers: {Version: %s}}
    small: {max_body: 1MB}
`, s.Ingress, auth.URL, version))
	}
	configure("one")
	s.register("default", rig.Tagged("wiki", "domain=wiki.test"), s.Origin().Address)
	s.register("default", rig.Tagged("files", "domain=files.test", "policies=small"), s.Origin().Address)
	s.start()
	marked := func(host, version string) visit {
		v := login(host)
		v.Wants = rig.Headers("Version: " + version)
		return v
	}
	s.Await(marked("wiki.test", "one"), marked("files.test", "one"), visit{URL: "http://wiki.test/", Status: 302}, visit{URL: "http://files.test/", Status: 302})
	stopOne, stopOther := s.KeepVisiting(login("wiki.test"), 200), s.KeepVisiting(login("files.test"), 200)
	configure("two")
	s.Await(marked("wiki.test", "two"), marked("files.test", "two"))
	// A new service takes another reload, which drops the old rules.
	s.register("default", rig.Routed("new", "new.test"), s.Origin().Address)
	s.Await(marked("new.test", "two"))
	stopOne()
	stopOther()
}
