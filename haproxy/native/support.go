package native

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/scanner"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/section"
	"github.com/haproxynomad/haproxy-nomad/internal/atomicfile"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
)

func scriptPath(routesMap string) string {
	dir, name := filepath.Split(routesMap)
	return dir + "." + name + ".lua"
}

func (f *ownFile) scriptPath() string {
	path := scriptPath(f.RoutesMap)
	if f.ReadOnly && missing(path) {
		return filepath.Join(f.scratch, filepath.Base(path))
	}
	return path
}

func (f *ownFile) inherited() map[string]plan.Inheritance {
	// If the operator's files can't be read, validation says so.
	all, before, _ := f.others()
	inherited := scanner.Surroundings(all, before).Inherited
	inherited[plainDefaults] = inherited[""]
	return inherited
}

func (f *ownFile) lacks(ctx context.Context, _ []haproxycfg.Section) map[string]string {
	if !f.hasLua.get(ctx, f.HAProxyBin, "feature(LUA)") {
		return policy.Lacking("with this HAProxy, which was built without Lua", policy.ForwardAuth{}, policy.CountedBody(0))
	}
	return map[string]string{}
}

// addAbilities adds the abilities that only the Target with its own file has. Some depend on HAProxy's version, which it can
// ask HAProxy's program for. Counting bodies needs a Lua filter line, which a host's parser does not support.
func (f *ownFile) addAbilities(ctx context.Context, s *plan.Surroundings, before []haproxycfg.Section) {
	s.MakesH2Slots = f.makesH2Slots.get(ctx, f.HAProxyBin, "version_atleast(3.0)")
	s.Enforces = append(s.Enforces, policy.CountedBody(0).Traits().Key)
	if f.setsClientTimeout.get(ctx, f.HAProxyBin, "version_atleast(2.9)") {
		// Each entrypoint gets the relay's options.
		s.Relay.Options = string(options.Carried(s.Relay.Options).With(options.StreamTimeout, scanner.TunnelTimeout(before)))
	}
}

// ability caches whether HAProxy's program meets a condition, as tested by `haproxy -cc`.
type ability struct {
	mu         sync.Mutex
	known, has bool
}

func (a *ability) get(ctx context.Context, program, condition string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.known {
		_, err := runCommand(ctx, start{}, program, "-cc", condition)
		exit, exited := errors.AsType[*exec.ExitError](err)
		a.known, a.has = err == nil || exited && exit.ExitCode() == 1, err == nil
	}
	return a.has
}

// scriptSection writes our Lua script, and returns the global section that loads it. It returns nothing if the config that was
// last printed needs no script.
func (f *ownFile) scriptSection() ([]string, error) {
	if !f.printer.NeedsScript() {
		return nil, nil
	}
	// If the operator's files can't be read, validation says so.
	operators, _, _ := f.others()
	global, path := "global\n", f.scriptPath()
	if scanner.Global(operators, "lua-load")+scanner.Global(operators, "lua-load-per-thread")+scanner.Global(operators, "tune.lua.bool-sample-conversion") == "" {
		// From 3.1 on, HAProxy warns when it loads the first Lua script unless this setting comes before it.
		global += "  .if version_atleast(3.1)\n  tune.lua.bool-sample-conversion normal\n  .endif\n"
	}
	texts := []string{global + "  lua-load-per-thread " + path + "\n"}
	if f.ReadOnly && !missing(path) {
		return texts, nil
	}
	return texts, writeIfDifferent(path, section.Script(relayKeyPath(f.RoutesMap), scanner.BufferSize(operators)))
}

// isSupport reports whether a section without a record is one that we write.
func isSupport(s haproxycfg.Section) bool {
	if s.Kind == "global" {
		return strings.HasSuffix(s.Value("lua-load-per-thread"), ".lua")
	}
	return section.IsSupport(s) || s.Kind == "defaults" && strings.HasPrefix(s.Name, section.TemplatePrefix)
}

// hideFromOthers takes away the rights that users outside a file's group have to it.
func hideFromOthers(path string) error {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return atomicfile.Write(path, nil, 0o640)
	}
	if err != nil || info.Mode().Perm()&0o007 == 0 {
		return err
	}
	return os.Chmod(path, info.Mode().Perm()&^0o007)
}
