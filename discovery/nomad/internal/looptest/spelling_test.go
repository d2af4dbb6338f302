package looptest

import (
	"net/http"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func TestNoSpellingOfARestrictedPathReachesItsOpenParent(t *testing.T) {
	for name, more := range map[string]string{"alone": "", "under a policy that all routes have": "  namespace_policies: {default: [marked]}\n"} {
		t.Run(name, func(t *testing.T) {
			s := newRoutingStack(t)
			s.configure("haproxy_nomad:\n  policies: {office: {allow: [127.0.0.6]}, marked: {response_headers: {X-Mark: a}}}\n" + more)
			s.start()
			app := s.Origin().Address
			s.register("default", rig.Tagged("site", "domain=site.test"), app)
			s.register("default", rig.Tagged("docs", "route=site.test/docs", "route=site.test/admin/my%20docs"), app)
			s.register("default", rig.Tagged("admin", "route=site.test/admin", "route=site.test/top%20secret", "route=site.test/caf%C3%A9", "policies=office"), app)
			s.WaitForProblem("default/admin", "other than %20")
			s.Await(visit{URL: "http://site.test/admin", Status: 403}, visit{URL: "http://site.test/", Status: 200}, visit{URL: "http://site.test/admin/my%20docs", Status: 200})
			for path, want := range map[string]int{
				"/%61dmin": 400, "//admin": 400, "/./admin": 400, "/admin;x": 400, "/admin%2fusers": 400, "/%61dmin/%zz": 400, "/%61dmin/%": 400,
				"/admin%00.png": 400, "/a%00b": 200, "/;a%2fb/admin": 400, `/admin\users`: 400, "/admin%5Cusers": 400, `/\admin`: 400, `/a\b`: 200, "/a;b=%2fc": 200,
				"/admin/a%20b": 403, "/a%20b": 200, "//docs": 200, "/docs;id=1": 200, "/administrator;x": 200, "/admin/my%20docs/a": 200,
				"/top%20secret": 403, "//top%20secret": 400, "/%74op%20secret": 400, "/caf%C3%A9": 404,
			} {
				if got := rig.RawRequest(t, "tcp", s.Ingress, "GET "+path+" HTTP/1.1\r\nHost: site.test\r\n\r\n"); got != want {
					t.Errorf("%s gives %d, want %d", path, got, want)
				}
			}
			// Where a buffer fills up depends on the length.
			for count := 1600; count < 2400; count += 133 {
				long := strings.Repeat("%D0%B0", count)
				for path, want := range map[string]int{"//admin/" + long: 400, "/;" + long + "/admin": 400, "/%3Bx" + long + "%2Fadmin": 400, "/wiki/" + long: 200} {
					if got := rig.RawRequest(t, "tcp", s.Ingress, "GET "+path+" HTTP/1.1\r\nHost: site.test\r\n\r\n"); got != want {
						t.Errorf("%.20s with %d bytes gives %d, want %d", path, len(path), got, want)
					}
				}
			}
		})
	}
}

func TestNoSpellingLeavesItsRoute(t *testing.T) {
	s := prepareStack(t)
	own := s.Listener()
	testbed.WriteFile(t, s.HAProxy.RoutesMap, "")
	s.WriteOperatorConfig("frontend own\n  bind " + own + "\n" + testbed.ReleasedRoutingLines(s.HAProxy.RoutesMap))
	s.HAProxy.Start()
	s.flags.HTTPBind = s.Ingress
	s.start()
	o := s.Origin()
	s.register("default", testbed.Service{Name: "web", Tags: []string{"haproxy.domain=web.test", "haproxy.path=/public"}}, o.Address)
	s.WaitForAnswer("web.test", "/public", http.StatusOK, o.Address)
	s.WaitForOneWorker()
	for _, address := range []string{s.Ingress, own} {
		get := func(path, host string) int {
			return rig.RawRequest(t, "tcp", address, "GET "+path+" HTTP/1.1\r\nHost: "+host+"\r\nConnection: close\r\n\r\n")
		}
		before := o.Requests.Load()
		for _, path := range []string{
			"/../private", "/%2e%2e/private", "/..%2fprivate", "/.%2E/private", "/..", "/x/..%5C..%5Cprivate", `/..\private`,
			"/..;/private", "/%252e%252e/private", "/x%2f..%2f..%2fprivate", "/..?x",
		} {
			if status := get("/public"+path, "web.test"); status != http.StatusBadRequest {
				t.Errorf("%s: /public%s gives %d", address, path, status)
			}
		}
		for _, host := range []string{"other.test,web.test", "web.test/x", "web.test:80@other.test", "web.test:x"} {
			if status := get("/public", host); status == http.StatusOK {
				t.Errorf("%s: host %s is served", address, host)
			}
		}
		testbed.Must(t, rig.Same(o.Requests.Load(), before))
		for _, path := range []string{"/public/a..b", "/public/..a", "/public/a%2fb", "/public/?up=/../", "/public/.../x", "http://WEB.test.:80/public"} {
			if status := get(path, "WEB.test.:80"); status != http.StatusOK {
				t.Errorf("%s: %s gives %d", address, path, status)
			}
		}
	}
}
