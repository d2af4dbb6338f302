package dataplane

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/haproxytech/client-native/v5/configuration"
	"github.com/haproxytech/client-native/v5/configuration/options"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// fake is a Data Plane API in front of a real HAProxy. It keeps its
// configuration with the library that v2 uses, and shares the faults of the
// real one that a Target must work around.
type fake struct {
	t       *testing.T
	url     string
	dialect dialect
	haproxy *testbed.HAProxy
	// storage holds a folder for each kind of file.
	storage string
	mux     *http.ServeMux

	// mu makes requests take turns, and guards all below.
	mu            sync.Mutex
	config        configuration.Configuration
	lastKnownGood string
	reload        func() error
	// before runs ahead of each call, and answers it by returning an error.
	before func(call string) error
	calls  []string
}

// failure is an error with its HTTP status.
type failure struct {
	status  int
	message string
}

func (f failure) Error() string { return f.message }

// errHangUp ends the connection without a reply.
var errHangUp = errors.New("hang up")

func startFake(t *testing.T, h *testbed.HAProxy, d dialect) *fake {
	dir := testbed.Dir(t)
	config, err := configuration.New(t.Context(),
		options.ConfigurationFile(h.ConfigFile), options.HAProxyBin(h.Binary), options.TransactionsDir(filepath.Join(dir, "transactions")),
		options.UsePersistentTransactions, options.UseModelsValidation, options.UseMd5Hash, options.MasterWorker)
	testbed.Must(t, err)
	f := &fake{
		t: t, dialect: d, haproxy: h, storage: dir, mux: http.NewServeMux(), config: config,
		lastKnownGood: testbed.ReadFile(t, h.ConfigFile), reload: func() error { return reloadAndWait(h) },
	}
	f.serveConfiguration()
	f.serveSections()
	f.serveRuntime()
	f.serveStorage()
	f.serveMaps()

	server := httptest.NewServer(f)
	f.url = server.URL
	t.Cleanup(func() {
		server.Close()
		if open := f.openTransactions(); len(open) > 0 {
			t.Errorf("transactions were left behind: %v", open)
		}
	})
	return f
}

func (f *fake) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if user, password, _ := r.BasicAuth(); user != testUser || password != testPassword {
		fail(w, failure{http.StatusUnauthorized, "Invalid password: " + password})
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	call := r.Method + " " + strings.TrimPrefix(r.URL.Path, f.prefix())
	f.calls = append(f.calls, call)
	if f.before != nil {
		if err := f.before(call); err != nil {
			fail(w, err)
			return
		}
	}
	f.mux.ServeHTTP(w, r)
}

func (f *fake) prefix() string { return fmt.Sprintf("/v%d/services/haproxy/", f.dialect) }

// handle serves a pattern. Of two, the first is for v2 and the second for v3.
func (f *fake) handle(method string, handler func(http.ResponseWriter, *http.Request) error, patterns ...string) {
	pattern := patterns[0]
	if f.dialect == v3 {
		pattern = patterns[len(patterns)-1]
	}
	f.mux.HandleFunc(method+" "+f.prefix()+pattern, func(w http.ResponseWriter, r *http.Request) {
		if err := handler(w, r); err != nil {
			fail(w, err)
		}
	})
}

// intercept sets before, and forgets the calls so far.
func (f *fake) intercept(before func(call string) error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.before, f.calls = before, nil
}

func (f *fake) setReload(reload func() error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.reload = reload
}

// count gives the number of calls that start with a prefix.
func (f *fake) count(prefix string) (n int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, call := range f.calls {
		if strings.HasPrefix(call, prefix) {
			n++
		}
	}
	return n
}

func (f *fake) openTransactions() (ids []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	transactions, err := f.config.GetTransactions("in_progress")
	testbed.Must(f.t, err)
	for _, transaction := range *transactions {
		ids = append(ids, transaction.ID)
	}
	return ids
}

func fail(w http.ResponseWriter, err error) {
	status := http.StatusInternalServerError
	switch known, ok := errors.AsType[failure](err); {
	case ok:
		status = known.status
	case errors.Is(err, errHangUp):
		panic(http.ErrAbortHandler)
	case errors.Is(err, configuration.ErrObjectDoesNotExist):
		status = http.StatusNotFound
	case errors.Is(err, configuration.ErrVersionMismatch), errors.Is(err, configuration.ErrObjectAlreadyExists):
		status = http.StatusConflict
	case errors.Is(err, configuration.ErrValidationError), errors.Is(err, configuration.ErrTransactionDoesNotExist):
		status = http.StatusBadRequest
	}
	_ = answer(w, status, map[string]string{"message": err.Error()})
}

func answer[Body any](w http.ResponseWriter, status int, body Body) error {
	w.WriteHeader(status)
	return json.NewEncoder(w).Encode(body)
}

// answerForProcess wraps a reply in a list on v2.
func answerForProcess[Body any](f *fake, w http.ResponseWriter, status int, body Body) error {
	if f.dialect == v2 {
		return answer(w, status, []Body{body})
	}
	return answer(w, status, body)
}

func readBody(r *http.Request, contentType string) ([]byte, error) {
	if r.Header.Get("Content-Type") != contentType {
		return nil, failure{http.StatusUnsupportedMediaType, "want " + contentType}
	}
	return io.ReadAll(r.Body)
}

func decode[Body any](r *http.Request) (*Body, error) {
	data, err := readBody(r, "application/json")
	if err != nil {
		return nil, err
	}
	var body Body
	return &body, json.Unmarshal(data, &body)
}

// parameter is in the path on v3, and in the query on v2.
func parameter(r *http.Request, name string) string {
	return r.PathValue(name) + r.URL.Query().Get(name)
}
