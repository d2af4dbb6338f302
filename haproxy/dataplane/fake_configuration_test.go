package dataplane

import (
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"os"
	"slices"
	"strconv"

	"github.com/haproxytech/client-native/v5/models"
)

const maxOpenTransactions = 20

func (f *fake) serveConfiguration() {
	f.handle("GET", func(w http.ResponseWriter, _ *http.Request) error {
		version, err := f.config.GetVersion("")
		return errors.Join(err, answer(w, http.StatusOK, version))
	}, "configuration/version")
	f.handle("GET", f.getRaw, "configuration/raw")
	f.handle("POST", f.postRaw, "configuration/raw")
	f.handle("POST", f.startTransaction, "transactions")
	f.handle("PUT", func(_ http.ResponseWriter, r *http.Request) error {
		if err := f.commit(r.PathValue("id")); err != nil {
			return err
		}
		return f.reloadIfForced(r)
	}, "transactions/{id}")
	f.handle("DELETE", func(_ http.ResponseWriter, r *http.Request) error {
		return f.config.DeleteTransaction(r.PathValue("id"))
	}, "transactions/{id}")
}

func (f *fake) getRaw(w http.ResponseWriter, r *http.Request) error {
	_, text, err := f.config.GetRawConfiguration(parameter(r, "transaction_id"), 0)
	if err != nil {
		return err
	}
	if f.dialect == v2 {
		return answer(w, http.StatusOK, map[string]string{"data": text})
	}
	_, err = io.WriteString(w, text)
	return err
}

func versionOf(r *http.Request) int64 {
	version, _ := strconv.ParseInt(parameter(r, "version"), 10, 64)
	return version
}

func (f *fake) postRaw(_ http.ResponseWriter, r *http.Request) error {
	body, err := readBody(r, "text/plain")
	if err != nil {
		return err
	}
	onlyValidate := parameter(r, "only_validate") == "true"
	if err := f.config.PostRawConfiguration(new(string(body)), versionOf(r), false, onlyValidate); err != nil || onlyValidate {
		return err
	}
	if parameter(r, "skip_reload") == "true" {
		return f.runActions(r.Header.Get("X-Runtime-Actions"))
	}
	return f.reloadIfForced(r)
}

func (f *fake) startTransaction(w http.ResponseWriter, r *http.Request) error {
	if open, _ := f.config.GetTransactions("in_progress"); len(*open) >= maxOpenTransactions {
		return failure{http.StatusTooManyRequests, "cannot start a new transaction, reached the maximum amount"}
	}
	transaction, err := f.config.StartTransaction(versionOf(r))
	if err != nil {
		return err
	}
	return answer(w, http.StatusCreated, transaction)
}

func (f *fake) commit(id string) error {
	transaction, err := f.config.GetTransaction(id)
	if err != nil {
		return failure{http.StatusNotFound, err.Error()}
	}
	if transaction.Status != "in_progress" {
		return failure{http.StatusNotAcceptable, "transaction " + id + " is outdated and cannot be committed"}
	}
	if _, err := f.config.CommitTransaction(id); err != nil {
		return err
	}
	others, err := f.config.GetTransactions("in_progress")
	if err != nil {
		return err
	}
	for _, other := range *others {
		err = errors.Join(err, f.config.MarkTransactionOutdated(other.ID))
	}
	return err
}

// reloadIfForced puts the file of the last good reload back after a failure,
// and like the real API goes on believing in the refused one.
func (f *fake) reloadIfForced(r *http.Request) error {
	if parameter(r, "force_reload") != "true" {
		f.t.Errorf("%s %s queues a reload", r.Method, r.URL)
		return nil
	}
	if err := f.reload(); err != nil {
		err = errors.Join(err, os.WriteFile(f.haproxy.ConfigFile, []byte(f.lastKnownGood), 0o600))
		return failure{http.StatusBadRequest, "Reload failed: " + err.Error()}
	}
	text, err := os.ReadFile(f.haproxy.ConfigFile)
	f.lastKnownGood = string(text)
	return err
}

// fullSection is a v3 section with its children.
type fullSection struct {
	Name        string
	Binds       map[string]*models.Bind         `json:"binds"`
	Rules       []*models.HTTPRequestRule       `json:"http_request_rule_list"`
	Checks      []*models.HTTPCheck             `json:"http_check_list"`
	Switches    []*models.BackendSwitchingRule  `json:"backend_switching_rule_list"`
	Responses   []*models.HTTPResponseRule      `json:"http_response_rule_list"`
	Afters      []*models.HTTPAfterResponseRule `json:"http_after_response_rule_list"`
	TCPRequests []*models.TCPRequestRule        `json:"tcp_request_rule_list"`
	Servers     map[string]*models.Server       `json:"servers"`
}

func (f *fake) serveSections() {
	c := f.config
	serveSection(f, "backend", c.CreateBackend, c.DeleteBackend)
	serveSection(f, "frontend", c.CreateFrontend, c.DeleteFrontend)
	if f.dialect == v3 {
		return
	}
	serveChild(f, "binds", c.CreateBind)
	serveChild(f, "http_request_rules", c.CreateHTTPRequestRule)
	serveChild(f, "http_checks", c.CreateHTTPCheck)
	serveChild(f, "http_response_rules", c.CreateHTTPResponseRule)
	serveChild(f, "http_after_response_rules", c.CreateHTTPAfterResponseRule)
	serveChild(f, "tcp_request_rules", c.CreateTCPRequestRule)
	serveChild(f, "servers", c.CreateServer)
	f.stage("POST", "configuration/backend_switching_rules", func(r *http.Request, id string) error {
		rule, err := decode[models.BackendSwitchingRule](r)
		if err != nil {
			return err
		}
		return c.CreateBackendSwitchingRule(parameter(r, "frontend"), rule, id, 0)
	})
}

// stage serves a call within a transaction. A refusal fails the test, since the Target would hide it.
func (f *fake) stage(method, pattern string, change func(r *http.Request, id string) error) {
	f.handle(method, func(_ http.ResponseWriter, r *http.Request) error {
		err := change(r, parameter(r, "transaction_id"))
		if err != nil {
			f.t.Errorf("%s %s: %v", method, r.URL, err)
		}
		return err
	}, pattern)
}

func serveChild[Model any](f *fake, path string, create func(kind, parent string, model *Model, id string, version int64) error) {
	f.stage("POST", "configuration/"+path, func(r *http.Request, id string) error {
		model, err := decode[Model](r)
		if err != nil {
			return err
		}
		return create(parameter(r, "parent_type"), parameter(r, "parent_name"), model, id, 0)
	})
}

func serveSection[Model any](f *fake, kind string, create func(*Model, string, int64) error, remove func(string, string, int64) error) {
	f.stage("DELETE", "configuration/"+kind+"s/{name}", func(r *http.Request, id string) error {
		return remove(r.PathValue("name"), id, 0)
	})
	f.stage("POST", "configuration/"+kind+"s", func(r *http.Request, id string) error {
		body, err := readBody(r, "application/json")
		var model Model
		var full fullSection
		if err = errors.Join(err, json.Unmarshal(body, &model), json.Unmarshal(body, &full)); err != nil {
			return err
		}
		if err := create(&model, id, 0); err != nil || f.dialect == v2 || parameter(r, "full_section") != "true" {
			return err
		}
		return f.createChildren(kind, full, id)
	})
}

func (f *fake) createChildren(kind string, s fullSection, id string) (err error) {
	for _, bind := range s.Binds {
		err = errors.Join(err, f.config.CreateBind(kind, s.Name, bind, id, 0))
	}
	for i, rule := range s.Rules {
		rule.Index = new(int64(i))
		err = errors.Join(err, f.config.CreateHTTPRequestRule(kind, s.Name, rule, id, 0))
	}
	for i, check := range s.Checks {
		check.Index = new(int64(i))
		err = errors.Join(err, f.config.CreateHTTPCheck(kind, s.Name, check, id, 0))
	}
	for i, rule := range s.Switches {
		rule.Index = new(int64(i))
		err = errors.Join(err, f.config.CreateBackendSwitchingRule(s.Name, rule, id, 0))
	}
	err = errors.Join(err,
		createAll(f.config.CreateHTTPResponseRule, s.Responses, kind, s.Name, id), createAll(f.config.CreateHTTPAfterResponseRule, s.Afters, kind, s.Name, id),
		createAll(f.config.CreateTCPRequestRule, s.TCPRequests, kind, s.Name, id))
	// Releases 3.0 to 3.2.7 write them in random order. This is the worst one.
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(s.Servers))) {
		err = errors.Join(err, f.config.CreateServer(kind, s.Name, s.Servers[name], id, 0))
	}
	return err
}

func createAll[Model any](create func(kind, parent string, model *Model, id string, version int64) error, list []*Model, kind, parent, id string) (err error) {
	for _, model := range list {
		err = errors.Join(err, create(kind, parent, model, id, 0))
	}
	return err
}
