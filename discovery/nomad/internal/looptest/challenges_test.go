package looptest

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/native"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// gatedTarget holds back each reload while gate is set, until that channel is closed.
type gatedTarget struct {
	*native.Target
	gate    atomic.Pointer[chan struct{}]
	waiting atomic.Bool
}

func (g *gatedTarget) Reload(ctx context.Context, config plan.Config) (plan.Worker, error) {
	if gate := g.gate.Load(); gate != nil {
		g.waiting.Store(true)
		<-*gate
	}
	return g.Target.Reload(ctx, config)
}

func TestChallengesAreAnsweredOnlyOnceAnHTTPEntrypointHasTheThumbprint(t *testing.T) {
	t.Parallel()
	for name, httpAtFirst := range map[string]bool{"the thumbprint is new": true, "the HTTP entrypoint is new": false} {
		t.Run(name, func(t *testing.T) {
			s := newStack(t)
			target := &gatedTarget{}
			s.wrap = func(inner *native.Target) plan.Target {
				target.Target = inner
				return target
			}
			answers := func() bool {
				answers, err := s.loop.AnswersChallenges(t.Context())
				testbed.Must(t, err)
				return answers
			}
			if httpAtFirst {
				s.flags.HTTPBind = s.Ingress
			} else {
				s.flags.ACMEThumbprint = "print"
			}
			s.configure("haproxy_nomad:\n  entrypoints: {db: {bind: '" + s.Listener() + "', mode: tcp}}\n")
			s.start()
			s.web(s.Origin().Address)
			s.waitUntilReady()

			gate := make(chan struct{})
			open := sync.OnceFunc(func() { close(gate) })
			defer open()
			target.gate.Store(&gate)
			s.flags.HTTPBind, s.flags.ACMEThumbprint = s.Ingress, "print"
			s.readConfig()
			s.Eventually("the reload has begun", func() error { return rig.Same(target.waiting.Load(), true) })
			if answers() {
				t.Error("challenges count as answered before the reload")
			}

			open()
			s.Eventually("challenges count as answered", func() error { return rig.Same(answers(), true) })
			s.Check(visit{URL: "http://web.test/.well-known/acme-challenge/token", Status: 200, Body: "token.print"})
		})
	}
}
