package looptest

import (
	"encoding/base64"
	"encoding/hex"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// reveals reports whether a text holds a secret: as it is, escaped for a URL, in hex, or anywhere within base64.
func reveals(text, secret string) bool {
	spellings := []string{secret, url.QueryEscape(secret), hex.EncodeToString([]byte(secret))}
	// Base64 takes three bytes at a time, and the secret may start at any of them.
	for skipped := range 3 {
		groups := []byte(secret[skipped:])
		groups = groups[:len(groups)/3*3]
		standard := base64.StdEncoding.EncodeToString(groups)
		spellings = append(spellings, standard, url.QueryEscape(standard), base64.URLEncoding.EncodeToString(groups))
	}
	return slices.ContainsFunc(spellings, func(spelling string) bool { return strings.Contains(text, spelling) })
}

func TestNoDescriptionHoldsAHashOrAHeaderValue(t *testing.T) {
	s := prepareStack(t)
	statistics := s.Listener()
	s.WriteOperatorConfig("\nfrontend statistics\n  bind " + statistics + "\n  stats enable\n  stats uri /\n  stats show-desc\n  stats show-legends\n")
	s.HAProxy.Start()
	s.flags.HTTPBind = s.Ingress
	s.writeUsers("ann:" + secretHash)
	s.configurePolicies("staff: {basic_auth: {users_file: staff.users}, request_headers: {X-Key: policyRequestValue}, response_headers: {X-Seal: policyResponseValue}}")
	app := s.Origin().Address
	s.register("default", rig.Tagged("web", "domain=web.test", "policies=staff"), app)
	s.register("default", withMiddlewares("mixed", "key,staff@file", "m.key.headers.customrequestheaders.X-Tag=tagRequestValue"), app)
	s.register("default", withMiddlewares("tags", "members,seal",
		"m.members.basicauth.users=bob:"+changedHash, "m.seal.headers.customresponseheaders.X-Seal=tagResponseValue"), app)
	s.start()
	s.Await(
		visit{URL: "http://web.test", Sends: loginAs("ann", "secret"), Status: 200, Wants: rig.Headers("Got-X-Key: policyRequestValue", "X-Seal: policyResponseValue")},
		visit{URL: "http://mixed.test", Sends: loginAs("ann", "secret"), Status: 200, Wants: rig.Headers("Got-X-Tag: tagRequestValue")},
		visit{URL: "http://tags.test", Sends: loginAs("bob", "changed"), Status: 200, Wants: rig.Headers("X-Seal: tagResponseValue")},
	)

	page := s.Try(visit{To: statistics, URL: "http://statistics/"}).Body
	if !strings.Contains(page, rig.WebBackend) {
		t.Fatalf("the statistics page lacks our backend: %.200q", page)
	}
	descriptions := regexp.MustCompile(`(?m)^\s*description .*$`).FindAllString(testbed.ReadFile(t, s.HAProxy.BackendsFile), -1)
	const digestStart = len("$2a$10$") + 22
	secrets := []string{secretHash[digestStart:], changedHash[digestStart:], "policyRequestValue", "policyResponseValue", "tagRequestValue", "tagResponseValue"}
	for where, text := range map[string]string{"the statistics page": page, "a description": strings.Join(descriptions, "\n")} {
		for _, secret := range secrets {
			if reveals(text, secret) {
				t.Errorf("%s holds %s", where, secret)
			}
		}
	}
}

func TestNoFileThatOthersCanReadHoldsARequestHeadersValue(t *testing.T) {
	t.Parallel()
	const secret = "valueForTheAppAlone"
	for dialect, service := range map[string]testbed.Service{
		"policy":     rig.Tagged("web", "domain=web.test", "policies=keyed"),
		"middleware": withMiddlewares("web", "key", "m.key.headers.customrequestheaders.X-Key="+secret),
	} {
		t.Run(dialect, func(t *testing.T) {
			s := newRoutingStack(t)
			testbed.Must(t, os.Chmod(s.HAProxy.BackendsFile, 0o644))
			s.configurePolicies()
			if dialect == "policy" {
				s.configurePolicies("keyed: {request_headers: {X-Key: " + secret + "}}")
			}
			s.register("default", service, s.Origin().Address)
			s.start()
			s.Await(visit{URL: "http://web.test", Status: 200, Wants: rig.Headers("Got-X-Key: " + secret)})
			s.stop()

			files, err := os.ReadDir(s.HAProxy.Dir)
			testbed.Must(t, err)
			for _, file := range files {
				info, err := file.Info()
				testbed.Must(t, err)
				if mode := info.Mode(); mode.IsRegular() && mode&0o004 != 0 && reveals(testbed.ReadFile(t, filepath.Join(s.HAProxy.Dir, file.Name())), secret) {
					t.Errorf("%s holds the value, and has the mode %v", file.Name(), mode)
				}
			}
		})
	}
}
