package test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// The tests here need a real Data Plane API 2.9: a stock one in DATAPLANEAPI_BIN, or one that is wired as docs/embedding.md
// says in EMBEDDED_HOST_BIN. They are skipped without.

// callAPI makes a request under /v2.
func callAPI(api *testbed.DataPlaneAPI, method, path, contentType, body string) (status int, reply string) {
	request, _ := http.NewRequest(method, api.URL+"/v2"+path, strings.NewReader(body))
	request.SetBasicAuth(testbed.DataPlaneUser, testbed.DataPlanePassword)
	request.Header.Set("Content-Type", contentType)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(text)
}

// postRaw replaces the whole file by what edit makes of it, and reloads.
func postRaw(api *testbed.DataPlaneAPI, edit func(present string) string) error {
	const path = "/services/haproxy/configuration/raw"
	var present struct {
		Version int `json:"_version"`
		Data    string
	}
	_, reply := callAPI(api, http.MethodGet, path, "", "")
	if err := json.Unmarshal([]byte(reply), &present); err != nil {
		return err
	}
	status, reply := callAPI(api, http.MethodPost, fmt.Sprint(path, "?force_reload=true&version=", present.Version), "text/plain", edit(present.Data))
	if status != http.StatusCreated {
		return errors.New(reply)
	}
	return nil
}

// ourSections picks the sections whose names start with "nomad-".
func ourSections(config string) string {
	return "\n" + strings.Join(regexp.MustCompile(`(?m)^\w+ nomad-.*\n( .*\n)*`).FindAllString(config, -1), "")
}

// keepEditing commits a backend and reloads, again and again, with two seconds between its read and its write.
func keepEditing(t *testing.T, api *testbed.DataPlaneAPI) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var editor sync.WaitGroup
	editor.Go(func() {
		statuses := map[int]int{}
		for i := 0; ctx.Err() == nil; i++ {
			_, version := callAPI(api, http.MethodGet, "/services/haproxy/configuration/version", "", "")
			time.Sleep(2 * time.Second)
			path := "/services/haproxy/configuration/backends?force_reload=true&version=" + strings.TrimSpace(version)
			status, _ := callAPI(api, http.MethodPost, path, "application/json", fmt.Sprintf(`{"name":"other%d"}`, i))
			statuses[status]++
		}
		t.Logf("the other editor's writes, by status: %v", statuses)
		if statuses[http.StatusCreated] == 0 {
			t.Error("none of them got through")
		}
	})
	return func() {
		cancel()
		editor.Wait()
	}
}

func TestTheProductionExampleBesideAnotherEditor(t *testing.T) {
	for _, variable := range []string{"DATAPLANEAPI_BIN", "EMBEDDED_HOST_BIN"} {
		t.Run(variable, func(t *testing.T) {
			if os.Getenv(variable) == "" {
				t.Skip("it is not set")
			}
			tryProductionExample(t, os.Getenv(variable), variable == "EMBEDDED_HOST_BIN")
		})
	}
}

func tryProductionExample(t *testing.T, apiProgram string, isEmbedded bool) {
	nomad, h := testbed.StartNomad(t, testbed.NomadOptions{}), testbed.NewHAProxy(t)
	inGit := strings.Replace(testbed.BaseConfig, "global\n", "global\n"+testbed.StatsSocketLine(h), 1) +
		"\nfrontend own\n  bind " + testbed.Loopback(testbed.Port(t)) + "\n"
	testbed.WriteFile(t, h.ConfigFile, inGit)
	h.Start(h.ConfigFile)
	r, ca := &rig.Rig{T: t, HAProxy: h}, testbed.NewCA(t)
	secure, users, certDir := r.Listener(), filepath.Join(h.Dir, "staff.users"), filepath.Join(h.Dir, "certs")
	config := strings.NewReplacer(
		"http://127.0.0.1:4646", nomad.Address, "10.0.0.0/8", "127.0.0.0/8", `":80"`, r.Listener(), `":443"`, secure, "10.0.0.5:8080", r.Listener(),
		"203.0.113.0/24", "127.0.0.6/31", "staff.users", users, "cert_dir: certs", "cert_dir: "+certDir,
	).Replace(testbed.ReadFile(t, "../examples/production.yaml"))
	testbed.WriteFile(t, users, rig.AnnsLine+"\n")
	r.WriteCertificate(ca, filepath.Join(certDir, "all.pem"), "*.example.com")

	options := testbed.DataPlaneOptions{Program: apiProgram}
	if isEmbedded {
		options.Config, options.Socket = config, h.MasterSocket
	}
	api := testbed.StartDataPlaneAPI(t, h, options)
	script := filepath.Join(h.Dir, ".nomad.map.lua")
	if !isEmbedded {
		file := filepath.Join(h.Dir, "production.yaml")
		testbed.WriteFile(t, file, config)
		daemon := exec.Command(program("haproxy-nomad"), append(api.DaemonFlags(), "run", "-f", file, "--state-dir", testbed.Dir(t), "--port", strconv.Itoa(testbed.Port(t)))...)
		daemon.Env, script = testbed.Environment(), filepath.Join(api.Dir, "general", "haproxy-nomad.lua")
		testbed.Start(t, daemon)
	}

	app, www := r.Origin().Address, rig.Tagged("www", "enable", "domain=www.example.com")
	www.Checks = testbed.HTTPCheck("/health", time.Second)
	job := appJob("www", 6, www)
	job.ShutdownDelay, job.Update = time.Second, &testbed.Update{MaxParallel: 1, MinHealthyTime: 2 * time.Second}
	nomad.Run(job)
	nomad.CreateNamespace("auth")
	nomad.Run(testbed.Job{ID: "authelia", Namespace: "auth", Services: testbed.At(rig.Tagged("authelia", "enable"), r.AuthService().Listener.Addr().String())})
	for name, policies := range map[string]string{"admin": "office,staff", "wiki": "sso", "api": "api"} {
		nomad.Run(testbed.Job{ID: name, Services: testbed.At(rig.Tagged(name, "enable", "domain="+name+".example.com", "policies="+policies), app)})
	}
	https := func(host, from string, status int, sends ...string) rig.Visit {
		return rig.Visit{To: secure, TLS: ca.Config("client"), URL: "https://" + host + ".example.com/", From: from, Sends: sends, Status: status}
	}
	r.Await(https("api", "", 200), https("wiki", "", 404))
	// The first post drops our sections, and they must come back.
	inGit = strings.Replace(inGit, "global\n", "global\n  lua-load-per-thread "+script+"\n", 1)
	r.Eventually("the operator has added the script's line", func() error { return postRaw(api, func(string) string { return inGit }) })
	visits := []rig.Visit{
		https("www", "", 200), https("admin", "", 403, rig.AnnsLogin), https("admin", "127.0.0.6", 401), https("admin", "127.0.0.6", 200, rig.AnnsLogin),
		https("wiki", "", 302), https("wiki", "", 200, "Cookie: session=good"),
	}
	r.Await(visits...)
	awaitInstances := func(version string, count int) {
		r.Eventually(fmt.Sprint(count, " instances answer as ", version), func() error {
			seen := map[string]bool{}
			for range 4 * count {
				body := r.Try(visits[0]).Body
				if !strings.HasPrefix(body, version+" ") {
					return errors.New(body)
				}
				seen[body] = true
			}
			return rig.Same(len(seen), count)
		})
	}
	awaitInstances("v1", 6)

	patrol, stopEditing := r.StartPatrol(visits...), keepEditing(t, api)
	job.Env = map[string]string{"VERSION": "v2"}
	nomad.Run(job)
	awaitInstances("v2", 6)
	stopEditing()
	stopEditing = keepEditing(t, api)
	for _, count := range []int{13, 2} {
		job.Count = count
		nomad.Run(job)
		awaitInstances("v2", count)
	}
	reloads := h.Reloads()
	r.Eventually("the other editor has reloaded twice more", func() error { return rig.Same(h.Reloads() >= reloads+2, true) })
	stopEditing()
	r.Eventually("the file from Git is posted as the manual says", func() error {
		return postRaw(api, func(present string) string { return inGit + ourSections(present) })
	})
	r.WaitForOneWorker()
	patrol.Stop()

	if isEmbedded {
		for path, want := range map[string]string{"/specification": "/service_discovery/nomad/{id}", "/specification_openapiv3": "/service_discovery/nomad/{id}", "/service_discovery/nomad/metrics": "haproxy_nomad_"} {
			if _, reply := callAPI(api, http.MethodGet, path, "", ""); !strings.Contains(reply, want) {
				t.Errorf("%s gives %.200s", path, reply)
			}
		}
		if kept := testbed.ReadFile(t, api.ConfigFile); !strings.Contains(kept, "Strict-Transport-Security") {
			t.Errorf("the host's file is now:\n%s", kept)
		}
	}
}
