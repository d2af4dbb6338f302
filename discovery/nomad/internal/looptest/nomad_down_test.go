package looptest

import (
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
)

func TestAPolicyAmongMiddlewaresIsNarrowedWhileNomadIsDown(t *testing.T) {
	s := newRoutingStack(t)
	s.configurePolicies("office: {allow: [127.0.0.6, 127.0.0.8]}")
	s.register("default", withMiddlewares("web", "mark,office@file", "m.mark.headers.customresponseheaders.X-Mark=tag"), s.Origin().Address)
	s.start()
	staying := visit{URL: "http://web.test", From: "127.0.0.6", Status: 200, Wants: rig.Headers("X-Mark: tag")}
	s.Await(staying, visit{URL: "http://web.test", From: "127.0.0.8", Status: 200})

	s.stop()
	s.goDown()
	s.configurePolicies("office: {allow: [127.0.0.6]}")
	s.start()
	removed := visit{URL: "http://web.test", From: "127.0.0.8", Status: 403}
	s.Await(removed, staying)

	s.stop()
	s.HAProxy.Reload()
	s.WaitForOneWorker()
	s.Check(removed, staying)
}
