package test

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cgi" //nolint:gosec // The flaw that this warns of was mended in Go 1.6.3.
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// The tests here put real programs on both sides of the README's command.

const programPolicies = `haproxy_nomad:
  policies:
    uploads: {max_body: 50MB, compress: true}
    staff:   {basic_auth: {users_file: staff.users}}
`

func (s *edgeStack) runWithPolicies() {
	testbed.WriteFile(s, filepath.Join(s.haproxy.Dir, "staff.users"), annsLine)
	s.run(programPolicies)
}

// startProgram runs a server in a folder of its own.
func (s *edgeStack) startProgram(program string, args ...string) {
	cmd := exec.Command(program, args...)
	cmd.Dir = testbed.Dir(s)
	cmd.Env = testbed.Environment("HOME=" + cmd.Dir)
	testbed.Start(s, cmd)
}

// output runs a client in a folder, which is also its home. It must succeed.
func (s *edgeStack) output(dir, program string, args ...string) string {
	s.Helper()
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = dir, testbed.Environment("HOME="+dir, "GIT_SSL_CAINFO="+s.ca.File, "GIT_CONFIG_NOSYSTEM=1", "GIT_TERMINAL_PROMPT=0")
	text, status := s.finish(cmd)
	if status != 0 {
		s.Fatalf("%s %s: status %d\n%s", program, strings.Join(args, " "), status, text)
	}
	return strings.TrimSpace(text)
}

func randomText(size int) string {
	data := make([]byte, size)
	_, _ = rand.Read(data)
	return string(data)
}

func TestGitPushesAndClones(t *testing.T) {
	git := testbed.OptionalProgram(t, "GIT_BIN", "git")
	s, dir := newEdgeStack(t), testbed.Dir(t)
	backend := &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + dir, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=ann"}}
	var chunked atomic.Bool
	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// CGI needs a length.
		body, _ := io.ReadAll(r.Body)
		chunked.CompareAndSwap(false, r.ContentLength < 0)
		r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
		backend.ServeHTTP(w, r)
	}))
	defer app.Close()
	s.output(dir, git, "init", "--bare", "-b", "main", "served.git")
	s.serve("git", app.Listener.Addr().String(), "policies=uploads,staff")
	s.runWithPolicies()
	s.awaitStatus("https://git.example.com/served.git/HEAD", http.StatusOK, annsLogin)

	_, port, _ := net.SplitHostPort(s.secure)
	testbed.WriteFile(t, filepath.Join(dir, ".gitconfig"), fmt.Sprintf(
		"[user]\nname = test\nemail = test@example.com\n[http]\ncurloptResolve = git.example.com:%s:127.0.0.1\n", port))
	url := "https://ann:secret@git.example.com:" + port + "/served.git"
	s.output(dir, git, "init", "-b", "main", "work")
	for _, version := range []string{"HTTP/1.1", "HTTP/2"} {
		content, clone := randomText(3<<20), "clone"+version[5:]
		testbed.WriteFile(t, filepath.Join(dir, "work", "data"), content)
		s.output(dir, git, "-C", "work", "add", "data")
		s.output(dir, git, "-C", "work", "commit", "-m", version)
		s.output(dir, git, "-C", "work", "-c", "http.version="+version, "push", url, "main")
		s.output(dir, git, "-c", "http.version="+version, "clone", url, clone)
		testbed.Must(t, same(testbed.ReadFile(t, filepath.Join(dir, clone, "data")) == content, true))
	}
	testbed.Must(t, same(chunked.Load(), true))
}

func TestSkopeoPushesAndPullsAnImage(t *testing.T) {
	skopeo, registry := testbed.OptionalProgram(t, "SKOPEO_BIN", "skopeo"), testbed.OptionalProgram(t, "REGISTRY_BIN", "docker-registry")
	s, dir := newEdgeStack(t), testbed.Dir(t)
	address, config := s.listener(), filepath.Join(dir, "registry.yaml")
	testbed.WriteFile(t, config, fmt.Sprintf("version: 0.1\nstorage: {filesystem: {rootdirectory: %s/stored}}\nhttp: {addr: %q}\n", dir, address))
	s.startProgram(registry, "serve", config)
	// skopeo can't be told a host's address, so the host is one that needs no DNS.
	s.writeCertificate(s.ca, filepath.Join(s.haproxy.Dir, "certs", "localhost.pem"), "localhost")
	s.register("default", tagged("registry", "domain=localhost", "policies=uploads,staff"), address)
	s.runWithPolicies()
	s.awaitStatus("https://localhost/v2/", http.StatusOK, annsLogin)

	layer := writeImage(t, filepath.Join(dir, "built"))
	testbed.WriteFile(t, filepath.Join(dir, "ca.crt"), testbed.ReadFile(t, s.ca.File))
	image := "docker://" + strings.Replace(s.secure, "127.0.0.1", "localhost", 1) + "/team/app:1"
	s.output(dir, skopeo, "--insecure-policy", "copy", "--dest-cert-dir", ".", "--dest-creds", "ann:secret", "dir:built", image)
	s.output(dir, skopeo, "--insecure-policy", "copy", "--src-cert-dir", ".", "--src-creds", "ann:secret", "--dest-decompress", image, "dir:pulled")
	testbed.Must(t, same(testbed.ReadFile(t, filepath.Join(dir, "pulled", layer)) == testbed.ReadFile(t, filepath.Join(dir, "built", layer)), true))
}

// writeImage writes an image in skopeo's "dir" format. Its layer is not compressed, so skopeo pushes it without knowing its size.
func writeImage(t *testing.T, dir string) (layerFile string) {
	testbed.Must(t, os.Mkdir(dir, 0o700))
	blob := func(mediaType, content string) (file, descriptor string) {
		file = fmt.Sprintf("%x", sha256.Sum256([]byte(content)))
		testbed.WriteFile(t, filepath.Join(dir, file), content)
		return file, fmt.Sprintf(`{"mediaType":"application/vnd.oci.image.%s","digest":"sha256:%s","size":%d}`, mediaType, file, len(content))
	}
	layerFile, layer := blob("layer.v1.tar", "layer"+randomText(8<<20))
	_, config := blob("config.v1+json", `{"architecture":"amd64","os":"linux","rootfs":{"type":"layers","diff_ids":["sha256:`+layerFile+`"]}}`)
	testbed.WriteFile(t, filepath.Join(dir, "manifest.json"), `{"schemaVersion":2,"mediaType":"application/vnd.oci.image.manifest.v1+json","config":`+config+`,"layers":[`+layer+`]}`)
	testbed.WriteFile(t, filepath.Join(dir, "version"), "Directory Transport Version: 1.1\n")
	return layerFile
}

func TestGRPCStreamsInBothDirections(t *testing.T) {
	python := testbed.OptionalProgram(t, "GRPC_PYTHON_BIN", "python-with-grpc")
	s := newEdgeStack(t)
	script, err := filepath.Abs("testdata/grpc_echo.py")
	testbed.Must(t, err)
	address := s.listener()
	s.startProgram(python, script, "serve", address)
	s.serve("plain", address, "proto=h2")
	s.serve("limited", address, "proto=h2", "policies=uploads")
	s.runWithPolicies()
	for _, host := range []string{"plain.example.com", "limited.example.com"} {
		const emptyMessage = "\x00\x00\x00\x00\x00"
		s.eventually(host+" is served", func() error {
			return same(s.rig().Try(rig.Visit{
				To: s.secure, TLS: s.trust, URL: "https://" + host + "/test/Fail", Method: http.MethodPost, Upload: strings.NewReader(emptyMessage),
				Sends: rig.Headers("Content-Type: application/grpc", "TE: trailers"),
			}).Status, http.StatusOK)
		})
		got := s.output(testbed.Dir(t), python, script, "call", s.secure, host, s.ca.File)
		testbed.Must(t, same(got, "1 0 100 2000000 7 [] OK well NOT_FOUND no such thing"))
	}
}

func TestPsqlCopiesAndCancelsThroughATCPPort(t *testing.T) {
	// The other programs are beside the real initdb.
	initdb, err := filepath.EvalSymlinks(testbed.OptionalProgram(t, "INITDB_BIN", "initdb"))
	testbed.Must(t, err)
	s, dir := newEdgeStack(t), testbed.Dir(t)
	address, port := s.listener(), s.listener()
	_, innerPort, _ := net.SplitHostPort(address)
	asOwner := func(program string, args ...string) *exec.Cmd {
		cmd := exec.Command(filepath.Join(filepath.Dir(initdb), program), args...)
		cmd.Dir, cmd.Env = dir, testbed.Environment()
		if os.Geteuid() == 0 {
			// PostgreSQL refuses to run as root. The capability lets it reach a program in root's own folders.
			const nobody = 65534
			testbed.Must(t, os.Chown(dir, nobody, nobody))
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}, AmbientCaps: []uintptr{unix.CAP_DAC_READ_SEARCH}}
		}
		return cmd
	}
	if text, err := asOwner("initdb", "-D", "data", "-U", "ann", "-A", "trust", "--no-sync").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	testbed.Start(t, asOwner("postgres", "-D", "data", "-h", "127.0.0.1", "-p", innerPort, "-k", ""))
	s.register("default", tagged("postgres", "mode=tcp"), address)
	s.run(fmt.Sprintf("haproxy_nomad: {tcp: [{bind: %q, service: default/postgres}]}\n", port))

	psql := func(commands ...string) *exec.Cmd {
		cmd := exec.Command(filepath.Join(filepath.Dir(initdb), "psql"), "-XAtq", "postgres://ann@"+port+"/postgres")
		for _, command := range commands {
			cmd.Args = append(cmd.Args, "-c", command)
		}
		cmd.Env = testbed.Environment()
		return cmd
	}
	answers := func(query, want string) func() error {
		return func() error {
			text, _ := psql(query).CombinedOutput()
			return same(strings.TrimSpace(string(text)), want)
		}
	}
	s.eventually("the database answers", answers("select 1", "1"))
	rows := strings.Repeat("a row of some length\n", 200_000)
	copying := psql("create table t (v text)", "copy t from stdin", "copy t to stdout")
	copying.Stdin = strings.NewReader(rows)
	copied, err := copying.Output()
	testbed.Must(t, errors.Join(err, same(string(copied) == rows, true)))

	// A request to cancel comes on a second connection, which the client closes at once.
	sleeper := testbed.Start(t, psql("select pg_sleep(600)"))
	s.eventually("the query runs", answers("select count(*) from pg_stat_activity where wait_event = 'PgSleep'", "1"))
	sleeper.Signal(syscall.SIGINT)
	sleeper.WaitForLog("canceling statement due to user request")
}
