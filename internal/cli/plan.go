package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/daemon"
)

// Plan prints the difference that the daemon would make.
func Plan(ctx context.Context, setup daemon.Setup, out io.Writer) error {
	log := logrus.New()
	if setup.ConfigureLog(log); log.Level == logrus.InfoLevel {
		log.SetLevel(logrus.WarnLevel)
	}
	target, release, err := setup.OpenTarget(true)
	if err != nil {
		return err
	}
	defer release()
	_, routes, err := target.Load(ctx)
	if err != nil {
		return err
	}
	provider, err := setup.NewProvider(target, log, nil)
	if err != nil {
		return err
	}
	preview, err := provider.Preview(ctx)
	if err != nil {
		return err
	}

	// Both of the daemon's Targets have this ability.
	differences, err := target.(plan.Differ).Diff(ctx, preview.Config)
	if err != nil {
		return err
	}
	var sections strings.Builder
	for _, d := range differences {
		// Section by section stays quick and legible with thousands of them.
		sections.WriteString(unified(d.Section, d.Stored, d.Planned))
		if d.Drifted && preview.ReloadReason == "" {
			preview.ReloadReason = "lines that were edited, or written by another release (" + d.Section + ")"
		}
	}

	diff := sections.String() + unified("routes map", routeLines(routes), routeLines(preview.Routes))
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
	return ErrReported
}

func unified(what, stored, planned string) string {
	return udiff.Unified(what+" (stored)", what+" (planned)", stored, planned)
}

func routeLines(routes []plan.Route) string {
	var lines strings.Builder
	for _, route := range routes {
		switch {
		case route.Held:
			fmt.Fprintf(&lines, "held:%s %s\n", route.Host, route.Backend)
		case route.Strip:
			fmt.Fprintf(&lines, "%s%s/ %s:%[2]s\n", route.Host, route.Path, route.Backend)
		default:
			fmt.Fprintf(&lines, "%s%s/ %s\n", route.Host, route.Path, cmp.Or(route.Backend, "-"))
		}
	}
	return lines.String()
}
