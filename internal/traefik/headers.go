package traefik

import (
	"fmt"
	"maps"
	"math"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/policy"
)

// readHeaders takes the options of the headers middleware.
func readHeaders(f *fields, m *Middleware) {
	if request := f.under("customrequestheaders."); len(request) > 0 {
		m.add(policy.RequestHeaders(request))
	}
	reply := map[string]string{}
	maps.Copy(reply, f.under("customresponseheaders."))
	for key, header := range map[string][2]string{
		"framedeny": {"x-frame-options", "DENY"}, "contenttypenosniff": {"x-content-type-options", "nosniff"}, "browserxssfilter": {"x-xss-protection", "1; mode=block"},
	} {
		if f.flag(key) {
			reply[header[0]] = header[1]
		}
	}
	for key, name := range map[string]string{
		"customframeoptionsvalue": "x-frame-options", "custombrowserxssvalue": "x-xss-protection", "referrerpolicy": "referrer-policy",
		"contentsecuritypolicy": "content-security-policy", "contentsecuritypolicyreportonly": "content-security-policy-report-only",
		"permissionspolicy": "permissions-policy", "featurepolicy": "feature-policy",
	} {
		if value := f.text(key); value != "" {
			reply[name] = value
		}
	}
	if hsts, always := readHSTS(f), f.flag("forcestsheader"); always && hsts != "" {
		reply["strict-transport-security"] = hsts
	} else if hsts != "" {
		m.add(policy.HSTS(hsts))
	}
	if len(reply) > 0 {
		m.add(policy.ResponseHeaders(reply))
	}
	if cors := readCORS(f); len(cors.Origins) > 0 {
		m.add(cors)
	}
	if temporary := f.flag("ssltemporaryredirect"); f.flag("sslredirect") || temporary {
		m.add(policy.Redirect{FromScheme: "http", Scheme: "https", Permanent: !temporary})
	}
	// Traefik 3 ignores these keys.
	f.text("sslhost")
	f.text("sslforcehost")
	f.only("isdevelopment", "false")
	f.only("sslproxyheaders.x-forwarded-proto", "https")
	// The next key matters only with allowedhosts, which is refused.
	f.text("hostsproxyheaders")
}

func readHSTS(f *fields) string {
	seconds := f.number("stsseconds", 0, math.MaxInt32)
	value := fmt.Sprintf("max-age=%d", seconds)
	if f.flag("stsincludesubdomains") {
		value += "; includeSubDomains"
	}
	if f.flag("stspreload") {
		value += "; preload"
	}
	if seconds == 0 {
		return ""
	}
	return value
}

func readCORS(f *fields) policy.CORS {
	// To Traefik, an empty list allows only what a browser sends without asking. To a policy, it allows everything. So an empty
	// list is replaced by one harmless value.
	listOr := func(key, harmless string) []string {
		if items := f.list(key); len(items) > 0 {
			return items
		}
		return []string{harmless}
	}
	f.flag("addvaryheader")
	return policy.CORS{
		Origins: f.list("accesscontrolalloworiginlist"), Methods: listOr("accesscontrolallowmethods", "GET"), Headers: listOr("accesscontrolallowheaders", "Accept"),
		Expose: f.list("accesscontrolexposeheaders"), Credentials: f.flag("accesscontrolallowcredentials"),
		MaxAge: time.Duration(f.number("accesscontrolmaxage", 0, math.MaxInt32)) * time.Second,
	}
}
