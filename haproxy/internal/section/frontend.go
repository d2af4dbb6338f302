package section

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/record"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/rules"
)

// Frontend builds a listener.
func Frontend(f plan.Frontend) *Section {
	carried := options.Carried(f.Options)
	l, hasListener := edge.ListenerOf(f)
	model := &models.Frontend{Name: f.Name, From: f.Defaults, Description: record.OfFrontend(f), Mode: string(plan.ModeHTTP)}
	s := &Section{ID: ID{Frontends, f.Name}, Frontend: model}
	if l.Shared != nil {
		s.listenBehindSharedPort(f, l)
	} else {
		s.listen(f, l)
	}
	if f.Backend != "" || l.TCP {
		model.Mode, model.DefaultBackend = string(plan.ModeTCP), f.Backend
		model.Tcplog = needsTCPLog(carried)
	} else {
		// Without it, a reload closes idle connections under a client's next request.
		model.IdleCloseOnResponse = options.Enabled
	}
	switch {
	case f.Backend != "":
	case l.TCP:
		s.routeByName(f, l)
	case f.Name == convention.RelayFrontend:
		s.receiveRelayed(f, l)
	case hasListener:
		s.serveEntrypoint(f, l)
	default:
		s.serveWithoutEntrypoint(f)
	}
	return s.numbered()
}

func (s *Section) listen(f plan.Frontend, l edge.Listener) {
	for i, address := range append([]string{f.Bind}, l.MoreBinds...) {
		// The address holds the port too: client-native writes it as it is when no port is given.
		bind := &models.Bind{Address: address, BindParams: models.BindParams{Name: "main"}}
		if i > 0 {
			bind.Name = fmt.Sprint("more", i)
		}
		if f.CertDir != "" {
			bind.Ssl, bind.CrtList = true, l.CertList
			if l.CertList == "" {
				bind.SslCertificate = f.CertDir
			}
			if !l.TCP {
				bind.Alpn = "h2,http/1.1"
			}
		}
		s.Binds = append(s.Binds, bind)
	}
	senders := l.ProxySenders
	if l.AcceptProxy {
		senders = slices.Concat(l.Trusted, senders)
	}
	for _, isSender := range rules.SourceIn(senders) {
		s.TCPRequests = append(s.TCPRequests,
			&models.TCPRequestRule{Type: "connection", Action: "expect-proxy", Cond: "if", CondTest: strings.TrimSpace(isSender)})
	}
}

// serveWithoutEntrypoint is for a frontend that is no entrypoint. It gets the same rules as an operator's hand-written frontend.
func (s *Section) serveWithoutEntrypoint(f plan.Frontend) {
	s.Frontend.Forwardfor = &models.Forwardfor{Enabled: new(options.Enabled)}
	s.SetHeader("X-Forwarded-Proto", ownScheme(f), "")
	s.Requests = slices.Concat(s.Requests, lookupRules(f.RoutesMap, ""), guardRules())
	s.notFound(rules.Not(hasBackend))
	s.use(routedBackend, hasBackend)
}

func (s *Section) notFound(when string) {
	s.Request(when, models.HTTPRequestRule{Type: "return", ReturnStatusCode: new(int64(http.StatusNotFound)), ReturnContentFormat: "default-errorfiles"})
}

func ownScheme(f plan.Frontend) string {
	if f.CertDir != "" {
		return "https"
	}
	return "http"
}

func (s *Section) use(backend, when string) {
	rule := &models.BackendSwitchingRule{Name: backend}
	rule.Cond, rule.CondTest = rules.If(when)
	s.Switches = append(s.Switches, rule)
}
