package targettest

import (
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/certs"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// manualListsLacks compares the Target's own lists with its column of the table in docs/dataplane.md.
func manualListsLacks(b *bench) {
	if b.column == "" {
		b.Skip("the manual does not describe this Target")
	}
	b.boot("")
	cells, around := b.manualColumn(), b.surroundings()
	_, makesSlots := b.target.(plan.SlotMaker)
	maker, isMaker := b.target.(plan.BackendMaker)
	_, setsCertificates := b.target.(certs.HAProxy)
	has := map[string]bool{
		"Growth with a check, without a reload": makesSlots,
		"Certificates without a reload":         setsCertificates,
		"Old workers hand their clients on":     around.Relay.Name != "",
		"A file of its own":                     !around.SharedFile,
	}
	has["`max_body` counts a body of unknown length"] = slices.Contains(around.Enforces, policy.CountedBody(0).Traits().Key)
	has["`client_certificate`"] = slices.Contains(around.Enforces, policy.ClientCertificate{}.Traits().Key)
	// Only the daemon's own Target can be told to make backends.
	has["New backends without a reload"] = isMaker && (maker.MakesBackends() || !around.SharedFile)
	lacksOthers := false
	for _, kind := range policy.ReleasedKeys() {
		works := slices.Contains(around.Enforces, kind) && around.Lacks[kind] == ""
		if _, hasRow := cells["`"+kind+"`"]; hasRow {
			has["`"+kind+"`"] = works
		} else {
			lacksOthers = lacksOthers || !works
		}
	}
	has["Every other policy and middleware"] = !lacksOthers

	for row, cell := range cells {
		if able, isKnown := has[row]; !isKnown || able != (cell == "yes") {
			b.Errorf("for %q the manual says %q, and the Target says %t", row, cell, able)
		}
	}
	if len(cells) != len(has) {
		b.Errorf("the manual has the rows %v, and the test %v", cells, has)
	}
}

// manualColumn gives the Target's cells by their rows' names.
func (b *bench) manualColumn() map[string]string {
	_, thisFile, _, _ := runtime.Caller(0)
	manual := testbed.ReadFile(b, filepath.Join(filepath.Dir(thisFile), "../../../docs/dataplane.md"))
	_, section, _ := strings.Cut(manual, "## What each set-up can do\n\n")
	table, _, _ := strings.Cut(section, "\n\n")
	cells, column := map[string]string{}, -1
	for line := range strings.Lines(table) {
		row := strings.Split(strings.TrimSpace(line), "|")
		for i := range row {
			row[i] = strings.TrimSpace(row[i])
		}
		if column < 0 {
			column = slices.Index(row, b.column)
		} else if !strings.HasPrefix(row[1], "-") {
			cells[row[1]] = row[column]
		}
	}
	return cells
}
