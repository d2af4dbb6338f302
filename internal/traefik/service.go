package traefik

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/options"
)

// Service is a service in Traefik's sense, as one instance's tags define it. A router reaches all instances that define its
// service.
type Service struct {
	// Name identifies the service across instances. Instances whose services have the same Name share their routers.
	Name string
	// Port and CheckPort, unless they are 0, replace the instance's own port for traffic and for checks.
	Port, CheckPort uint16
	// Tags are the service's settings, translated into our own tags.
	Tags options.Raw

	terms []routerTerm
	// isCanary means that the service gets no route that other instances have asked for.
	isCanary bool
	// keepsOut means that a router of the service is refused, and may have been meant to restrict access to it.
	keepsOut bool
	fault    error
}

func (r *resolver) readService(at element, values map[string]string) *Service {
	s := &Service{Name: at.key(), Tags: options.Raw{"mode": {"http"}}}
	set := func(key, value string) {
		if value != "" {
			s.Tags[key] = []string{value}
		}
	}
	all := newFields(values)
	f := newFields(all.under("loadbalancer."))
	s.Port = uint16(f.number("server.port", 1, math.MaxUint16))
	if at.tcp {
		set("mode", "tcp")
		set("send-proxy", f.text("proxyprotocol.version"))
		f.text("terminationdelay")
		f.only("server.tls", "false")
	} else {
		r.readBalancer(f, set)
		readCookie(f, set)
		f.only("healthcheck.scheme", cmp.Or(strings.ToLower(values["loadbalancer.server.scheme"]), "http"))
		f.only("healthcheck.method", "get")
		f.only("healthcheck.mode", "http")
		f.duration("healthcheck.timeout")
		f.duration("healthcheck.unhealthyinterval")
		f.flag("healthcheck.followredirects")
		if path := f.text("healthcheck.path"); path != "" {
			set("check.path", "/"+strings.TrimPrefix(path, "/"))
		}
		set("check.host", f.text("healthcheck.hostname"))
		if interval := f.duration("healthcheck.interval"); interval > 0 {
			set("check.interval", min(max(interval, options.MinCheckInterval), time.Hour).String())
		}
		s.CheckPort = uint16(f.number("healthcheck.port", 0, math.MaxUint16))
	}
	s.Tags = options.Overlay(s.Tags, r.Own)
	if err := cmp.Or(all.err(), f.err(), r.Parse(s.Tags).Fault); err != nil {
		s.fault, s.Tags = fmt.Errorf("service %s: %w", at, err), options.Overlay(r.Own)
		if !at.tcp {
			set("mode", "http")
		}
	}
	return s
}

func (r *resolver) readBalancer(f *fields, set func(key, value string)) {
	transport := strings.TrimSuffix(strings.ToLower(cmp.Or(f.values["serverstransport"], "default")), "@file")
	unverified := slices.Contains(r.UnverifiedTransports, transport)
	switch scheme := strings.ToLower(f.text("server.scheme")); scheme {
	case "", "http":
	case "https":
		if unverified {
			set("ssl", "noverify")
			break
		}
		set("ssl", "verify")
		if r.Own["ssl"] == nil && r.Parse(options.Raw{"ssl": {"verify"}}).Fault != nil {
			f.fail("scheme https needs the operator's --backend-ca-file, or %.64s in --unverified-transports, or haproxy.ssl=noverify", transport)
		}
	case "h2c":
		set("proto", "h2")
	default:
		f.fail("the scheme %.20q is not http, https or h2c", scheme)
	}
	if r.Own["ssl"] != nil || unverified {
		f.text("serverstransport")
	}
	set("weight", f.text("server.weight"))
	f.only("passhostheader", "true")
	f.only("strategy", "wrr")
	// This key is ignored, since HAProxy passes on each piece of a reply at once.
	f.text("responseforwarding.flushinterval")
}

func readCookie(f *fields, set func(key, value string)) {
	cookie := newFields(f.under("sticky.cookie."))
	// Alone, this key sets no cookie in Traefik either.
	f.text("sticky")
	if !f.flag("sticky.cookie") && len(cookie.values) == 0 {
		return
	}
	set("cookie", cmp.Or(cookie.text("name"), "true"))
	var attributes []string
	if cookie.flag("secure") {
		attributes = append(attributes, "Secure")
	}
	for _, attribute := range [][2]string{{"samesite", "SameSite="}, {"maxage", "Max-Age="}} {
		if value := cookie.text(attribute[0]); value != "" && value != "0" {
			attributes = append(attributes, attribute[1]+value)
		}
	}
	set("cookie.attributes", strings.Join(attributes, ","))
	cookie.flag("httponly")
	cookie.only("path", "/")
	if err := cookie.err(); err != nil {
		f.fail("sticky.cookie: %w", err)
	}
}
