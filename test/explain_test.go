package test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
)

func TestExplainRefusesTheSpellingsThatHAProxyDoes(t *testing.T) {
	for name, more := range map[string]string{"alone": "", "under a policy that all routes have": "  namespace_policies: {default: [marked]}\n"} {
		t.Run(name, func(t *testing.T) {
			s := newRoutingStack(t)
			s.configure("haproxy_nomad:\n  policies: {office: {allow: [127.0.0.6]}, marked: {response_headers: {X-Mark: a}}}\n" + more)
			s.start()
			app := s.origin().address
			s.register("default", tagged("site", "domain=site.test"), app)
			s.register("default", tagged("docs", "route=site.test/docs", "route=site.test/admin/my%20docs"), app)
			s.register("default", tagged("admin", "route=site.test/admin", "route=site.test/top%20secret", "route=site.test/caf%C3%A9", "policies=office"), app)
			s.waitForProblem("default/admin", "other than %20")
			s.await(visit{url: "http://site.test/admin", status: 403}, visit{url: "http://site.test/", status: 200}, visit{url: "http://site.test/admin/my%20docs", status: 200})
			s.expectSoon(s.command("explain", urlOn(s.ingress, "site.test", "/%74op%20secret")), 1, "as /top%20secret", "400")
			for escape := range 256 {
				for _, spelling := range []string{"/admin%%%02x", "/admin%%%02Xx", "/%%%02xadmin", "/docs/.%%%02x/admin", "/docs/..%%%02xadmin"} {
					s.explainsRefusalAsHAProxyDoes("site.test", fmt.Sprintf(spelling, escape))
				}
			}
		})
	}
}

func (s *stack) explainsRefusalAsHAProxyDoes(host, path string) {
	s.Helper()
	status := rawRequest(s.T, "tcp", s.ingress, "GET "+path+" HTTP/1.1\r\nHost: "+host+"\r\n\r\n")
	explanation := s.rest(http.MethodGet, "/v3/explain?url="+url.QueryEscape(urlOn(s.ingress, host, path)), "", http.StatusOK)
	if strings.Contains(explanation, "the reply is 400") != (status == http.StatusBadRequest) {
		s.Errorf("%s gives %d, and is explained as %s", path, status, explanation)
	}
}
