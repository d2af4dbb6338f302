package dataplane

import (
	"cmp"
	"net/http"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/sections"
)

// frontendModel says what sections.Frontend says.
func frontendModel(f plan.Frontend) proxyModel {
	bind := bindModel{Name: "main", Address: f.Bind}
	scheme := "http"
	if f.CertDir != "" {
		bind.TLS, bind.Certificate, bind.ALPN, scheme = true, f.CertDir, "h2,http/1.1", "https"
	}
	m := proxyModel{Name: f.Name, Description: sections.FrontendRecord(f)}
	m.Binds = map[string]bindModel{bind.Name: bind}
	if f.Backend != "" {
		m.Mode, m.DefaultBackend = string(plan.ModeTCP), f.Backend
		return m
	}
	m.Mode, m.ForwardFor, m.IdleCloseOnResponse = string(plan.ModeHTTP), optionModel{Enabled: enabled}, enabled
	m.Rules = []ruleModel{
		{Type: "set-header", HeaderName: "X-Forwarded-Proto", HeaderFormat: scheme},
		setVar(sections.PathVar, "path", condition{}),
		setVar(sections.RouteVar, sections.ExactLookup(f.RoutesMap), condition{}),
		setVar(sections.RouteVar, sections.WildcardLookup(f.RoutesMap), condition{"unless", sections.HasRoute}),
		setVar(sections.StrippedVar, sections.StripExpr, condition{"if", sections.WantsStrip}),
		{Type: "return", Status: http.StatusNotFound, Content: "default-errorfiles", condition: condition{"unless", sections.HasBackend}},
	}
	m.Switches = []switchModel{{Backend: sections.RoutedBackend, condition: condition{"if", sections.HasBackend}}}
	return m
}

func setVar(name, expression string, when condition) ruleModel {
	return ruleModel{Type: "set-var", VarScope: "txn", VarName: name, VarExpr: expression, condition: when}
}

// backendModel says what sections.Backend says.
func backendModel(b *plan.Backend) proxyModel {
	s := b.Settings
	m := proxyModel{
		Name: b.Name, Description: sections.BackendRecord(b),
		Balance: balanceModel{string(s.Balance)},
		Retries: sections.Retries, Redispatch: optionModel{Enabled: enabled, Interval: 1},
		ServerTimeout: s.ServerTimeout.Milliseconds(), TunnelTimeout: s.TunnelTimeout.Milliseconds(),
	}
	if s.ForceMode {
		m.Mode = string(s.Mode)
	}
	if s.Balance.Hashes() {
		m.HashType = hashModel{"consistent"}
	}
	if s.Cookie != "" {
		m.Cookie = cookieModel{Name: s.Cookie, Type: "insert", Dynamic: true, HTTPOnly: true, Indirect: true, NoCache: true}
		m.DynamicCookieKey = b.Name
	}
	if s.Mode == plan.ModeHTTP {
		m.Rules = []ruleModel{{Type: "set-path", PathFormat: sections.StrippedPath, condition: condition{"if", sections.HasStripped}}}
	}
	if s.Check.Kind == plan.CheckHTTP && sections.CheckNeedsNoSNI(b) {
		m.Checks = []checkModel{{Type: "connect", Default: true}}
	}
	m.setCheck(s.Check)
	m.DefaultServer.MaxConn = s.MaxConn
	m.Servers = map[string]serverModel{}
	for i, slot := range b.Slots {
		m.Servers[plan.SlotName(i)] = slotModel(i, slot, s.Check)
	}
	return m
}

func (m *proxyModel) setCheck(c plan.Check) {
	switch c.Kind {
	case plan.CheckOff:
		return
	case plan.CheckTCP:
		m.AdvancedCheck = "tcp-check"
	case plan.CheckHTTP:
		m.AdvancedCheck = "httpchk"
		if c.Direct {
			m.Checks = []checkModel{{Type: "connect", TLS: c.TLS}}
		}
		m.Checks = append(m.Checks, checkModel{
			Type: "send", Method: c.Method, URI: c.Path, Version: "HTTP/1.1",
			Headers: []headerModel{{"host", cmp.Or(c.Host, sections.DefaultCheckHost)}},
		})
	}
	m.CheckTimeout = c.Timeout.Milliseconds()
	m.DefaultServer = defaultServerModel{
		Interval:     c.Interval.Milliseconds(),
		FastInterval: min(c.Interval, sections.FastInterval).Milliseconds(),
		DownInterval: min(c.Interval, sections.DownInterval).Milliseconds(),
		Rise:         sections.Rise, Fall: sections.Fall,
	}
}

func slotModel(index int, slot plan.Slot, check plan.Check) serverModel {
	address, link := sections.StoredAddress(slot), slot.Link
	m := serverModel{
		Name: plan.SlotName(index), Address: address.Addr().String(), Port: address.Port(),
		Weight: slot.Weight, CheckPort: slot.CheckPort, CAFile: link.CAFile,
		Check: enabledIf(check.Kind != plan.CheckOff), Maintenance: enabledIf(slot.State != plan.Serving),
		Backup: enabledIf(link.Backup), TLS: enabledIf(link.TLS),
		SendProxy: enabledIf(link.ProxyProtocol == 1), SendProxyV2: enabledIf(link.ProxyProtocol == 2),
	}
	if link.CAFile != "" {
		m.Verify, m.SNI = "required", sections.NoSNI
	} else if link.TLS || check.TLS {
		m.Verify = "none"
	}
	if link.H2 && !link.TLS {
		m.Proto = "h2"
	}
	if link.H2 && link.TLS {
		m.ALPN = "h2"
		if !check.Direct {
			m.CheckALPN = "h2"
		}
	}
	return m
}
