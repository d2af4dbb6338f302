package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// baseConfig starts the config of each HAProxy that the daemon does not run itself. It leaves maxconn and threads to HAProxy, as the daemon's built-in one does.
const baseConfig = "global\n  " + convention.QuickReloads + `
defaults
  mode http
  timeout connect 5s
  timeout client 60s
  timeout server 60s
`

type entryName string

const (
	ours entryName = "haproxy-nomad"
	// dynamic is the daemon on HAProxy 3.4, where it makes backends at run time, and certificates the daemon with a folder of them.
	dynamic      entryName = "dynamic"
	certificates entryName = "certificates"
	// embedded is a Data Plane API with the provider in it, and stockAPI the daemon driving one without.
	embedded entryName = "embedded"
	stockAPI entryName = "stock-api"
	// sweeping is the daemon while it sweeps Nomad without pause.
	sweeping entryName = "sweeping"
	// floor is the least that any tool must do: one event, one read, one runtime command.
	floor    entryName = "floor"
	template entryName = "template"
	traefik  entryName = "traefik"
	// These two read Consul.
	oursOnConsul    entryName = "consul"
	traefikOnConsul entryName = "traefik-consul"
)

// competes is false for the entries that only put the others' times to add and remove in context.
func (e entryName) competes() bool { return e == ours || e == template || e == traefik }

// takesLoad is true for the entries whose throughput is measured.
func (e entryName) takesLoad() bool { return e == ours || e == traefik || e == floor }

// proxy is an entry that has been started.
type proxy struct {
	// began tells when the cold start began. It is called once that is over.
	began func() time.Time
	// pids are the programs whose memory and time count, if any.
	pids []int
	// started and more, if set, add to the result after the cold start and at the end.
	started, more func(*result)
}

func fromNow() func() time.Time {
	now := time.Now()
	return func() time.Time { return now }
}

func start(a arena, entry entryName) proxy {
	switch entry {
	case ours:
		return startDaemon(a)
	case template:
		return startTemplate(a)
	case traefik:
		return startTraefik(a, nil)
	case oursOnConsul:
		return startDaemonOnConsul(a)
	case traefikOnConsul:
		return startTraefikOnConsul(a)
	case sweeping:
		startSweepingDaemon(a)
	case dynamic:
		d := newDaemon(a)
		d.haproxy.Binary = a.NewHAProxy
		d.start(a.nomad.Address, defaultRetryTimeout)
		return proxy{pids: d.pids()}
	case certificates:
		d := newDaemon(a)
		d.start(a.nomad.Address, defaultRetryTimeout, "--https-bind", testbed.Loopback(testbed.Port(a)), "--cert-dir", writeCertificates(a, a.idle...))
	case embedded, stockAPI:
		startDataPlaneAPI(a, entry)
	case floor:
		startFloor(a)
	}
	return proxy{}
}

func startTraefik(a arena, environment []string, flags ...string) proxy {
	cmd := exec.Command(testbed.Program(a, "TRAEFIK_BIN", "traefik"),
		"--global.checknewversion=false", "--global.sendanonymoususage=false", "--entrypoints.web.address="+a.entrance,
		"--providers.nomad.endpoint.address="+a.nomad.Address, "--providers.nomad.watch=true",
		"--providers.nomad.throttleduration=0s", "--providers.providersthrottleduration=0s")
	cmd.Args, cmd.Dir, cmd.Env = append(cmd.Args, flags...), testbed.Dir(a), testbed.Environment(environment...)
	return proxy{began: fromNow(), pids: []int{testbed.Start(a, cmd).Pid()}}
}

const templateText = `
frontend entrance
  bind %s
  use_backend %%[req.hdr(host)]
{{ range nomadServices }}
backend {{ .Name }}
  balance roundrobin
{{- if eq .Name "measured" }}
  option httpchk GET /health
{{- end }}
{{- range $i, $s := nomadService .Name }}
  server s{{ $i }} {{ $s.Address }}:{{ $s.Port }} check
{{- end }}
{{ end }}`

// reloader runs HAProxy for the template. A master ignores a signal that comes
// during a reload, and would stay behind for good after a burst of changes.
const reloader = `
trap 'stale=yes' USR2
trap 'kill $(cat pid); exit' INT TERM
stale=yes; : >pid
while :; do
  if [ "$stale" ]; then stale=; "$0" -D -f local/haproxy.cfg -p pid -sf $(cat pid); else sleep 1 & wait $!; fi
done`

func startTemplate(a arena) proxy {
	job := testbed.Job{
		ID: "template-" + rand.Text(), Command: "/bin/sh", Args: []string{"-c", reloader, testbed.Program(a, "HAPROXY_BIN", "haproxy")},
		Templates: []testbed.Template{{
			EmbeddedTmpl: baseConfig + fmt.Sprintf(templateText, a.entrance),
			DestPath:     "local/haproxy.cfg", ChangeMode: "signal", ChangeSignal: "SIGUSR2",
		}},
	}
	a.nomad.Run(job)
	a.Cleanup(func() {
		a.nomad.StopJob(job)
		waitUntil(a, "the template's task has ended", func() bool { return a.nomad.Allocations("default", job.ID)[0].ClientStatus != "running" })
	})
	return proxy{began: func() time.Time {
		// Scheduling is left out, as the others need none.
		var allocations []struct {
			TaskStates map[string]struct{ Events []struct{ Time int64 } }
		}
		waitUntil(a, "Nomad reports the template's task", func() bool {
			a.nomad.Call(http.MethodGet, "/v1/job/"+job.ID+"/allocations", nil, &allocations)
			return len(allocations[0].TaskStates["task"].Events) > 0
		})
		return time.Unix(0, allocations[0].TaskStates["task"].Events[0].Time)
	}}
}

func startFloor(a arena) {
	haproxy := testbed.NewHAProxy(a)
	config := baseConfig + fmt.Sprintf("frontend entrance\n bind %s\n use_backend %%[req.hdr(host)]\n"+
		"backend %s\n balance roundrobin\n server first %s\n server second %s disabled\n", a.entrance, measured, a.first, a.second)
	var idle strings.Builder
	for _, name := range a.idle {
		fmt.Fprintf(&idle, "backend %s\n server first %s check\n", name, a.first)
	}
	testbed.WriteFile(a, haproxy.ConfigFile, config+idle.String())
	haproxy.Start()

	stream, err := a.api.Stream(context.Background(), "default")
	testbed.Must(a, err)
	done := make(chan struct{})
	a.Cleanup(func() {
		stream.Close()
		<-done
	})
	go func() {
		defer close(done)
		for events, err := stream.Next(); err == nil; events, err = stream.Next() {
			if slices.ContainsFunc(events, func(e client.Event) bool {
				return e.Payload.Service != nil && e.Payload.Service.ServiceName == measured
			}) {
				listed, _, err := a.api.Service(context.Background(), client.ServiceID{Namespace: "default", Name: measured}, client.Blocking{})
				testbed.Must(a, err)
				state := "maint"
				if len(listed) > 1+a.crowd {
					state = "ready"
				}
				haproxy.Command("set server " + measured + "/second state " + state)
			}
		}
	}()
}
