package test

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// recipe is one section of docs/recipes.md.
type recipe struct {
	*clientCertStack
	text string
	app  *origin
}

func (r recipe) block(language string) string {
	_, rest, _ := strings.Cut(r.text, "```"+language+"\n")
	block, _, _ := strings.Cut(rest, "```")
	return block
}

// service has the recipe's tags.
func (r recipe) service() testbed.Service {
	service := testbed.Service{Name: "app"}
	for name, tags := range map[string]*[]string{"tags": &service.Tags, "canary_tags": &service.CanaryTags} {
		if found := regexp.MustCompile(`(?m)^` + name + ` += (.*)`).FindStringSubmatch(r.block("hcl")); found != nil {
			testbed.Must(r, json.Unmarshal([]byte(found[1]), tags))
		}
	}
	return service
}

// follow starts the daemon, and the app with the recipe's tags.
func (r recipe) follow() {
	r.run(r.block("yaml"))
	r.register("default", r.service(), r.app.address)
}

func TestTheRecipesWork(t *testing.T) {
	t.Parallel()
	tests := map[string]func(recipe){
		"Single sign-on": signOnRecipe, "A canary by cookie": canaryRecipe, "A legacy server": legacyRecipe, "Error pages": errorPageRecipe,
		"Client certificates": clientCertificateRecipe, "Streams": streamRecipe, "Scale to zero": scaleToZeroRecipe, "Lint in CI": lintRecipe,
	}
	sections := strings.Split(testbed.ReadFile(t, "../docs/recipes.md"), "\n## ")[1:]
	testbed.Must(t, same(len(sections), len(tests)))
	for _, text := range sections {
		title, _, _ := strings.Cut(text, "\n")
		t.Run(title, func(t *testing.T) {
			s := &clientCertStack{edgeStack: newEdgeStack(t), partners: testbed.NewCA(t)}
			tests[title](recipe{s, text, s.origin()})
		})
	}
}

// The real oauth2-proxy has a test of its own, with a browser.
func signOnRecipe(r recipe) {
	auth := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.Header.Get("Cookie") == "" && request.URL.Path == "/" {
			http.Redirect(w, request, "/oauth2/start", http.StatusFound)
		}
		w.Header().Set("X-Auth-Request-Email", "ann@example.com")
	}))
	r.Cleanup(auth.Close)
	r.nomad.CreateNamespace("auth")
	r.register("auth", testbed.Service{Name: "oauth2-proxy"}, auth.Listener.Addr().String())
	r.follow()
	r.await(visit{url: "http://admin.example.com/", status: 302}, visit{url: "http://admin.example.com/oauth2/start", status: 200},
		visit{url: "http://admin.example.com/", sends: []string{"Cookie: a=b"}, status: 200, wants: []string{"Got-X-Auth-Request-Email: ann@example.com"}})
}

func canaryRecipe(r recipe) {
	r.run("")
	job, written := canaryJob(1), r.service()
	job.Services[0].Tags, job.Services[0].CanaryTags = written.Tags, written.CanaryTags
	r.nomad.Run(job)
	r.waitForVersion(r.ingress, "shop.example.com", "v1", 1)
	job.Env = map[string]string{"VERSION": "v2"}
	r.nomad.Run(job)
	r.eventually("the cookie leads to the canary", func() error {
		return same(strings.Contains(r.try(visit{url: "http://shop.example.com/", sends: []string{"Cookie: canary=1"}}).body, "v2"), true)
	})
	testbed.Must(r, same(r.share("shop.example.com", "v2"), 0))
}

func legacyRecipe(r recipe) {
	legacy := r.origin().address
	r.text = strings.Replace(r.text, "192.0.2.9:8080", legacy, 1)
	r.follow()
	r.waitForAnswer("www.example.com", "/billing/1", http.StatusOK, legacy)
	r.waitForAnswer("www.example.com", "/", http.StatusOK, r.app.address)
}

func errorPageRecipe(r recipe) {
	r.put("down.html", "<p>Back soon</p>")
	r.follow()
	r.waitForAnswer("blog.example.com", "/", http.StatusServiceUnavailable, "<p>Back soon</p>")
}

func clientCertificateRecipe(r recipe) {
	r.put("partners.pem", testbed.ReadFile(r, r.partners.File))
	r.follow()
	r.await(r.as(r.issue(r.partners, "ann"), "api", 200), r.as(&tls.Certificate{}, "api", 403))
}

func streamRecipe(r recipe) {
	endless := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if fmt.Fprint(w, "data: 1\n\n"); request.URL.Path == "/events" && http.NewResponseController(w).Flush() == nil {
			<-request.Context().Done()
		}
	}))
	r.Cleanup(endless.Close)
	r.app.address = endless.Listener.Addr().String()
	r.follow()
	r.awaitStatus("https://live.example.com/", http.StatusOK)
	reply, err := r.client(true).Get("https://live.example.com/events")
	testbed.Must(r, err)
	defer reply.Body.Close()
	event, err := io.ReadAll(io.LimitReader(reply.Body, 9))
	testbed.Must(r, err)
	testbed.Must(r, same(string(event), "data: 1\n\n"))
	testbed.Must(r, same(strings.Contains(testbed.ReadFile(r, filepath.Join(r.stateDir, "nomad.cfg")), "timeout tunnel 43200000"), true))
}

func scaleToZeroRecipe(r recipe) {
	r.follow()
	r.waitForAnswer("rare.example.com", "/", http.StatusOK, r.app.address)
	awaitActive := func(count string) {
		series := `haproxy_nomad_service_active_requests{namespace="default",service="app",source="` + sourceID + `"} ` + count + "\n"
		r.eventually("the metrics have "+series, func() error {
			return same(strings.Contains(r.rest(http.MethodGet, "/metrics", "", http.StatusOK), series), true)
		})
	}
	r.nomad.CLI("job", "stop", "-detach", "app")
	r.eventually("it has no instance", func() error { return same(len(r.status().Services[0].Servers), 0) })
	awaitActive("0")
	waited := make(chan answer, 1)
	go func() { waited <- ask(r.ingress, "rare.example.com", "/") }()
	awaitActive("1")
	r.register("default", r.service(), r.app.address)
	testbed.Must(r, same((<-waited).body, r.app.address))
}

func lintRecipe(r recipe) {
	for tag, status := range map[string]int{"haproxy.domain=shop.example.com": 0, "haproxy.domian=shop.example.com": 1} {
		r.put("shop.json", `{"Job": {"ID": "shop", "TaskGroups": [{"Services": [{"Provider": "nomad", "PortLabel": "http", "Tags": ["`+tag+`"]}]}]}}`)
		cmd := exec.Command(program("haproxy-nomad"), strings.Fields(r.block("sh"))[1:]...)
		cmd.Dir, cmd.Env = r.haproxy.Dir, testbed.Environment("NOMAD_ADDR=http://"+closedPort)
		r.expect(cmd, status)
	}
}
