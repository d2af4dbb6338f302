package looptest

import (
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
)

func TestEachOriginGetsOnlyTheHeadersOfItsOwnCORSPolicy(t *testing.T) {
	s := newRoutingStack(t)
	s.configurePolicies(
		"members: {cors: {origins: ['https://members.test'], credentials: true, methods: [PUT], headers: [X-Member], expose: [X-Secret], max_age: 1m}}",
		"public: {cors: {origins: ['https://public.test'], methods: [GET], headers: [X-Public]}}",
	)
	app := s.Origin().Address
	s.register("default", rig.Tagged("web", "domain=web.test", "policies=members,public"), app)
	s.register("default", withMiddlewares("forwards", "members@file,public@file"), app)
	s.register("default", withMiddlewares("backwards", "mark,public@file,members@file", "m.mark.headers.customresponseheaders.X-Mark=tag"), app)
	s.start()

	const origin, credentials, expose = "Access-Control-Allow-Origin: ", "Access-Control-Allow-Credentials: ", "Access-Control-Expose-Headers: "
	const methods, headers, maxAge = "Access-Control-Allow-Methods: ", "Access-Control-Allow-Headers: ", "Access-Control-Max-Age: "
	for _, url := range []string{"http://web.test", "http://forwards.test", "http://backwards.test"} {
		request := func(from string, wants ...string) visit {
			return visit{URL: url, Sends: rig.Headers("Origin: " + from), Status: 200, Wants: wants}
		}
		preflight := func(from, method, header string, wants ...string) visit {
			sends := rig.Headers("Origin: "+from, "Access-Control-Request-Method: "+method, "Access-Control-Request-Headers: "+header)
			return visit{URL: url, Method: "OPTIONS", Sends: sends, Status: 204, Wants: wants}
		}
		members := preflight("https://members.test", "PUT", "X-Member", origin+"https://members.test", credentials+"true", methods+"PUT", headers+"X-Member", maxAge+"60")
		public := preflight("https://public.test", "GET", "X-Public", origin+"https://public.test", credentials, methods+"GET", headers+"X-Public", maxAge)
		// Among middlewares, the first with CORS answers every preflight, as in Traefik.
		switch url {
		case "http://forwards.test":
			public.Wants = rig.Headers(origin, credentials, methods, headers, maxAge)
		case "http://backwards.test":
			members.Wants = rig.Headers(origin, credentials, methods, headers, maxAge)
		}
		s.Await(visit{URL: url, Status: 200})
		s.Check(
			request("https://members.test", origin+"https://members.test", credentials+"true", expose+"X-Secret"),
			request("https://public.test", origin+"https://public.test", credentials, expose),
			request("https://stranger.test", origin, credentials, expose),
			members, public,
			preflight("https://stranger.test", "PUT", "X-Member", origin, credentials, methods, headers, maxAge),
		)
	}
}
