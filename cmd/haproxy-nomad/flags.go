package main

import (
	"reflect"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/haproxynomad/haproxy-nomad/internal/cli"
	"github.com/haproxynomad/haproxy-nomad/internal/daemon"
	"github.com/haproxynomad/haproxy-nomad/internal/operator"
)

// commandLine has one set of flags for all commands, so that the flags which run the daemon can be passed unchanged to plan,
// check and status.
type commandLine struct {
	daemon.Flags

	Run    struct{} `cmd:"" help:"Keep HAProxy's backends equal to Nomad's services."`
	Plan   struct{} `cmd:"" help:"Print the diff that run would make, and change nothing. Exits 0 without a diff, 1 with one, 2 on trouble."`
	Check  struct{} `cmd:"" help:"Test the set-up, and give the fix for each failure."`
	Status struct {
		Service string `arg:"" optional:"" help:"A service as name or namespace/name, or a backend."`
		cli.Query
	} `cmd:"" help:"Show what the running daemon knows, problems first."`
	Explain struct {
		URL string `arg:"" help:"Such as https://shop.example.com/cart."`
		cli.Query
	} `cmd:"" help:"Tell what a request would meet on its way, or why it fails. Exits 1 if it fails."`
	Release struct {
		Route string `arg:"" help:"A host, or host/path."`
	} `cmd:"" help:"End the claim to a host or route of a service that has no instance."`
	Renew struct {
		Name string `arg:"" name:"host" help:"A host or a wildcard that has a route."`
	} `cmd:"" help:"Order a host's certificate now: end its wait, or replace the one that it has. Exits 1 if the order fails."`
	Migrate struct {
		Files      []string `arg:"" optional:"" help:"Traefik's static and dynamic files, in YAML or TOML."`
		TraefikAPI string   `name:"traefik-api" placeholder:"URL" help:"Also read what the Traefik with this API has made of its flags, files and tags."`
	} `cmd:"" help:"Print the config that takes over from Traefik, and say which services will work. It changes nothing."`
	Lint struct {
		Files []string `arg:"" name:"file" help:"Jobs in JSON, or in HCL for Nomad to parse."`
	} `cmd:"" help:"Judge jobs' tags as the daemon would, with -f against the operator's entrypoints and policies. Exits 1 for a mistake."`
	Version struct{} `cmd:"" help:"Print the version."`
}

func choiceMapper() kong.Option {
	return kong.TypeMapper(reflect.TypeFor[operator.Choice](), kong.MapperFunc(func(ctx *kong.DecodeContext, target reflect.Value) error {
		var value string
		err := ctx.Scan.PopValueInto("choice", &value)
		target.SetString(strings.ToLower(value))
		return err
	}))
}

// listMapper lets a flag be given more than once.
func listMapper() kong.Option {
	return kong.TypeMapper(reflect.TypeFor[operator.List](), kong.MapperFunc(func(ctx *kong.DecodeContext, target reflect.Value) error {
		var value string
		err := ctx.Scan.PopValueInto("list", &value)
		target.SetString(string(operator.List(target.String()).With(value)))
		return err
	}))
}

// repeatedFlags returns the names of the flags that were given more than once but can hold only one value.
func repeatedFlags(parsed *kong.Context) (names []string) {
	seen := map[*kong.Flag]bool{}
	for _, step := range parsed.Path {
		if flag := step.Flag; flag != nil && !step.Resolved {
			if seen[flag] && flag.Target.Type() != reflect.TypeFor[operator.List]() {
				names = append(names, flag.Name)
			}
			seen[flag] = true
		}
	}
	return names
}
