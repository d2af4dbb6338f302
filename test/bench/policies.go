package main

import (
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/crypto/bcrypt"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// caseName names a measurement of throughput.
type caseName string

const (
	plainRoute   caseName = "plain"
	tlsRoute     caseName = "tls"
	sharedPort   caseName = "shared-port"
	login        caseName = "login"
	compression  caseName = "compression"
	forwardAuth  caseName = "forward-auth"
	onePolicy    caseName = "1-policy"
	manyPolicies caseName = "256-policies"
)

// policyCases lists the cases in which the route's tags pick a policy, in the order of the report.
func policyCases() []caseName {
	return []caseName{login, compression, forwardAuth, onePolicy, manyPolicies}
}

func (c caseName) title() string {
	return "Requests a second with " + map[caseName]string{
		login: "a login", compression: "compression", forwardAuth: "forward auth",
		onePolicy: "one policy, of 1 defined", manyPolicies: "one policy, of 256 defined",
	}[c]
}

// policyCase is one policy, which both proxies define in their operator's file under the name "picked".
type policyCase struct {
	// ours and traefiks are its definitions in YAML. Traefik sits out a case without one.
	ours, traefiks string
	// unused is how many further policies the daemon has.
	unused int
	// header, if any, is sent with each request of the load, as "Name: value".
	header string
	// inForce judges the replies to a request with that header and to one without.
	inForce func(with, without reply) error
}

const (
	// authService answers forward auth. Like the fast service, it is an HAProxy that answers by itself.
	authService = "auth"
	goodSession = "session=good"
	// htpasswdCost is the bcrypt cost of `htpasswd -B`.
	htpasswdCost = 5
)

func (a arena) policyCase(name caseName, auth string) policyCase {
	switch name {
	case login:
		hash, err := bcrypt.GenerateFromPassword([]byte("secret"), htpasswdCost)
		testbed.Must(a, err)
		users := filepath.Join(testbed.Dir(a), "users")
		testbed.WriteFile(a, users, "ann:"+strings.Replace(string(hash), "$2a$", "$2y$", 1)+"\n")
		return policyCase{
			ours: fmt.Sprintf("{basic_auth: {users_file: %q}}", users), traefiks: fmt.Sprintf("{basicAuth: {usersFile: %q}}", users),
			header: "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte("ann:secret")), inForce: keepsStrangersOut,
		}
	case compression:
		return policyCase{ours: "{compress: true}", traefiks: "{compress: {}}", header: "Accept-Encoding: gzip", inForce: compresses}
	case forwardAuth:
		return policyCase{
			ours: "{forward_auth: {service: default/" + authService + ", path: /}}", traefiks: `{forwardAuth: {address: "http://` + auth + `/"}}`,
			header: "Cookie: " + goodSession, inForce: keepsStrangersOut,
		}
	}
	c := policyCase{ours: "{allow: [127.0.0.0/8], response_headers: {X-Picked: picked}}", inForce: marksReplies}
	if name == manyPolicies {
		c.unused = 255
	}
	return c
}

func keepsStrangersOut(with, without reply) error {
	if with.status != http.StatusOK || without.status != http.StatusUnauthorized {
		return fmt.Errorf("got %d with credentials and %d without", with.status, without.status)
	}
	return nil
}

func compresses(with, without reply) error {
	unpacked, err := gzip.NewReader(strings.NewReader(with.body))
	if err != nil {
		return fmt.Errorf("the reply with status %d is not gzip: %w", with.status, err)
	}
	text, err := io.ReadAll(unpacked)
	if err != nil || string(text) != page() || without.body != page() {
		return errors.Join(err, errors.New("the reply is not the origin's page"))
	}
	if with.header.Get("Content-Encoding") != "gzip" || len(with.body) > len(text)/2 {
		return fmt.Errorf("%d bytes became %d, with the encoding %q", len(text), len(with.body), with.header.Get("Content-Encoding"))
	}
	return nil
}

func marksReplies(with, _ reply) error {
	if with.status != http.StatusOK || with.header.Get("X-Picked") == "" {
		return fmt.Errorf("got %d with the headers %v", with.status, with.header)
	}
	return nil
}

// page is about 4 KB of HTML, which the origin serves in the case of compression.
func page() string {
	var rows strings.Builder
	for i := range 50 {
		fmt.Fprintf(&rows, "<tr><td><a href=\"/orders/%d\">Order %[1]d</a></td><td>%d.%02d EUR</td></tr>\n", 100000+i*7919, i*37%500, i*13%100)
	}
	return "<!doctype html>\n<title>Orders</title>\n<table>\n" + rows.String() + "</table>\n"
}

// policiesConfig gives the daemon's policies. The unused ones are of several kinds, and all differ.
func (c policyCase) policiesConfig() string {
	kinds := []string{
		"{request_headers: {X-Tenant: t%d}}", "{response_headers: {X-Team: t%d}}", `{cors: {origins: ["https://t%d.test"]}}`,
		"{rate_limit: {requests: 1%d, per: 1s}}", "{allow: [127.1.%d.0/24]}",
	}
	config := "haproxy_nomad:\n  policies:\n    picked: " + c.ours + "\n"
	for i := range c.unused {
		config += fmt.Sprintf("    unused-%d: %s\n", i, fmt.Sprintf(kinds[i%len(kinds)], i))
	}
	return config
}

// measurePolicy returns the requests a second on a route whose tags pick a policy, or 0 if the entry sits the case out.
func (a arena) measurePolicy(entry entryName, name caseName) int {
	origin, auth := testbed.Loopback(testbed.Port(a)), testbed.Loopback(testbed.Port(a))
	c := a.policyCase(name, auth)
	if entry == traefik && c.traefiks == "" {
		return 0
	}
	body := filepath.Join(testbed.Dir(a), "body")
	if name == compression {
		testbed.WriteFile(a, body, page())
	} else {
		testbed.WriteFile(a, body, "ok")
	}
	a.startHAProxy("frontend origin\n bind " + origin + "\n http-request return status 200 content-type text/html file " + body + "\n" +
		"frontend auth\n bind " + auth + "\n http-request return status 200 if { req.fhdr(cookie) -m str " + goodSession + " }\n http-request return status 401\n")

	tags := []string{"haproxy.domain=" + fast, "haproxy.policies=picked", "traefik.http.routers." + fast + ".middlewares=picked@file"}
	job := testbed.Job{ID: fast, Services: slices.Concat(
		testbed.At(testbed.Service{Name: fast, Tags: tags}, origin), testbed.At(testbed.Service{Name: authService}, auth))}
	a.nomad.Run(job)
	a.waitForSize(a, a.size+len(job.Services))
	defer a.waitForSize(a, a.size)
	defer a.nomad.StopJob(job)

	if entry == ours {
		d := newDaemon(a)
		d.moreConfig = c.policiesConfig()
		d.start(a.nomad.Address, defaultRetryTimeout)
	} else {
		file := filepath.Join(testbed.Dir(a), "dynamic.yaml")
		testbed.WriteFile(a, file, "http: {middlewares: {picked: "+c.traefiks+"}}\n")
		startTraefik(a, nil, "--providers.file.filename="+file)
	}
	verify := func() error { return c.inForce(a.fetch(c.header), a.fetch("")) }
	a.waitForAll(a.idle)
	testbed.Eventually(a, "the policy is in force", verify)
	a.rest()
	a.Logf("  %s: each reply has %d bytes", name, len(a.fetch(c.header).body))
	return a.requestRate("http://"+a.entrance, c.header, verify)
}

// reply is what came of a request. It is zero if none came.
type reply struct {
	status int
	header http.Header
	body   string
}

// fetch asks the fast service, perhaps with a header, and leaves the body as it was sent.
func (a arena) fetch(header string) reply {
	request, err := http.NewRequest(http.MethodGet, "http://"+a.entrance, nil)
	testbed.Must(a, err)
	request.Host = fast
	if name, value, found := strings.Cut(header, ": "); found {
		request.Header.Set(name, value)
	}
	response, err := (&http.Transport{DisableKeepAlives: true, DisableCompression: true}).RoundTrip(request)
	if err != nil {
		return reply{}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return reply{}
	}
	return reply{response.StatusCode, response.Header, string(body)}
}
