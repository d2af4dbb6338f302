package cli

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/daemon"
	"github.com/haproxynomad/haproxy-nomad/internal/operator"
)

// Plan prints the difference that the daemon would make.
func Plan(ctx context.Context, setup daemon.Setup, out io.Writer) error {
	log := logrus.New()
	if setup.ConfigureLog(log); log.Level == logrus.InfoLevel {
		log.SetLevel(logrus.WarnLevel)
	}
	certificates, cleanUp, err := setup.PreviewCertificates(ctx, log)
	defer cleanUp()
	if err != nil {
		return err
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
	provider, err := setup.NewProvider(target, log)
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
		// A diff for each section stays quick and legible even with thousands of sections.
		sections.WriteString(unified(d.Section, d.Stored, d.Planned))
		if d.Drifted && preview.ReloadReason == "" {
			preview.ReloadReason = "lines that were edited, or written by another release (" + d.Section + ")"
		}
	}

	diff := sections.String() + unified("routes map", routeLines(routes), routeLines(preview.Routes))
	if certificates != nil {
		for _, host := range certificates.Due(operator.TLSHosts(setup.Ingress(), preview.Routes, preview.Config.Backends)) {
			diff += "Would order a certificate for " + host.Name + "\n"
		}
	}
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

// routeLines formats routes for the diff, one to a line. A route for the operator's own frontend looks as it does in the routes
// map. An entrypoint's route has its further details in words, such as "on web".
func routeLines(routes []plan.Route) string {
	var lines strings.Builder
	for _, route := range routes {
		backend := route.Backend
		if route.Refusal != "" || backend == "" {
			backend = "-"
		}
		if route.Held {
			fmt.Fprintf(&lines, "held:%s %s\n", route.Host, backend)
			continue
		}
		if route.Strip && backend != "-" {
			backend += ":" + route.Path
		}
		fmt.Fprintf(&lines, "%s%s/ %s", route.Host, route.Path, backend)
		for _, detail := range [][2]string{
			{"on", route.Entrypoint}, {"as", string(route.Match)}, {"with", route.Policies}, {"from", route.Allow}, {"through", strings.Trim(route.Chain, ".")}, {"to", route.Redirect},
		} {
			if detail[1] != "" {
				fmt.Fprintf(&lines, " %s %s", detail[0], detail[1])
			}
		}
		lines.WriteString("\n")
	}
	return lines.String()
}
