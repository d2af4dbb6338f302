package targettest

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// operatorProxies gives the sorted lines of each of the operator's proxies,
// since a Data Plane API reorders them whenever it writes.
func (b *bench) operatorProxies() map[string][]string {
	proxies := map[string][]string{}
	for _, section := range haproxycfg.Scan(testbed.ReadFile(b, b.haproxy.ConfigFile)) {
		if !section.IsProxy() || strings.HasPrefix(section.Value("description"), "haproxy-nomad/") {
			continue
		}
		var lines []string
		for _, words := range section.Lines {
			lines = append(lines, strings.Join(words, " "))
		}
		proxies[section.Kind+" "+section.Name] = slices.Sorted(slices.Values(lines))
	}
	return proxies
}

func operatorLeftAlone(b *bench) {
	// It looks like ours in all but the description.
	lookalike := newBackend("handmade", noCheck(), freeSlot())
	b.boot("\nbackend " + lookalike.Name + "\n  description made by hand\n  server SRV_00001 " + b.origin("handmade").address.String() + "\n")
	before := b.operatorProxies()
	b.expectStored(plan.Config{})

	web := newBackend("web", noCheck(), freeSlot())
	b.serve(web)
	web = b.move(web, 0, b.origin("web").slot(plan.Serving))
	b.must(b.target.Save(b.Context(), configOf(web)))
	if err := b.target.Check(b.Context(), configOf(lookalike)); !errors.Is(err, plan.ErrInvalid) {
		b.Errorf("Check with the operator's name: %v, want ErrInvalid", err)
	}
	if _, err := b.target.Reload(b.Context(), configOf(lookalike)); !errors.Is(err, plan.ErrInvalid) {
		b.Errorf("Reload with the operator's name: %v, want ErrInvalid", err)
	}
	b.serve()

	b.expect(lookalike, "handmade /")
	if after := b.operatorProxies(); !maps.EqualFunc(before, after, slices.Equal) {
		b.Errorf("the operator's proxies were\n%q\nand are\n%q", before, after)
	}
}

func surroundings(b *bench) {
	usedName := newBackend("used", noCheck()).Name
	// The last defaults section is neither the last by name, nor an HTTP one.
	b.boot("\nlisten legacy\n  bind " + b.freeAddress() + "\n  use_backend %[str(" + usedName + ")]\n" +
		"\nbackend static\n  balance first\n\n" + strings.Replace(namedDefaults, "stream", "last", 1))

	for range 2 {
		s := b.surroundings()
		if got, want := slices.Sorted(maps.Keys(s.Proxies)), []string{"entrance", "legacy", "static"}; !slices.Equal(got, want) {
			b.Errorf("Proxies: %v, want %v", got, want)
		}
		if !maps.Equal(s.Referenced, map[string]bool{usedName: true}) {
			b.Errorf("Referenced: %v, want only %s", s.Referenced, usedName)
		}
		if s.Modes["stream"] != plan.ModeTCP || s.Modes["last"] != plan.ModeTCP {
			b.Errorf("Modes: %v", s.Modes)
		}
		b.must(convention.CheckPath(s.RoutesMap))

		// Whichever mode is said to be inherited, a backend must get it.
		used, unused := newBackend("used", noCheck(), freeSlot()), newBackend("unused", noCheck(), freeSlot())
		used.Settings.Mode, unused.Settings.Mode = s.Modes[""], s.Modes[""]
		b.reload(configOf(used, unused))
		b.expectStat(used.Name, "BACKEND", "mode", string(s.Modes[""]))
		b.expectStat("entrance", "FRONTEND", "mode", "http")
	}
}
