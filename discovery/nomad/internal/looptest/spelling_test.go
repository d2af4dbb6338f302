package looptest

import (
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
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
				"/admin%00.png": 400, "/a%00b": 200,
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
