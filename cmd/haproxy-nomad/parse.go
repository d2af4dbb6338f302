package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/haproxynomad/haproxy-nomad/configuration"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad"
	"github.com/haproxynomad/haproxy-nomad/internal/suggest"
	"github.com/haproxynomad/haproxy-nomad/models"
)

const (
	envPrefix      = "HAPROXY_NOMAD"
	systemStateDir = "/var/lib/haproxy-nomad"
)

// invocation is the command line, the environment and the config file, in that order of precedence.
type invocation struct {
	commandLine
	command string
	file    configuration.File
	// builtIn is true if ConfigFile is the base config that we write.
	builtIn bool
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
	in.command, _, _ = strings.Cut(parsed.Command(), " ")
	if in.File != "" && in.command != "version" {
		file, err := configuration.Load(in.File)
		if err != nil {
			return in, err
		}
		if err := checkOptions(file, parsed.Model.Flags); err != nil {
			return in, err
		}
		in.file = *file
		if _, err := in.parseFlags(args); err != nil {
			return in, err
		}
	}
	// `nomad alloc exec` starts in /, not in the task's folder as the daemon does.
	if local := os.Getenv("NOMAD_TASK_DIR"); local != "" && in.command == "status" && in.StateDir == "" {
		if err := os.Chdir(filepath.Dir(local)); err != nil {
			return in, err
		}
	}
	return in, in.withDefaults()
}

func (in *invocation) parseFlags(args []string) (*kong.Context, error) {
	fromFile := func(_ *kong.Context, _ *kong.Path, flag *kong.Flag) (any, error) {
		at := slices.IndexFunc(in.file.Options, func(option configuration.Option) bool { return option.Is(flag.Name) })
		if at < 0 || slices.ContainsFunc(flag.Envs, func(name string) bool { return os.Getenv(name) != "" }) {
			return nil, nil
		}
		value := in.file.Options[at].Value
		if slices.Contains([]string{"FILE", "DIR", "SOCKET"}, flag.PlaceHolder) && value != "" && !filepath.IsAbs(value) {
			return filepath.Join(filepath.Dir(in.file.Path), value), nil
		}
		return value, nil
	}
	parser, err := kong.New(&in.commandLine, kong.Name("haproxy-nomad"),
		kong.Description("Keeps HAProxy's backends equal to the services registered in Nomad."),
		kong.DefaultEnvars(envPrefix), kong.Resolvers(kong.ResolverFunc(fromFile)), wordMapper())
	if err != nil {
		return nil, err
	}
	return parser.Parse(args)
}

// checkOptions gives the file and line of a bad key or value, which the flag parser could not.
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

func (in *invocation) withDefaults() error {
	switch {
	case in.StartHAProxy && in.DataplaneURL != "":
		return errors.New("--start-haproxy and --dataplane-url exclude each other")
	case in.HTTPSBind != "" && in.CertDir == "":
		return errors.New("--https-bind needs --cert-dir")
	case in.TLSKey != "" && in.TLSCertificate == "":
		return errors.New("--tls-key needs --tls-certificate")
	case time.Duration(in.SweepInterval) < time.Second:
		return errors.New("--sweep-interval must be a second or more")
	}
	if in.StartHAProxy || in.command == "status" && in.StateDir == "" && exists(statusSocket(userStateDir())) {
		in.StateDir = cmp.Or(in.StateDir, userStateDir())
	}
	in.StateDir = cmp.Or(in.StateDir, systemStateDir)
	if in.StartHAProxy {
		in.builtIn = in.ConfigFile == ""
		in.ConfigFile = cmp.Or(in.ConfigFile, filepath.Join(in.StateDir, "haproxy.cfg"))
		in.BackendsFile = cmp.Or(in.BackendsFile, filepath.Join(in.StateDir, "nomad.cfg"))
		in.MasterRuntime = cmp.Or(in.MasterRuntime, filepath.Join(in.StateDir, "master.sock"))
	}
	in.ConfigFile = cmp.Or(in.ConfigFile, "/etc/haproxy/haproxy.cfg")
	in.BackendsFile = cmp.Or(in.BackendsFile, filepath.Join(filepath.Dir(in.ConfigFile), "nomad.cfg"))
	in.MasterRuntime = cmp.Or(in.MasterRuntime, "/run/haproxy-master.sock")
	in.UserlistFile = cmp.Or(in.UserlistFile, in.ConfigFile)
	return nil
}

// userStateDir is a state folder that whoever runs us can write. In a Nomad task
// it is relative to the task's own folder, as the full path is too long for a socket.
func userStateDir() string {
	if os.Getenv("NOMAD_TASK_DIR") != "" && exists("local") {
		return "local/haproxy-nomad"
	}
	home, err := os.UserHomeDir()
	if os.Geteuid() == 0 || err != nil {
		return systemStateDir
	}
	return filepath.Join(cmp.Or(os.Getenv("XDG_STATE_HOME"), filepath.Join(home, ".local", "state")), "haproxy-nomad")
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// sources returns the sources that the operator gave, and where.
func (in *invocation) sources() (origin string, sources []models.Nomad, err error) {
	if in.File != "" {
		return in.File, in.file.Sources, nil
	}
	source, err := configuration.FromEnvironment(os.Getenv)
	return "the NOMAD_* environment variables", []models.Nomad{source}, err
}

func (in *invocation) ingress() nomad.Ingress {
	ingress := nomad.Ingress{
		HTTPBind: in.HTTPBind, HTTPSBind: in.HTTPSBind, CertDir: in.CertDir, BackendCAFile: in.BackendCAFile,
		Domains: map[string]string{},
	}
	for _, port := range in.file.TCP {
		ingress.TCP = append(ingress.TCP, nomad.TCPPort(port))
	}
	for _, domain := range in.file.Domains {
		ingress.Domains[domain.Host] = domain.Namespace
	}
	return ingress
}
