package section

import (
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
)

// Some planned frontends need further sections, their companions. A companion is built from the frontend's plan and has
// the frontend's record, so the two are always written and removed together.

// companionsOf names the companions of a frontend.
func companionsOf(f plan.Frontend) []ID {
	if f.Name == convention.RelayFrontend {
		return []ID{{Backends, convention.RelayBackend}}
	}
	if l, _ := edge.ListenerOf(f); l.Shared != nil {
		return []ID{{Frontends, f.Name + convention.SharedPortSuffix}, {Backends, f.Name + convention.ToHTTPSSuffix}}
	}
	return nil
}

// buildCompanion builds one of companionsOf(f).
func buildCompanion(id ID, f plan.Frontend) *Section {
	switch {
	case id.Name == convention.RelayBackend:
		return relayBackend(f)
	case id.Kind == Backends:
		return toHTTPSBackend(f)
	}
	return sharedPortFrontend(f)
}

// FrontendOfCompanion takes the name of a companion, and returns the name of its frontend. It returns "" if the
// section is not a companion.
func FrontendOfCompanion(name string) string {
	if name == convention.RelayBackend || name == legacyCompressBackend {
		return convention.RelayFrontend
	}
	for _, suffix := range []string{convention.SharedPortSuffix, convention.ToHTTPSSuffix} {
		if frontend, has := strings.CutSuffix(name, suffix); has && !strings.HasPrefix(name, convention.BackendPrefix) {
			return frontend
		}
	}
	return ""
}
