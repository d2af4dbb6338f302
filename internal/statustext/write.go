// Package statustext prints the provider's status for a terminal.
package statustext

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/haproxynomad/haproxy-nomad/models"
)

const (
	maxEvents = 20
	// shortID is the length at which Nomad's own commands print an id.
	shortID = 8
)

// Write prints the problems, the sources and a table of all services. Given a
// service, as Filter takes it, it prints the details of that one in place of
// the table.
func Write(w io.Writer, statuses []models.NomadStatus, service string) error {
	statuses, err := Filter(statuses, service)
	if err != nil {
		return err
	}
	if len(statuses) == 0 {
		_, err := io.WriteString(w, "No sources are configured.\n")
		return err
	}
	r := report{statuses: statuses}
	r.staleness()
	r.problems(service == "")
	r.sources()
	if service == "" {
		r.services()
		r.entrypoints()
		r.certificates()
		r.leftOutSummary()
	} else {
		r.details()
		r.section("Left out", nil, r.leftOutRows(func(models.LeftOut) bool { return true }))
		r.events()
	}
	return r.writeTo(w)
}

type report struct {
	printer
	statuses []models.NomadStatus
}

// label names a service, and its source too if there are several.
func (r *report) label(status models.NomadStatus, namespace, service string) string {
	// A service in Consul that belongs to no job has no namespace.
	name := strings.TrimPrefix(serviceKey{namespace, service}.String(), "/")
	if len(r.statuses) > 1 {
		return sourceName(status) + ":" + name
	}
	return name
}

func (r *report) serviceLabel(status models.NomadStatus, s models.ServiceStatus) string {
	label := r.label(status, s.Namespace, s.Service)
	if s.Canary {
		return label + " (canary)"
	}
	return label
}

func (r *report) sources() {
	var rows [][]string
	for _, status := range r.statuses {
		haproxy := "unreachable"
		if status.HAProxy.Reachable {
			haproxy = "reachable"
		}
		lastError := status.LastError
		if lastError != "" {
			lastError = ago(status.LastErrorAt) + ": " + lastError
		}
		rows = append(rows, []string{sourceName(status), string(status.WatchMode), ago(status.LastSync), haproxy, lastError})
	}
	r.section("Sources", []string{"SOURCE", "WATCH", "LAST SYNC", "HAPROXY", "LAST ERROR"}, rows)
}

func (r *report) services() {
	var rows [][]string
	for _, status := range r.statuses {
		for _, s := range status.Services {
			rows = append(rows, []string{r.serviceLabel(status, s), healthSummary(s), slotSummary(s), s.Backend, strings.Join(s.Routes, ", "), trafficSummary(s.Traffic)})
		}
	}
	if len(rows) == 0 {
		r.section("Services", nil, [][]string{{"none"}})
		return
	}
	r.section("Services", []string{"SERVICE", "SERVERS", "SLOTS", "BACKEND", "ROUTES", "TRAFFIC"}, rows)
}

func (r *report) entrypoints() {
	var rows [][]string
	for _, e := range r.statuses[0].Entrypoints {
		state := trafficSummary(e.Traffic)
		if len(e.Unbound) > 0 {
			state = "NOT LISTENING on " + strings.Join(e.Unbound, ", ")
		}
		rows = append(rows, []string{e.Name, strings.Join(e.Bind, ", "), strconv.FormatBool(e.TLS), state})
	}
	r.section("Entrypoints", []string{"NAME", "BIND", "TLS", "TRAFFIC"}, rows)
}

func (r *report) certificates() {
	var rows [][]string
	for _, c := range r.statuses[0].Certificates {
		expires, note := "", c.File
		if !c.NotAfter.IsZero() {
			expires = c.NotAfter.Format(time.DateOnly)
			if time.Now().After(c.NotAfter) {
				expires += " EXPIRED"
			}
		}
		if c.Ordering {
			note = strings.TrimSuffix("being ordered: "+c.LastError, ": ")
		}
		rows = append(rows, []string{c.Host, c.Issuer, expires, note})
	}
	r.section("Certificates", []string{"HOST", "ISSUER", "EXPIRES", "NOTE"}, rows)
}

// leftOutSummary lists what is left out. What was filtered on purpose is only counted, since with an allowlist that is most of
// the cluster.
func (r *report) leftOutSummary() {
	filtered := 0
	for _, status := range r.statuses {
		filtered += len(keep(status.LeftOut, func(l models.LeftOut) bool { return l.Filtered }))
	}
	rows := r.leftOutRows(func(l models.LeftOut) bool { return !l.Filtered })
	if filtered > 0 {
		rows = append(rows, []string{strconv.Itoa(filtered) + " filtered on purpose; name a service to see why"})
	}
	r.section("Left out", nil, rows)
}

func (r *report) leftOutRows(wanted func(models.LeftOut) bool) [][]string {
	var rows [][]string
	for _, status := range r.statuses {
		for _, l := range keep(status.LeftOut, wanted) {
			subject := r.label(status, l.Namespace, l.Service)
			if l.Allocation != "" {
				subject += ", allocation " + short(l.Allocation)
			}
			rows = append(rows, []string{subject, l.Reason})
		}
	}
	return rows
}

func (r *report) details() {
	for _, status := range r.statuses {
		for _, s := range status.Services {
			label := r.serviceLabel(status, s)
			r.section("Service "+label, nil, [][]string{
				{"Backend", s.Backend},
				{"Routes", strings.Join(s.Routes, ", ")},
				{"Check", s.Check},
				{"Slots", slotSummary(s)},
				{"Servers", healthSummary(s)},
				{"Traffic", trafficSummary(s.Traffic)},
			})
			r.section("Servers of "+label,
				[]string{"SLOT", "ADDRESS", "HEALTH", "WEIGHT", "JOB", "GROUP", "ALLOCATION", "NODE", "DETAIL"}, serverRows(s.Servers))
		}
	}
}

func serverRows(servers []models.ServerStatus) [][]string {
	var rows [][]string
	for _, s := range servers {
		health := string(s.Health)
		switch s.DecidedBy {
		case models.JudgeNomad:
			health += ", by Nomad's check"
		case models.JudgeConsul:
			health += ", by Consul's check"
		case models.JudgeHAProxy:
		}
		if s.Backup {
			health += ", backup"
		}
		if s.Canary {
			health += ", canary"
		}
		rows = append(rows, []string{
			cmp.Or(s.Name, "waiting"), s.Address, health, strconv.Itoa(s.Weight),
			s.Job, s.Group, short(s.Allocation), short(s.Node), s.Detail,
		})
	}
	return rows
}

func (r *report) events() {
	var events []models.Event
	for _, status := range r.statuses {
		events = append(events, status.Events...)
	}
	slices.SortStableFunc(events, func(a, b models.Event) int { return b.Time.Compare(a.Time) })
	// Every source reports the same reloads.
	events = slices.CompactFunc(events, func(a, b models.Event) bool {
		return a.Time.Equal(b.Time) && a.Backend == b.Backend && a.Message == b.Message
	})
	var rows [][]string
	for _, e := range events[:min(len(events), maxEvents)] {
		rows = append(rows, []string{ago(e.Time), string(e.Kind), e.Message})
	}
	r.section("Recent events", nil, rows)
}

func healthSummary(service models.ServiceStatus) string {
	if len(service.Servers) == 0 {
		return "no instances"
	}
	counts := map[models.Health]int{}
	for _, server := range service.Servers {
		counts[server.Health]++
	}
	if unknown := counts[models.HealthUnknown]; unknown > 0 {
		return fmt.Sprintf("%d unknown", unknown)
	}
	summary := fmt.Sprintf("%d up", counts[models.HealthUp])
	for _, health := range []models.Health{models.HealthStarting, models.HealthDown, models.HealthDrained, models.HealthLeaving} {
		if counts[health] > 0 {
			summary += fmt.Sprintf(", %d %s", counts[health], health)
		}
	}
	return summary
}

func trafficSummary(t *models.Traffic) string {
	if t == nil {
		return ""
	}
	summary := fmt.Sprintf("%.1f/s, %.1f errors/s", t.RequestsPerSecond, t.ErrorsPerSecond)
	if t.RefusalsPerSecond > 0 {
		summary += fmt.Sprintf(", %.1f refusals/s", t.RefusalsPerSecond)
	}
	if t.LatencyMs > 0 {
		summary += fmt.Sprintf(", %d ms", t.LatencyMs)
	}
	return summary
}

func slotSummary(service models.ServiceStatus) string {
	if service.Slots == 0 {
		return "not in HAProxy yet"
	}
	used := keep(service.Servers, func(s models.ServerStatus) bool { return s.Name != "" })
	return fmt.Sprintf("%d/%d", len(used), service.Slots)
}

// short abbreviates a UUID and leaves a name alone.
func short(id string) string {
	if len(id) == 36 && id[shortID] == '-' && strings.Count(id, "-") == 4 {
		return id[:shortID]
	}
	return id
}

func ago(t time.Time) string {
	if t.IsZero() {
		return "never"
	}
	return max(time.Since(t), 0).Truncate(time.Second).String() + " ago"
}
