package spectest_test

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/spectest"
)

type recordingT struct {
	testing.TB
	complaint string
}

func (r *recordingT) Errorf(format string, args ...any) { r.complaint = fmt.Sprintf(format, args...) }

func TestTransport(t *testing.T) {
	const (
		sources = "/v3/service_discovery/nomad"
		source  = `{"address":"nomad","enabled":true}`
		failure = `{"code":400,"message":"no"}`
	)
	for name, c := range map[string]struct {
		method, path, request string
		status                int
		reply, complaint      string
	}{
		"a good exchange":          {"POST", sources + "/", source, 201, source, ""},
		"a bad request refused":    {"POST", sources, `{}`, 422, failure, ""},
		"a bad request accepted":   {"POST", sources, `{}`, 201, source, "refuses this request"},
		"a bad request crashing":   {"POST", sources, `{`, 500, failure, "refuses this request"},
		"an undeclared status":     {"POST", sources, source, 200, source, "status is not supported"},
		"a null list":              {"GET", sources, "", 200, `null`, "not nullable"},
		"a token in the reply":     {"POST", sources, source, 201, `{"address":"a","enabled":true,"secret_id":"x"}`, "secret_id"},
		"an unknown path refused":  {"GET", "/nothing", "", 404, failure, ""},
		"an unknown path served":   {"GET", "/nothing", "", 200, `{}`, "lacks this route"},
		"an error in another form": {"PATCH", sources, "", 405, `{"error":"no"}`, "code"},
	} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if body, _ := io.ReadAll(r.Body); string(body) != c.request {
					t.Errorf("the server got %q", body)
				}
				w.Header().Set("Content-Type", "application/json")
				w.WriteHeader(c.status)
				fmt.Fprint(w, c.reply)
			}))
			defer server.Close()

			recorder := &recordingT{TB: t}
			request, _ := http.NewRequest(c.method, server.URL+c.path, strings.NewReader(c.request))
			request.Header.Set("Content-Type", "application/json")
			reply, err := spectest.Transport(recorder, nil).RoundTrip(request)
			if err != nil {
				t.Fatal(err)
			}
			defer reply.Body.Close()
			if body, _ := io.ReadAll(reply.Body); string(body) != c.reply {
				t.Errorf("the client got %q", body)
			}
			if (recorder.complaint == "") != (c.complaint == "") || !strings.Contains(recorder.complaint, c.complaint) {
				t.Errorf("got complaint %q, want %s", recorder.complaint, cmp.Or(c.complaint, "none"))
			}
		})
	}
}
