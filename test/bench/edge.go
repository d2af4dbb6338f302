package main

import (
	"fmt"
	"net/http"
	"net/netip"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// fast is the service that takes the load. Its instance is an HAProxy that answers by itself, and so costs little.
const fast = "fast"

// fewHosts is the largest cluster whose hosts can all be ordered at once.
const fewHosts = 10

// measureEdge adds throughput and the time to a new certificate, each with a proxy of its own.
func (a arena) measureEdge(r *result) {
	if a.size == a.LongAt && a.Load > 0 && r.entry.takesLoad() {
		a.part(func(a arena) { a.measureThroughput(r) })
		r.policyRates = map[caseName]int{}
		for _, name := range policyCases() {
			if r.entry != floor && slices.Contains(a.Cases, name) {
				a.part(func(a arena) { r.policyRates[name] = a.measurePolicy(r.entry, name) })
			}
		}
	}
	if !a.OnlyThroughput && a.size <= fewHosts && a.NewServices > 0 && (r.entry == ours || r.entry == traefik) {
		a.part(func(a arena) { a.measureACME(r) })
	}
}

func writeCertificates(t testbed.T, hosts ...string) (folder string) {
	folder, ca := testbed.Dir(t), testbed.NewCA(t)
	for _, host := range hosts {
		certificate, key := ca.Issue(host)
		testbed.WriteFile(t, filepath.Join(folder, host+".pem"), testbed.ReadFile(t, certificate)+testbed.ReadFile(t, key))
	}
	return folder
}

func (a arena) startHAProxy(config string) {
	h := testbed.NewHAProxy(a)
	testbed.WriteFile(a, h.ConfigFile, baseConfig+config)
	h.Start()
}

const edgeConfig = `haproxy_nomad:
  policies: {edge: {allow: [127.0.0.0/8], response_headers: {Strict-Transport-Security: max-age=60}}}
  entrypoints:
    secure: {bind: %[1]q, tls: true, policies: [edge]}
`

// sharedPortConfig follows edgeConfig.
const sharedPortConfig = "    passthrough: {bind: %[1]q, mode: tcp}\n"

const traefikEdge = `
tls: {stores: {default: {defaultCertificate: {certFile: %[1]q, keyFile: %[1]q}}}}
http:
  middlewares:
    allow: {ipAllowList: {sourceRange: [127.0.0.0/8]}}
    hsts: {headers: {customResponseHeaders: {Strict-Transport-Security: max-age=60}}}
`

func (a arena) measureThroughput(r *result) {
	origin, secure, folder := testbed.Loopback(testbed.Port(a)), testbed.Loopback(testbed.Port(a)), writeCertificates(a, fast)
	a.startHAProxy("frontend origin\n bind " + origin + "\n http-request return status 200 content-type text/plain string ok\n")
	job := testbed.Job{ID: fast, Services: testbed.At(testbed.Service{Name: fast, Tags: []string{"haproxy.domain=" + fast}}, origin)}
	a.listedAfter(a, fast, 1, func() { a.nomad.Run(job) })
	defer a.waitForSize(a, a.size)
	defer a.nomad.StopJob(job)
	run := func(name caseName, start func(arena), url string) (rate int) {
		if !slices.Contains(a.Cases, name) {
			return 0
		}
		a.part(func(a arena) {
			start(a)
			a.waitForAll(append([]string{fast}, a.idle...))
			a.rest()
			rate = a.requestRate(url, "", func() error { return nil })
		})
		return rate
	}
	if r.entry == floor {
		r.plainRate = run(plainRoute, func(a arena) {
			a.startHAProxy("frontend entrance\n bind " + a.entrance + "\n default_backend only\nbackend only\n server only " + origin + "\n")
		}, "http://"+a.entrance)
		return
	}
	r.plainRate = run(plainRoute, func(a arena) { start(a, r.entry) }, "http://"+a.entrance)
	startOurs := func(a arena, config string) {
		d := newDaemon(a)
		d.moreConfig = fmt.Sprintf(config, secure)
		d.start(a.nomad.Address, defaultRetryTimeout, "--cert-dir", folder)
	}
	// Traefik always looks for a route that passes TLS through, so it has no such case of its own.
	if r.entry == ours {
		r.sharedPortRate = run(sharedPort, func(a arena) { startOurs(a, edgeConfig+sharedPortConfig) }, "https://"+secure)
	}
	r.edgeRate = run(tlsRoute, func(a arena) {
		if r.entry == ours {
			startOurs(a, edgeConfig)
			return
		}
		file := filepath.Join(testbed.Dir(a), "dynamic.yaml")
		testbed.WriteFile(a, file, fmt.Sprintf(traefikEdge, filepath.Join(folder, fast+".pem")))
		startTraefik(a, nil, "--providers.file.filename="+file, "--entrypoints.secure.address="+secure,
			"--entrypoints.secure.http.tls=true", "--entrypoints.secure.http.middlewares=allow@file,hsts@file")
	}, "https://"+secure)
}

// requestRate is the median of three runs, perhaps with a further header. verify must pass before and after each.
func (a arena) requestRate(url, header string, verify func() error) int {
	args := []string{"-t1", "-c32", fmt.Sprintf("-d%.0fs", a.Load.Seconds()), "-H", "Host: " + fast}
	if header != "" {
		args = append(args, "-H", header)
	}
	testbed.Must(a, verify())
	var rates []int
	for range 3 {
		output, err := exec.Command(testbed.Program(a, "WRK_BIN", "wrk"), append(args, url)...).CombinedOutput()
		if err != nil || strings.Contains(string(output), "Non-2xx") {
			a.Fatalf("wrk: %v\n%s", err, output)
		}
		testbed.Must(a, verify())
		rates = append(rates, numberAfter(a, strings.ReplaceAll(string(output), ".", " "), "Requests/sec:", 0))
	}
	return slices.Sorted(slices.Values(rates))[1]
}

func (a arena) measureACME(r *result) {
	ca := testbed.NewPebble(a, testbed.PebbleOptions{HTTPPort: int(netip.MustParseAddrPort(a.entrance).Port())})
	trust, secure := ca.Start(), testbed.Loopback(testbed.Port(a))
	if r.entry == ours {
		newDaemon(a).start(a.nomad.Address, defaultRetryTimeout,
			"--https-bind", secure, "--acme-email", "bench@example.com", "--acme-directory", ca.Directory, "--acme-ca-file", ca.CAFile, "--acme-resolvers", ca.DNS)
	} else {
		const acme = "--certificatesresolvers.ca.acme."
		startTraefik(a, []string{"LEGO_CA_CERTIFICATES=" + ca.CAFile}, "--entrypoints.secure.address="+secure,
			acme+"email=bench@example.com", acme+"caserver="+ca.Directory, acme+"storage=acme.json", acme+"httpchallenge.entrypoint=web")
	}
	a.waitForAll([]string{measured})
	tags := func(name string) []string { return []string{"traefik.http.routers." + name + ".tls.certresolver=ca"} }
	r.newCertificate = a.timeNewServices(tags, func(host string) bool {
		transport := &http.Transport{TLSClientConfig: trust.Clone(), DisableKeepAlives: true}
		transport.TLSClientConfig.ServerName = host
		request, err := http.NewRequest(http.MethodGet, "https://"+secure, nil)
		testbed.Must(a, err)
		request.Host = host
		reply, err := transport.RoundTrip(request)
		return err == nil && reply.Body.Close() == nil && reply.StatusCode == http.StatusOK
	})
}
