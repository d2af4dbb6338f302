package client

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
)

// The end-to-end tests use the real Nomad. These use replies that it can't be made to give.

const token = "0a1b2c3d-secret"

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// serve answers on a Unix socket.
func serve(t *testing.T, config Config, handler http.HandlerFunc) *Client {
	path := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", path)
	if err != nil {
		t.Fatal(err)
	}
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}}
	server.Start()
	t.Cleanup(server.Close)
	config.Address, config.Token = "unix://"+path, token
	c, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func TestARequestCarriesTokenRegionAndWait(t *testing.T) {
	c := serve(t, Config{Region: "eu"}, func(w http.ResponseWriter, r *http.Request) {
		if want := "/v1/service/a%20b?index=7&namespace=shop&region=eu&wait=2000ms"; r.RequestURI != want || r.Header.Get("X-Nomad-Token") != token {
			t.Errorf("got %s, want %s with the token", r.RequestURI, want)
		}
		w.Header().Set("X-Nomad-Index", "8")
		fmt.Fprint(w, `[{"Port":80}]`)
	})
	got, index, err := c.Service(t.Context(), ServiceID{"shop", "a b"}, Blocking{7, 2 * time.Second})
	if err != nil || index != 8 || got[0].Port != 80 {
		t.Errorf("got %v, %d, %v", got, index, err)
	}
	if _, _, err := c.Service(t.Context(), ServiceID{AllNamespaces, "web"}, Blocking{}); err == nil {
		t.Error("a read in all namespaces, which Nomad answers with an empty list, was sent")
	}
}

func TestBadRepliesAreErrorsWithoutTheToken(t *testing.T) {
	for name, c := range map[string]struct {
		handler http.HandlerFunc
		want    error
	}{
		"not from Nomad": {func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "[]") }, ErrBadReply},
		"cut short": {func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("X-Nomad-Index", "1")
			fmt.Fprint(w, `[{"Namespace":`)
		}, ErrBadReply},
		"endless": {func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("X-Nomad-Index", "1")
			for chunk, err := bytes.Repeat([]byte(" "), 1<<20), error(nil); err == nil; {
				_, err = w.Write(chunk)
			}
		}, ErrBadReply},
		"a refusal that quotes the token": {func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, "ACL token "+token+"\nnot found", http.StatusInternalServerError)
		}, ErrDenied},
		"a redirect": {func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/elsewhere" {
				t.Error("the token followed a redirect")
			}
			http.Redirect(w, r, "/elsewhere", http.StatusFound)
		}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			_, _, err := serve(t, Config{Timeout: time.Minute}, c.handler).Services(t.Context(), AllNamespaces, Blocking{})
			if err == nil || c.want != nil && !errors.Is(err, c.want) || strings.ContainsAny(err.Error(), "\n") || strings.Contains(err.Error(), token) {
				t.Errorf("got %v, want %v", err, c.want)
			}
		})
	}
}

func TestAllocationsAreReadPageByPage(t *testing.T) {
	c := serve(t, Config{}, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Nomad-Index", "1")
		if r.FormValue("next_token") == "" {
			w.Header().Set("X-Nomad-NextToken", "second")
		}
		fmt.Fprintf(w, `[{"ID":%q,"DeploymentStatus":null}]`, r.FormValue("next_token"))
	})
	if got, err := c.Allocations(t.Context(), AllNamespaces); err != nil || len(got) != 2 || got[1].ID != "second" {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestAStreamTakesLongLinesAndEndsOnText(t *testing.T) {
	long := strings.Repeat("x", 1<<20)
	c := serve(t, Config{}, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "{}\n\n"+`{"Events":[{"Index":3,"Payload":{"Service":{"Tags":["`+long+`"]}}}]}`+"\nevent dropped from buffer")
	})
	stream, err := c.Stream(t.Context(), AllNamespaces)
	if err != nil {
		t.Fatal(err)
	}
	defer stream.Close()
	if events, err := stream.Next(); err != nil || events[0].Payload.Service.Tags[0] != long {
		t.Fatalf("the long line: %v", err)
	}
	if _, err := stream.Next(); !errors.Is(err, ErrStreamEnded) || !strings.Contains(err.Error(), "event dropped") {
		t.Errorf("got %v", err)
	}
}

func FuzzStreamLine(f *testing.F) {
	f.Add([]byte(`{"Index":1,"Events":[{"Type":"PlanResult","Payload":{"Allocation":{"ID":"a"}}}]}`))
	f.Add([]byte("ACL token " + token + " expired\x1b[0m"))
	f.Add([]byte(`{"Events":[{"Payl`))
	f.Fuzz(func(t *testing.T, line []byte) {
		if _, err := parseLine(line, token); err != nil && (!errors.Is(err, ErrStreamEnded) || strings.Contains(err.Error(), token) || strings.ContainsAny(err.Error(), "\n\x1b")) {
			t.Errorf("got %q", err)
		}
	})
}

func TestAJobIsTakenForGoneOnlyIfNomadCannotHaveMisreadItsID(t *testing.T) {
	c := serve(t, Config{}, http.NotFound)
	if runs, err := c.JobRuns(t.Context(), "default", "web"); runs || err != nil {
		t.Errorf("web: %t, %v", runs, err)
	}
	if _, err := c.JobRuns(t.Context(), "default", "team/services"); err == nil {
		t.Error("team/services was taken for gone")
	}
}
