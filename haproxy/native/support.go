package native

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/scanner"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/section"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
)

func (f *ownFile) scriptPath() string {
	dir, name := filepath.Split(f.RoutesMap)
	if f.ReadOnly && missing(dir+"."+name+".lua") {
		dir = f.scratch + "/"
	}
	return dir + "." + name + ".lua"
}

func (f *ownFile) lacks(ctx context.Context) map[string]string {
	if !f.hasLua.get(ctx, f.HAProxyBin, "feature(LUA)") {
		return edge.Lacking("with this HAProxy, which was built without Lua", edge.ForwardAuth)
	}
	return map[string]string{}
}

// ability is an answer of HAProxy's program, which is asked once.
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

// supportTexts gives the sections that the policies need, and writes the script that they load.
func (f *ownFile) supportTexts(config plan.Config) ([]string, error) {
	at := slices.IndexFunc(config.Frontends, func(frontend plan.Frontend) bool { return frontend.Name == convention.RelayFrontend })
	relay := f.relay
	if at >= 0 {
		relay = config.Frontends[at]
	}
	support := section.SupportOf(config, relay)
	if !support.NeedsScript {
		return support.Texts, nil
	}
	global := "global\n"
	if all, _, _ := f.others(); scanner.Global(all, "lua-load")+scanner.Global(all, "lua-load-per-thread")+scanner.Global(all, "tune.lua.bool-sample-conversion") == "" {
		// From 3.1 on, the first script gives a warning without this.
		global += "  .if version_atleast(3.1)\n  tune.lua.bool-sample-conversion normal\n  .endif\n"
	}
	texts, path := append(support.Texts, global+"  lua-load-per-thread "+f.scriptPath()+"\n"), f.scriptPath()
	if f.ReadOnly && !missing(path) {
		return texts, nil
	}
	return texts, writeIfDifferent(path, section.Script(relayKeyPath(f.RoutesMap)))
}

// isSupport reports whether a section without a record is one that we write.
func isSupport(s haproxycfg.Section) bool {
	if s.Kind == "global" {
		return strings.HasSuffix(s.Value("lua-load-per-thread"), ".lua")
	}
	return !s.IsProxy() && strings.HasPrefix(s.Name, section.SupportPrefix)
}

// hideUsers keeps a file with password hashes from other users, as the relay's secret is.
func hideUsers(path, text string) error {
	info, err := os.Stat(path)
	if err != nil || !strings.Contains(text, "\nuserlist ") || info.Mode().Perm()&0o007 == 0 {
		return nil //nolint:nilerr // Writing reports a file that is out of reach.
	}
	return os.Chmod(path, info.Mode().Perm()&^0o007)
}
