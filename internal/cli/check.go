// Package cli holds the commands other than run.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/configuration"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/certs"
	"github.com/haproxynomad/haproxy-nomad/internal/daemon"
	"github.com/haproxynomad/haproxy-nomad/internal/operator"
	"github.com/haproxynomad/haproxy-nomad/internal/sourceclient"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// ErrReported means that a command has printed a failure or a difference, and has no more to say.
var ErrReported = errors.New("see the output")

func anyFailed(findings []daemon.Finding) bool {
	return slices.ContainsFunc(findings, func(f daemon.Finding) bool { return f.Outcome == daemon.Failed })
}

const policyFix = `give the token a policy with namespace "*" { capabilities = ["read-job"] }`

// Check tests the set-up and prints the findings, with a fix for each failure.
func Check(ctx context.Context, setup daemon.Setup, out io.Writer) error {
	sources, findings := checkConfig(setup)
	quiet := logrus.New()
	quiet.SetOutput(io.Discard)
	certificates, cleanUp, err := setup.PreviewCertificates(ctx, quiet)
	defer cleanUp()
	if err != nil {
		findings = append(findings, daemon.Found(daemon.Failed, "certificates", err.Error(), "correct --cert-dir or the --acme flags"))
	} else if certificates != nil {
		_, problems := certificates.Status()
		for _, problem := range problems {
			fix := "mend or remove that file"
			if problem.Subject.Name == certs.DNSFault {
				fix = "give the daemon, and this command, the provider's variables"
			}
			findings = append(findings, daemon.Found(daemon.Failed, "TLS", problem.Message, fix))
		}
	}
	if certificates != nil && setup.ACMEEmail != "" && setup.ACMEDNSHook == "" && setup.ACMEDNS == "" && !operator.TakesChallenges(setup.Ingress()) {
		findings = append(findings, daemon.Found(daemon.Warned, "ACME", "no entrypoint without TLS can answer the CA's challenge", "add --http-bind :80, --acme-dns or --acme-dns-hook"))
	}
	// newSlots holds the fewest slots that each service would take if it has no backend yet.
	newSlots := map[client.ServiceID]int{}
	for _, source := range sources {
		if *source.Enabled {
			services, found := checkNomad(ctx, source)
			findings = append(findings, found...)
			if !anyFailed(found) {
				findings = append(findings, checkConsul(ctx, source)...)
			}
			for _, service := range services {
				newSlots[service]++
			}
		}
	}
	if target, release, err := setup.OpenTarget(true); err != nil {
		findings = append(findings, daemon.Found(daemon.Failed, "HAProxy's files", err.Error(), "correct -c, -b or --backends-file"))
	} else {
		defer release()
		findings = append(findings, despiteReloads(ctx, func() []daemon.Finding {
			found := setup.Diagnose(ctx, target, newSlots)
			if anyFailed(findings) || anyFailed(found) {
				return found
			}
			return append(found, dryRun(ctx, setup, target)...)
		})...)
	}
	findings = append(findings, checkOwnResources(setup)...)

	var report strings.Builder
	for _, f := range findings {
		fmt.Fprintf(&report, "%-4s  %s: %s\n", f.Outcome, f.Subject, f.Detail)
		if f.Outcome != daemon.Passed {
			fmt.Fprintf(&report, "      fix: %s\n", f.Fix)
		}
	}
	if _, err := io.WriteString(out, report.String()); err != nil {
		return err
	}
	if anyFailed(findings) {
		return ErrReported
	}
	return nil
}

// despiteReloads repeats some checks while HAProxy is out of reach, as it is during a reload.
func despiteReloads(ctx context.Context, check func() []daemon.Finding) []daemon.Finding {
	const tries, pause = 6, 300 * time.Millisecond
	missed := func(f daemon.Finding) bool { return strings.Contains(f.Detail, plan.ErrUnavailable.Error()) }
	for try := 1; ; try++ {
		findings := check()
		if try == tries || ctx.Err() != nil || !slices.ContainsFunc(findings, missed) {
			return findings
		}
		time.Sleep(pause)
	}
}

// silentAgents tries each of a source's addresses on its own, and returns an error for each that fails.
func silentAgents(ctx context.Context, source models.Nomad) (faults []error) {
	for _, address := range append([]string{source.Address}, source.FallbackEndpoints()...) {
		alone := source
		if alone.FallbackAddresses = nil; address != source.Address {
			alone.Address, alone.Port = address, nil
		}
		api, err := sourceclient.New(alone)
		if err == nil {
			_, _, err = api.Services(ctx, source.Namespace, client.Blocking{})
			api.Close()
		}
		if err != nil {
			faults = append(faults, fmt.Errorf("%s: %w", address, err))
		}
	}
	return faults
}

func checkConfig(setup daemon.Setup) ([]models.Nomad, []daemon.Finding) {
	origin, sources, err := setup.Sources()
	if err = cmp.Or(err, setup.Ingress().Validate()); err != nil {
		return nil, []daemon.Finding{daemon.Found(daemon.Failed, "config", err.Error(), "correct that setting")}
	}
	stored, err := configuration.NewStore(setup.StateDir).Load()
	if err != nil {
		return sources, []daemon.Finding{daemon.Found(daemon.Failed, "config", err.Error(), "run this as the daemon's user, or restore or remove that file")}
	}
	f := daemon.Found(daemon.Passed, "config", fmt.Sprintf("%d source(s) from %s, %d made over REST", len(sources), origin, len(stored)), "")
	for _, source := range stored {
		sources = append(sources, source.WithDefaults())
	}
	if len(sources) == 0 {
		f.Outcome, f.Fix = daemon.Warned, "add one under service_discovery.nomads, or over REST"
	}
	return sources, []daemon.Finding{f}
}

func subjectIn(source models.Nomad, subject string) string {
	return fmt.Sprintf("source %s: %s", cmp.Or(source.Name, source.ID), subject)
}

func checkNomad(ctx context.Context, source models.Nomad) (services []client.ServiceID, findings []daemon.Finding) {
	add := func(outcome daemon.Outcome, subject, detail, fix string) {
		findings = append(findings, daemon.Found(outcome, subjectIn(source, subject), detail, fix))
	}
	api, err := sourceclient.New(source)
	if err == nil {
		defer api.Close()
		err = api.CheckFiles()
	}
	if err != nil {
		add(daemon.Failed, "files", err.Error(), "correct the source's *_file fields, or let this user read them")
		return nil, findings
	}
	services, index, err := api.Services(ctx, source.Namespace, client.Blocking{})
	if err != nil && !errors.Is(err, client.ErrDenied) {
		add(daemon.Failed, "Nomad", err.Error(), "check address, port, region and the TLS fields (or NOMAD_ADDR), and that Nomad has a leader")
		return nil, findings
	}
	add(daemon.Passed, "Nomad", "reachable at "+api.Address(), "")
	if source.SkipVerify {
		add(daemon.Warned, "Nomad", "its certificate is not verified, since NOMAD_SKIP_VERIFY is set", "name its CA in NOMAD_CACERT instead")
	}
	if err != nil || index == 0 {
		detail := fmt.Sprintf("it is not valid, or lacks read-job in namespace %q", source.Namespace)
		add(daemon.Failed, "token", detail, "set secret_id, secret_id_file or NOMAD_TOKEN, and "+policyFix)
		return nil, findings
	}

	if len(source.FallbackAddresses) > 0 {
		for _, fault := range silentAgents(ctx, source) {
			add(daemon.Warned, "Nomad", "one of its agents can't be used: "+fault.Error(), "start that agent, or correct address or fallback_addresses")
		}
	}
	readable, denied := readableNamespaces(ctx, api, source.Namespace)
	if len(readable) == 0 && source.Namespace != client.AllNamespaces {
		add(daemon.Warned, "namespace", fmt.Sprintf("Nomad has no namespace %q", source.Namespace), "correct namespace, or NOMAD_NAMESPACE")
	}
	add(daemon.Passed, "token", fmt.Sprintf("it reads %d service(s), in namespaces: %s", len(services), strings.Join(readable, ", ")), "")
	if len(denied) > 0 {
		add(daemon.Warned, "token", "it lacks read-job in namespaces: "+strings.Join(denied, ", "), policyFix)
	}
	stream, err := api.Stream(ctx, source.Namespace)
	if errors.Is(err, client.ErrDenied) && len(readable) > 0 {
		// The daemon then opens a stream for each namespace, so we try the first.
		stream, err = api.Stream(ctx, readable[0])
	}
	if err != nil {
		add(daemon.Warned, "event stream", "refused, so the daemon uses blocking queries, which are slower in a large cluster: "+err.Error(),
			"set enable_event_broker = true on the servers; before Nomad 1.9.6, use an ACL token and not a workload identity")
	} else {
		stream.Close()
		add(daemon.Passed, "event stream", "allowed", "")
	}
	return services, findings
}

// readableNamespaces returns the namespaces within scope whose services the token may read, and those whose services it may
// not. A namespace in which the token has no capability at all is in neither list, since Nomad hides it.
func readableNamespaces(ctx context.Context, api *client.Client, scope string) (readable, denied []string) {
	namespaces, err := api.Namespaces(ctx)
	if err != nil {
		return []string{scope}, nil
	}
	namespaces = slices.DeleteFunc(namespaces, func(name string) bool { return scope != client.AllNamespaces && name != scope })
	slices.Sort(namespaces)
	for _, namespace := range namespaces {
		if _, _, err := api.Services(ctx, namespace, client.Blocking{}); err == nil {
			readable = append(readable, namespace)
		} else {
			denied = append(denied, namespace)
		}
	}
	return readable, denied
}
