package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/configuration"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/sourceclient"
	"github.com/haproxynomad/haproxy-nomad/models"
)

type outcome string

const (
	passed outcome = "ok"
	warned outcome = "warn"
	failed outcome = "FAIL"
)

// finding is the result of one check.
type finding struct {
	outcome outcome
	subject string
	detail  string
	fix     string
}

func anyFailed(findings []finding) bool {
	return slices.ContainsFunc(findings, func(f finding) bool { return f.outcome == failed })
}

const policyFix = `give the token a policy with namespace "*" { capabilities = ["read-job"] }`

func check(ctx context.Context, in invocation, out io.Writer) error {
	sources, findings := checkConfig(in)
	// newSlots is what the services that have no backend yet would take.
	newSlots := map[client.ServiceID]int{}
	for _, source := range sources {
		if *source.Enabled {
			services, found := checkNomad(ctx, source)
			findings = append(findings, found...)
			for _, service := range services {
				newSlots[service] += int(*source.ServerSlotsBase)
			}
		}
	}
	if target, release, err := in.openTarget(true); err != nil {
		findings = append(findings, finding{failed, "HAProxy's files", err.Error(), "correct -c, -b or --backends-file"})
	} else {
		defer release()
		findings = append(findings, checkHAProxy(ctx, in, target, newSlots)...)
		if !anyFailed(findings) {
			findings = append(findings, rehearse(ctx, in, target)...)
		}
	}
	findings = append(findings, checkOwnResources(in)...)

	var report strings.Builder
	for _, f := range findings {
		fmt.Fprintf(&report, "%-4s  %s: %s\n", f.outcome, f.subject, f.detail)
		if f.outcome != passed {
			fmt.Fprintf(&report, "      fix: %s\n", f.fix)
		}
	}
	if _, err := io.WriteString(out, report.String()); err != nil {
		return err
	}
	if anyFailed(findings) {
		return exitStatus(exitFailure)
	}
	return nil
}

func checkConfig(in invocation) ([]models.Nomad, []finding) {
	origin, sources, err := in.sources()
	if err = cmp.Or(err, in.ingress().Validate()); err != nil {
		return nil, []finding{{failed, "config", err.Error(), "correct that setting"}}
	}
	stored, err := configuration.NewStore(in.StateDir).Load()
	if err != nil {
		return sources, []finding{{failed, "config", err.Error(), "run this as the daemon's user, or restore or remove that file"}}
	}
	f := finding{passed, "config", fmt.Sprintf("%d source(s) from %s, %d made over REST", len(sources), origin, len(stored)), ""}
	for _, source := range stored {
		sources = append(sources, source.WithDefaults())
	}
	if len(sources) == 0 {
		f.outcome, f.fix = warned, "add one under service_discovery.nomads, or over REST"
	}
	return sources, []finding{f}
}

func checkNomad(ctx context.Context, source models.Nomad) (services []client.ServiceID, findings []finding) {
	add := func(outcome outcome, subject, detail, fix string) {
		findings = append(findings, finding{outcome, fmt.Sprintf("source %s: %s", cmp.Or(source.Name, source.ID), subject), detail, fix})
	}
	api, err := sourceclient.New(source)
	if err == nil {
		defer api.Close()
		err = api.CheckFiles()
	}
	if err != nil {
		add(failed, "files", err.Error(), "correct the source's *_file fields, or let this user read them")
		return nil, findings
	}
	services, index, err := api.Services(ctx, source.Namespace, client.Blocking{})
	if err != nil && !errors.Is(err, client.ErrDenied) {
		add(failed, "Nomad", err.Error(), "check address, port, region and the TLS fields (or NOMAD_ADDR), and that Nomad has a leader")
		return nil, findings
	}
	endpoint, _ := source.Endpoint()
	add(passed, "Nomad", "reachable at "+endpoint, "")
	if err != nil || index == 0 {
		detail := fmt.Sprintf("it is not valid, or lacks read-job in namespace %q", source.Namespace)
		add(failed, "token", detail, "set secret_id, secret_id_file or NOMAD_TOKEN, and "+policyFix)
		return nil, findings
	}

	readable, denied := readableNamespaces(ctx, api, source.Namespace)
	if len(readable) == 0 && source.Namespace != client.AllNamespaces {
		add(warned, "namespace", fmt.Sprintf("Nomad has no namespace %q", source.Namespace), "correct namespace, or NOMAD_NAMESPACE")
	}
	add(passed, "token", fmt.Sprintf("it reads %d service(s), in namespaces: %s", len(services), strings.Join(readable, ", ")), "")
	if len(denied) > 0 {
		add(warned, "token", "it lacks read-job in namespaces: "+strings.Join(denied, ", "), policyFix)
	}
	if stream, err := api.Stream(ctx, source.Namespace); err != nil {
		add(warned, "event stream", "refused, so the daemon uses blocking queries, which are slower in a large cluster: "+err.Error(),
			"set enable_event_broker = true on the servers; before Nomad 1.9.6, use an ACL token and not a workload identity")
	} else {
		stream.Close()
		add(passed, "event stream", "allowed", "")
	}
	return services, findings
}

// readableNamespaces can't name a namespace in which the token has no capability at all.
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

// checkHAProxy makes the checks that run makes too.
func checkHAProxy(ctx context.Context, in invocation, target nomad.Target, newSlots map[client.ServiceID]int) []finding {
	socket := "socket " + in.MasterRuntime
	socketFix := "start HAProxy with `-W -S " + in.MasterRuntime + "`, or name its socket with -m, and let this user write to it"
	if in.DataplaneURL != "" {
		socket, socketFix = "Data Plane API", "check --dataplane-url and its credentials, and that its HAProxy runs"
	}
	stored, _, err := target.Load(ctx)
	if errors.Is(err, plan.ErrUnavailable) {
		return []finding{{failed, socket, err.Error(), socketFix}}
	} else if err != nil {
		return []finding{{failed, "stored backends", err.Error(), "correct it, or empty the file to have it written anew"}}
	}
	worker, err := target.Worker(ctx)
	switch {
	case errors.Is(err, plan.ErrNotLoaded):
		return []finding{
			{passed, socket, "reachable", ""},
			{failed, "backends file", plan.ErrNotLoaded.Error(), "add `-f " + in.BackendsFile + "` to HAProxy's command line, after your own -f, and restart HAProxy"},
		}
	case err != nil && in.StartHAProxy && in.command == "check":
		return []finding{{passed, "HAProxy", "not running yet; run will start it", ""}}
	case err != nil:
		return []finding{{failed, socket, err.Error(), socketFix}}
	}
	findings := []finding{{passed, socket, "reachable, worker " + string(worker), ""}}
	if in.command == "check" {
		// In run the provider does this, and a Target validates one config at a time.
		findings = append(findings, checkLoaded(ctx, target, worker, stored))
	}
	return append(findings, checkHeadroom(ctx, target, stored, newSlots))
}

func checkLoaded(ctx context.Context, target nomad.Target, worker plan.Worker, stored plan.Config) finding {
	if err := target.Check(ctx, stored); err != nil {
		return finding{failed, "HAProxy's configuration", err.Error(), "correct it: until then no backend can be added"}
	}
	running, err := target.Observe(ctx, worker)
	if err != nil {
		return finding{failed, "backends file", err.Error(), "give the socket level admin"}
	}
	for _, backend := range stored.Backends {
		if running.Backends[backend.Name] == nil {
			return finding{warned, "backends file", "the running HAProxy lacks " + backend.Name, "reload HAProxy, or start the daemon, which does"}
		}
	}
	return finding{passed, "backends file", fmt.Sprintf("valid, and loaded by HAProxy with %d backend(s)", len(stored.Backends)), ""}
}

func checkHeadroom(ctx context.Context, target nomad.Target, stored plan.Config, newSlots map[client.ServiceID]int) finding {
	const subject, fix = "file descriptors", "raise HAProxy's limit (LimitNOFILE), lower its maxconn, or lower server_slots_base"
	needed := 0
	for _, backend := range stored.Backends {
		delete(newSlots, client.ServiceID{Namespace: backend.Owner.Namespace, Name: backend.Owner.Service})
		if backend.Settings.Check.Kind != plan.CheckOff {
			needed += len(backend.Slots)
		}
	}
	for _, slots := range newSlots {
		needed += slots
	}
	surroundings, err := target.Surroundings(ctx)
	if err != nil {
		return finding{failed, "HAProxy's configuration", err.Error(), "let this user read it"}
	}
	if surroundings.CheckLimit == nil {
		return finding{passed, subject, fmt.Sprintf("about %d checked slots need one each; HAProxy's limit can't be seen from here", needed), ""}
	}
	f := finding{passed, subject, fmt.Sprintf("about %d checked slots need one each, and there is room for %d", needed, *surroundings.CheckLimit), fix}
	if needed > *surroundings.CheckLimit {
		f.outcome = failed
	} else if needed > *surroundings.CheckLimit*9/10 {
		f.outcome = warned
	}
	return f
}
