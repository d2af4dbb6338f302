package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/haproxynomad/haproxy-nomad/configuration"
	"github.com/haproxynomad/haproxy-nomad/internal/daemon"
	"github.com/haproxynomad/haproxy-nomad/internal/suggest"
)

// invocation holds the settings from the command line, the environment and the config file, in that order of precedence.
type invocation struct {
	commandLine
	command  string
	setup    daemon.Setup
	repeated []string
}

func parse(args []string) (invocation, error) {
	var in invocation
	if len(args) == 0 {
		args = []string{"--help"}
	}
	parsed, err := in.parseFlags(args)
	if err != nil {
		return invocation{}, err
	}
	in.repeated = repeatedFlags(parsed)
	in.command, _, _ = strings.Cut(parsed.Command(), " ")
	if in.File != "" && in.command != "version" {
		file, err := configuration.Load(in.File)
		if err != nil {
			return in, err
		}
		if err := checkOptions(file, parsed.Model.Flags); err != nil {
			return in, err
		}
		in.setup.Parsed = *file
		if _, err := in.parseFlags(args); err != nil {
			return in, err
		}
	}
	in.setup.Flags = in.Flags
	if slices.Contains([]string{"status", "release", "renew", "explain"}, in.command) {
		if err := in.setup.FindDaemon(); err != nil {
			return in, err
		}
	}
	return in, in.setup.Complete()
}

func (in *invocation) parseFlags(args []string) (*kong.Context, error) {
	fromFile := func(_ *kong.Context, _ *kong.Path, flag *kong.Flag) (any, error) {
		at := slices.IndexFunc(in.setup.Parsed.Options, func(option configuration.Option) bool { return option.Is(flag.Name) })
		if at < 0 || slices.ContainsFunc(flag.Envs, func(name string) bool { return os.Getenv(name) != "" }) {
			return nil, nil
		}
		value := in.setup.Parsed.Options[at].Value
		if slices.Contains([]string{"FILE", "DIR", "SOCKET"}, flag.PlaceHolder) && value != "" && !filepath.IsAbs(value) {
			return filepath.Join(filepath.Dir(in.setup.Parsed.Path), value), nil
		}
		return value, nil
	}
	parser, err := kong.New(&in.commandLine, kong.Name("haproxy-nomad"),
		kong.Description("Keeps HAProxy's backends equal to the services registered in Nomad."),
		kong.DefaultEnvars(daemon.EnvPrefix), kong.Resolvers(kong.ResolverFunc(fromFile)), choiceMapper(), listMapper())
	if err != nil {
		return nil, err
	}
	return parser.Parse(args)
}

// checkOptions checks each option of the config file against the flag of the same name. Its error names the file and the line
// of a bad key or value, which the flag parser's own error would not.
func checkOptions(file *configuration.File, known []*kong.Flag) error {
	known = slices.DeleteFunc(slices.Clone(known), func(flag *kong.Flag) bool { return flag.Name == "help" || flag.Name == "file" })
	var names []string
	for _, flag := range known {
		names = append(names, strings.ReplaceAll(flag.Name, "-", "_"))
	}
	for _, option := range file.Options {
		var err error
		if at := slices.IndexFunc(names, option.Is); at >= 0 {
			flag := known[at]
			value := reflect.New(flag.Target.Type()).Elem()
			err = flag.Mapper.Decode(&kong.DecodeContext{Value: flag.Value, Scan: kong.ScanFromTokens(kong.Token{Type: kong.FlagValueToken, Value: option.Value})}, value)
			if err == nil && flag.Enum != "" && !flag.EnumMap()[value.String()] {
				err = fmt.Errorf("must be one of %s", flag.Enum)
			}
		} else if nearest := suggest.Nearest(strings.ToLower(option.Key), names); nearest != "" {
			err = fmt.Errorf("unknown key; did you mean %s?", nearest)
		} else {
			err = errors.New("unknown key; the keys are the names of the flags")
		}
		if err != nil {
			return fmt.Errorf("%s:%d: %s: %w", file.Path, option.Line, option.Key, err)
		}
	}
	return nil
}
