package section

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/haproxytech/client-native/v5/configuration"
	"github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/record"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
)

// How HAProxy's checks behave around the job's own interval.
const (
	// rise is 1 because Nomad also counts an instance as healthy after a single passing check.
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
	return backendWithoutServers(table, b).withServers(table, b)
}

func (s *Section) withServers(table options.Table, b *plan.Backend) *Section {
	for i := range b.Slots {
		s.Servers = append(s.Servers, server(table, b, i))
	}
	return s
}

func backendWithoutServers(table options.Table, b *plan.Backend) *Section {
	s := &Section{ID: ID{Backends, b.Name}, Backend: &models.Backend{
		Name: b.Name, From: b.Settings.Defaults, Description: record.OfBackend(b),
		Retries: new(int64(retries)), Redispatch: &models.Redispatch{Enabled: new(options.Enabled), Interval: 1},
	}}
	table.RenderBackend(s.Backend, b.Settings)
	s.Backend.Allbackups = options.EnabledIf(options.Carried(b.Settings.Options).Has(options.AllBackups))
	s.addCheck(b)
	if b.Settings.Mode == plan.ModeHTTP {
		passOnAtOnce(s.Backend)
		s.repeatSafeRequests(options.Carried(b.Settings.Options))
		s.applyRoute(b)
	} else if options.Carried(b.Settings.Options).Undoes("abortonclose") {
		s.Backend.Abortonclose = "disabled"
	}
	undoInherited(s.Backend, options.Carried(b.Settings.Options))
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

func httpCheckRules(b *plan.Backend) (checks []*models.HTTPCheck) {
	check := b.Settings.Check
	verifies := slices.ContainsFunc(b.Slots, func(slot plan.Slot) bool { return slot.Link.CAFile != "" })
	requests := options.RequestsOf(check)
	for _, request := range requests {
		if check.Direct {
			checks = append(checks, &models.HTTPCheck{Type: "connect", Ssl: check.TLS})
		} else if verifies || len(requests) > 1 {
			// Without a connect rule, HAProxy 3.3 sends the check's Host as SNI, and then verifies that name.
			checks = append(checks, &models.HTTPCheck{Type: "connect", Default: true})
		}
		send := &models.HTTPCheck{
			Type: "send", Method: request.Method, URI: request.Path, Version: "HTTP/1.1",
			CheckHeaders: []*models.ReturnHeader{header("host", cmp.Or(request.Host, checkHost(check.OwnHost)))},
		}
		for _, h := range request.Header {
			send.CheckHeaders = append(send.CheckHeaders, header(h[0], options.LogFormat(h[1])))
		}
		if !slices.ContainsFunc(request.Header, func(h [2]string) bool { return strings.EqualFold(h[0], "user-agent") }) {
			// Nomad's own checks send a User-Agent, and some servers require one.
			send.CheckHeaders = append(send.CheckHeaders, header("user-agent", convention.CheckAgent))
		}
		if request.Body != "" {
			send.BodyLogFormat = options.LogFormat(request.Body)
		}
		// HAProxy treats 103 Early Hints as the final reply, so 103 must pass. As with a
		// redirect, HAProxy does not see the real outcome, and Nomad is asked for that.
		checks = append(checks, send, &models.HTTPCheck{Type: "expect", Match: "status", Pattern: "103,200-399"})
	}
	return checks
}

func checkHost(own plan.AddressFamily) string {
	switch own {
	case plan.OnlyIPv4:
		return "%[bc_dst]:%[bc_dst_port]"
	case plan.AnyAddress:
		// An IPv6 address goes in brackets, which can stand in an expression only encoded.
		return `%[bc_dst,regsub(^.*:.*,%5B\\0%5D),url_dec]:%[bc_dst_port]`
	}
	return convention.DefaultCheckHost
}

func header(name, format string) *models.ReturnHeader {
	return &models.ReturnHeader{Name: &name, Fmt: &format}
}

func server(table options.Table, b *plan.Backend, index int) *models.Server {
	slot, check := b.Slots[index], b.Settings.Check
	address := convention.StoredAddress(slot)
	model := &models.Server{Name: plan.SlotName(index), Address: address.Addr().String(), Port: new(int64(address.Port()))}
	model.Weight = new(int64(slot.Weight))
	// A server with a check reserves a file descriptor, even when it is disabled. So a free slot has no check if the backend
	// can replace its servers at run time.
	model.Check = options.EnabledIf(check.Kind != plan.CheckOff && (slot.State != plan.Free || !options.GrowsAtRunTime(b.Settings)))
	// HAProxy treats every enabled server as healthy when it loads its files. So only a serving slot is stored as enabled.
	model.Maintenance = options.EnabledIf(slot.State != plan.Serving)
	if slot.CheckPort != 0 {
		model.HealthCheckPort = new(int64(slot.CheckPort))
	}
	table.RenderServer(&model.ServerParams, slot.Link, check)
	return model
}

// undoInherited overrides the lines of the operator's defaults that would work against us.
func undoInherited(b *models.Backend, carried options.Carried) {
	const off = "disabled"
	if carried.Undoes("load-server-state-from-file") {
		// A saved state would bring departed instances back at each reload.
		b.LoadServerStateFromFile = "none"
	}
	if carried.Undoes("persist") {
		b.Persist = off
	}
	if carried.Undoes("hash-type") && b.Balance == nil {
		b.HashType = &models.HashType{Method: "consistent"}
	}
	// Each server says for itself whether it is checked, a backup or disabled.
	if carried.Undoes("check") {
		options.DefaultServer(b).Check = off
	}
	if carried.Undoes("backup") {
		options.DefaultServer(b).Backup = off
	}
	if carried.Undoes("disabled") {
		options.DefaultServer(b).Maintenance = off
	}
	if carried.Undoes("agent-check") {
		options.DefaultServer(b).AgentCheck = off
	}
}

// ServerArguments returns the address and options for `add server`, such that the new server equals the one that a reload
// would make. That command ignores default-server lines, so their options are included, before the server's own.
func ServerArguments(slot plan.NewSlot) string {
	single := *slot.Backend
	single.Slots, single.Lists = single.Slots[slot.Index:slot.Index+1], nil
	built := Backend(&single)
	line := configuration.SerializeServer(*built.Servers[0])
	// Consistent hashing uses the server's id. A reload numbers servers by position, so the same id is set here.
	// The pool-* values are the defaults for a server in a config file. Without them, HAProxy 2.6 makes a new
	// connection for each request.
	words := []string{line.Address, "id", strconv.Itoa(slot.Index + 1), "pool-max-conn -1 pool-purge-delay 5s", slot.Inherited.ServerWords}
	if defaults := built.Backend.DefaultServer; defaults != nil {
		line.Params = append(configuration.SerializeServer(models.Server{ServerParams: defaults.ServerParams}).Params, line.Params...)
	}
	for _, option := range line.Params {
		if word := option.String(); !strings.HasPrefix(word, "no-") && word != "enabled" && word != "disabled" {
			words = append(words, word)
		}
	}
	words = strings.Fields(strings.Join(words, " "))
	// In a config file, a check of the server's own port inherits the server's TLS and PROXY settings.
	// With `add server` it does not, so they are added here.
	if check := single.Settings.Check; check.Kind != plan.CheckOff && !check.Direct && single.Slots[0].CheckPort == 0 {
		if slices.Contains(words, "ssl") {
			words = append(words, "check-ssl")
		}
		if slices.ContainsFunc(words, func(word string) bool { return strings.HasPrefix(word, "send-proxy") }) {
			words = append(words, "check-send-proxy")
		}
	}
	return strings.Join(words, " ")
}
