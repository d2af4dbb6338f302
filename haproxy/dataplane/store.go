package dataplane

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/scanner"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/section"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
)

// Load returns our stored sections and routes.
func (t *Target) Load(ctx context.Context) (plan.Config, []plan.Route, error) {
	doc, err := t.read(ctx)
	if err != nil {
		return plan.Config{}, nil, err
	}
	config, err := section.Read(doc.sections)
	if err != nil {
		return plan.Config{}, nil, fmt.Errorf("the Data Plane API's configuration: %w", err)
	}
	routes, err := t.storedRoutes(ctx)
	return config, routes, err
}

// Surroundings describes the sections that are not ours. It creates those of our files
// that are missing, since only then does the API tell their paths.
func (t *Target) Surroundings(ctx context.Context) (plan.Surroundings, error) {
	doc, err := t.recent(ctx)
	if err != nil {
		return plan.Surroundings{}, err
	}
	surroundings := scanner.Surroundings(doc.sections, doc.sections)
	if surroundings.RoutesMap, err = t.ensureRoutesMap(ctx); err != nil {
		return plan.Surroundings{}, err
	}
	support, err := t.ensureSupport(ctx, surroundings.RoutesMap, scanner.BufferSize(doc.sections))
	if err != nil {
		return plan.Surroundings{}, err
	}
	relayDefaults := surroundings.Relay.Defaults
	surroundings.Relay = support.relay
	surroundings.Relay.Defaults = relayDefaults
	surroundings.Lacks, surroundings.Enforces, surroundings.SharedFile = support.lacks(doc.sections), policy.PortableKeys(), true
	return surroundings, nil
}

// Advise implements plan.Adviser.
func (t *Target) Advise(ctx context.Context) ([]plan.Advice, error) {
	doc, err := t.recent(ctx)
	if err != nil {
		return nil, err
	}
	return scanner.Advise(doc.sections), nil
}

// Diff implements plan.Differ.
func (t *Target) Diff(ctx context.Context, config plan.Config) ([]plan.Difference, error) {
	doc, err := t.read(ctx)
	if err != nil {
		return nil, err
	}
	edits, err := t.editor.edits(doc, config)
	return section.Differences(edits), err
}

// namesNoCause matches a refusal by version 2, which holds only the exit status of HAProxy's check.
var namesNoCause = regexp.MustCompile(`exit status [0-9]+$`)

// Check has the API validate the file as it would be.
func (t *Target) Check(ctx context.Context, config plan.Config) error {
	doc, err := t.read(ctx)
	if err != nil {
		return err
	}
	edits, err := t.editor.edits(doc, config)
	if err != nil {
		return err
	}
	// A read-only target may have left our files uncreated.
	text := strings.NewReplacer(
		"("+routesMap().placeholder+")", "("+os.DevNull+")", "("+relayKey().placeholder+")", "("+os.DevNull+")",
		" crt "+missingCertificates+" ssl", "",
	).Replace(doc.edited(edits))
	_, err = t.api.do(ctx, push(doc.version, text, onlyValidate))
	switch {
	case !hasStatus(err, http.StatusBadRequest):
		return err
	case t.cannotValidate(ctx, doc):
		return nil
	}
	if !namesNoCause.MatchString(err.Error()) {
		return asInvalid(err)
	}
	if causes := t.causesOfRefusal(ctx, doc, text); causes != "" {
		return fmt.Errorf("%w: %s", plan.ErrInvalid, causes)
	}
	return asInvalid(err)
}

// causesOfRefusal returns HAProxy's own reasons for a text that the API has refused without a reason. It
// returns "" if it can't get them.
func (t *Target) causesOfRefusal(ctx context.Context, doc *document, text string) string {
	unlock, err := t.lockWriting(ctx)
	if err != nil {
		return ""
	}
	defer unlock()
	// Use the version that the text was built from, so that this can't overwrite another editor's write.
	_, err = t.api.do(ctx, push(doc.version, section.WithCertainFault(text), skipReload))
	if err == nil {
		// The API's validation command has accepted even the deliberate fault, so put the previous text back.
		_, _ = t.api.do(context.WithoutCancel(ctx), push(doc.version+1, doc.text, skipReload))
		return ""
	}
	if id := section.TransactionIn(err.Error()); id != "" {
		// The API keeps each failed transaction, and this one is of no interest.
		t.abandon(ctx, id)
	}
	return section.CausesIn(err.Error())
}

// cannotValidate reports whether the API refuses the file whatever we put in it.
// v2 validates without its --validate-cmd, and so without HAProxy's other files;
// only the commit in Reload can then tell.
func (t *Target) cannotValidate(ctx context.Context, doc *document) bool {
	refused := func(text string) bool {
		_, err := t.api.do(ctx, push(doc.version, text, onlyValidate))
		return hasStatus(err, http.StatusBadRequest)
	}
	if d, _ := t.api.dialect(ctx); d != v2 || !refused(doc.text) {
		return false
	}
	removals, err := section.NewPrinter().Edits(doc.sections, plan.Config{})
	return err == nil && refused(doc.edited(removals))
}

func asInvalid(err error) error {
	if hasStatus(err, http.StatusBadRequest) {
		return fmt.Errorf("%w: %w", plan.ErrInvalid, err)
	}
	return err
}

// Save stores a config without a reload. It writes the file as text, because a
// commit always reloads, and a write of one server also changes it in the worker.
func (t *Target) Save(ctx context.Context, config plan.Config) error {
	return retry(ctx, contended, func() error {
		unlock, err := t.lockWriting(ctx)
		if err != nil {
			return err
		}
		defer unlock()
		return t.store(ctx, config)
	})
}

// store makes one attempt at a write without a reload. The caller holds the writing lock.
func (t *Target) store(ctx context.Context, config plan.Config) error {
	doc, err := t.read(ctx)
	if err != nil {
		return err
	}
	edits, err := t.editor.edits(doc, config)
	if len(edits) == 0 {
		return err
	}
	if _, err = t.api.do(ctx, push(doc.version, doc.edited(edits), skipReload)); err != nil {
		return asInvalid(err)
	}
	t.editor.made(edits)
	if section.AnyDrifted(edits) {
		t.workers.storedWithoutReload(time.Now())
	}
	return nil
}
