package migrate

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/haproxynomad/haproxy-nomad/internal/traefik"
)

const firstMark = "FIRST: "

// preface gives the comments above the config, with the most pressing first.
func (m *migration) preface() string {
	var first, later []string
	for _, note := range m.notes {
		if strings.HasPrefix(note, firstMark) {
			first = append(first, note)
		} else {
			later = append(later, note)
		}
	}
	for _, assumption := range m.assumptions {
		later = append(later, "Assumed: "+assumption)
	}
	return comments(append(first, later...))
}

// verdicts gives the comments below the config.
func (m *migration) verdicts() string {
	var lines []string
	served, working := 0, 0
	for _, s := range m.services {
		if !s.isWorthMention() {
			continue
		}
		verdict, reasons := s.verdict()
		if len(s.taken) > 0 && !s.isTraefik {
			served++
		}
		if verdict == works {
			working++
		}
		lines = append(lines, s.label()+": "+verdict)
		for _, reason := range reasons {
			lines = append(lines, "    "+reason)
		}
	}
	return comments(append([]string{fmt.Sprintf("%d of %d services work as they are.", working, served)}, lines...))
}

const works = "works as it is"

func (s *service) verdict() (verdict string, reasons []string) {
	missing := slices.Sorted(slices.Values(s.missing))
	switch {
	case s.isTraefik:
		return "is Traefik itself, and is left out", nil
	case len(s.taken) == 0 && !s.provider.isInFiles && s.provider.isOn && s.provider.reads(s.Namespace):
		return "left out, as " + s.leftOut + ". If Traefik serves it, set exposed_by_default", nil
	case len(s.taken) == 0:
		return "Traefik does not serve it, as " + s.leftOut, nil
	case s.isWithheld && s.static != nil:
		return "needs a change, and is left out", missing
	case s.isWithheld:
		return "needs a change, and until then the source's filters keep it out", missing
	case len(missing) > 0:
		return "needs a change", missing
	case len(s.conditions) > 0:
		return "may work, but this is open", s.conditions
	}
	return works, nil
}

// isWorthMention reports whether the report lists a service. It omits a service in Consul that belongs to no Nomad job, such as
// Consul and Nomad themselves, unless its tags ask for routes.
func (s *service) isWorthMention() bool {
	return s.Namespace != "" || slices.ContainsFunc(s.Tags, func(tags []string) bool { return traefik.Read(tags).AsksForRoutes() })
}

func (s *service) label() string {
	if s.Namespace == "" {
		return s.Name + " (in Consul)"
	}
	return s.String()
}

// comments formats lines as YAML comments. It replaces unprintable characters by spaces, so that a line break from a tag or a
// file can't end a comment.
func comments(lines []string) string {
	var text strings.Builder
	for _, line := range lines {
		text.WriteString("# " + strings.Map(func(r rune) rune {
			if !unicode.IsPrint(r) {
				return ' '
			}
			return r
		}, line) + "\n")
	}
	return text.String()
}
