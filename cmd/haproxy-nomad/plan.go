package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/sections"
)

func showPlan(ctx context.Context, in invocation, out io.Writer) error {
	log := logrus.New()
	if in.configureLog(log); log.Level == logrus.InfoLevel {
		log.SetLevel(logrus.WarnLevel)
	}
	target, release, err := in.openTarget(true)
	if err != nil {
		return err
	}
	defer release()
	stored, routes, err := target.Load(ctx)
	if err != nil {
		return err
	}
	provider, err := in.newProvider(target, log, nil)
	if err != nil {
		return err
	}
	preview, err := provider.Preview(ctx)
	if err != nil {
		return err
	}

	diff := configDiff(stored, preview.Config) + unified("routes map", routeLines(routes), routeLines(preview.Routes))
	verdict := "No reload: the Runtime API can make these changes."
	switch {
	case preview.ReloadReason != "":
		verdict = "Would reload: " + preview.ReloadReason + "."
	case diff == "":
		_, err := fmt.Fprintln(out, "No changes.")
		return err
	}
	if _, err := fmt.Fprintf(out, "%s\n%s\n", diff, verdict); err != nil {
		return err
	}
	return exitStatus(exitFailure)
}

// configDiff compares section by section, which stays quick and legible with thousands of them.
func configDiff(before, after plan.Config) string {
	stored, planned := sections.Texts(before), sections.Texts(after)
	headers := maps.Clone(stored)
	maps.Copy(headers, planned)
	var diff strings.Builder
	for _, id := range slices.SortedFunc(maps.Keys(headers), sections.ID.Compare) {
		diff.WriteString(unified(id.Kind+" "+id.Name, stored[id], planned[id]))
	}
	return diff.String()
}

func unified(what, stored, planned string) string {
	return udiff.Unified(what+" (stored)", what+" (planned)", stored, planned)
}

// routeLines leaves out the entry that gives the format.
func routeLines(routes []plan.Route) string {
	_, lines, _ := strings.Cut(sections.RoutesText(routes), "\n")
	return lines
}
