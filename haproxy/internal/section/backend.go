package section

import (
	"cmp"
	"slices"
	"time"

	"github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/record"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
)

// How HAProxy's checks behave around the job's own interval.
const (
	// rise is 1 because Nomad, too, believes a single passing check.
	rise = 1
	fall = 3
	// fastInterval confirms a first failure without waiting whole intervals.
	fastInterval = time.Second
	// downInterval lets an instance in soon after it starts to pass.
	downInterval = 500 * time.Millisecond
	// retries is how often a failed connect is tried again, each time elsewhere.
	retries = 3
)

// Backend builds a service's backend.
func Backend(b *plan.Backend) *Section {
	table := options.NewTable()
	s := &Section{ID: ID{Backends, b.Name}, Backend: &models.Backend{
		Name: b.Name, From: b.Settings.Defaults, Description: record.OfBackend(b),
		Retries: new(int64(retries)), Redispatch: &models.Redispatch{Enabled: new(options.Enabled), Interval: 1},
	}}
	table.RenderBackend(s.Backend, b.Settings)
	s.addCheck(b)
	if b.Settings.Mode == plan.ModeHTTP {
		s.Requests = routedRequestRules()
	}
	for i := range b.Slots {
		s.Servers = append(s.Servers, server(table, b, i))
	}
	return s.numbered()
}

func (s *Section) addCheck(b *plan.Backend) {
	check := b.Settings.Check
	switch check.Kind {
	case plan.CheckOff:
		return
	case plan.CheckTCP:
		// Set explicitly, or an inherited `option httpchk` would apply.
		s.Backend.AdvCheck = "tcp-check"
	case plan.CheckHTTP:
		s.Backend.AdvCheck = "httpchk"
		s.Checks = httpCheckRules(b)
	}
	s.Backend.CheckTimeout = options.Millis(check.Timeout)
	defaults := options.DefaultServer(s.Backend)
	defaults.Inter = options.Millis(check.Interval)
	defaults.Fastinter = options.Millis(min(check.Interval, fastInterval))
	defaults.Downinter = options.Millis(min(check.Interval, downInterval))
	defaults.Rise, defaults.Fall = new(int64(rise)), new(int64(fall))
}

func httpCheckRules(b *plan.Backend) (rules []*models.HTTPCheck) {
	check := b.Settings.Check
	verifies := func(slot plan.Slot) bool { return slot.Link.CAFile != "" }
	if check.Direct {
		rules = append(rules, &models.HTTPCheck{Type: "connect", Ssl: check.TLS})
	} else if slices.ContainsFunc(b.Slots, verifies) {
		// Without a connect rule, HAProxy 3.3 sends the check's Host as SNI, and then verifies that name.
		rules = append(rules, &models.HTTPCheck{Type: "connect", Default: true})
	}
	return append(rules, &models.HTTPCheck{
		Type: "send", Method: check.Method, URI: check.Path, Version: "HTTP/1.1",
		CheckHeaders: []*models.ReturnHeader{header("host", cmp.Or(check.Host, convention.DefaultCheckHost))},
	})
}

func header(name, format string) *models.ReturnHeader {
	return &models.ReturnHeader{Name: &name, Fmt: &format}
}

func server(table options.Table, b *plan.Backend, index int) *models.Server {
	slot, check := b.Slots[index], b.Settings.Check
	address := convention.StoredAddress(slot)
	model := &models.Server{Name: plan.SlotName(index), Address: address.Addr().String(), Port: new(int64(address.Port()))}
	model.Weight = new(int64(slot.Weight))
	model.Check = options.EnabledIf(check.Kind != plan.CheckOff)
	// HAProxy takes every enabled server for healthy when it loads its files.
	model.Maintenance = options.EnabledIf(slot.State != plan.Serving)
	if slot.CheckPort != 0 {
		model.HealthCheckPort = new(int64(slot.CheckPort))
	}
	table.RenderServer(&model.ServerParams, slot.Link, check)
	return model
}
