package test

import (
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func TestARestrictionInMetaHoldsThoughTwoInterpolatedNamesFit(t *testing.T) {
	s := newRoutingStack(t)
	s.start()
	app := s.origin().address
	open, admin := tagged("${NOMAD_JOB_NAME}", "domain=shop.test"), tagged("${NOMAD_JOB_NAME}-admin", "domain=admin.test")
	admin.Meta = map[string]string{"haproxy_allow": "127.0.0.6"}
	s.nomad.Run(testbed.Job{ID: "shop", Services: append(testbed.At(open, app), testbed.At(admin, app)...)})
	s.await(visit{url: "http://shop.test/", status: 200}, visit{url: "http://admin.test/", from: "127.0.0.6", status: 200})
	s.await(visit{url: "http://admin.test/", status: 403})
}
