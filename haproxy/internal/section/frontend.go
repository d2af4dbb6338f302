package section

import (
	"net/http"
	"slices"

	"github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/record"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
)

// Frontend builds a listener.
func Frontend(f plan.Frontend) *Section {
	// The address holds the port too: client-native writes it as it is when no port is given.
	bind := &models.Bind{Address: f.Bind, BindParams: models.BindParams{Name: "main"}}
	scheme := "http"
	if f.CertDir != "" {
		bind.Ssl, bind.SslCertificate, bind.Alpn, scheme = true, f.CertDir, "h2,http/1.1", "https"
	}
	carried := options.Carried(f.Options)
	model := &models.Frontend{Name: f.Name, From: f.Defaults, Description: record.OfFrontend(f)}
	s := &Section{ID: ID{Frontends, f.Name}, Frontend: model, Binds: []*models.Bind{bind}}
	if f.Backend != "" {
		model.Mode, model.DefaultBackend = string(plan.ModeTCP), f.Backend
		// An HTTP log format gives a warning here, which `zero-warning` makes an error.
		model.Tcplog = carried.Undoes("httplog") || carried.Undoes("httpslog")
		return s
	}
	model.Mode = string(plan.ModeHTTP)
	// Without it, a reload closes idle connections under a client's next request.
	model.IdleCloseOnResponse = options.Enabled
	if f.Name == convention.RelayFrontend {
		s.receiveRelayed(carried.Get(options.RelayKey))
	} else {
		model.Forwardfor = &models.Forwardfor{Enabled: new(options.Enabled)}
		s.Requests = append(s.Requests, &models.HTTPRequestRule{Type: "set-header", HdrName: "X-Forwarded-Proto", HdrFormat: scheme})
	}
	s.Requests = slices.Concat(s.Requests, lookupRules(f.RoutesMap), guardRules())
	unrouted := "!" + hasBackend
	if f.Name == convention.RelayFrontend {
		unrouted += " !" + hasNamedBackend
	}
	if carried.Has(options.RelayKey) {
		// The newest worker may have a route that this one lacks.
		unrouted = unrouted + " !{ stopping } || " + unrouted + " " + isLastWorker
		s.Switches = append(s.Switches, &models.BackendSwitchingRule{Name: convention.RelayBackend, Cond: "if", CondTest: "{ stopping } !" + isLastWorker})
	}
	s.Requests = append(s.Requests, &models.HTTPRequestRule{
		Type: "return", ReturnStatusCode: new(int64(http.StatusNotFound)), ReturnContentFormat: "default-errorfiles", Cond: "if", CondTest: unrouted,
	})
	if f.Name == convention.RelayFrontend {
		s.Switches = append(s.Switches, &models.BackendSwitchingRule{Name: "%[" + namedBackend + "]", Cond: "if", CondTest: hasNamedBackend})
	}
	s.Switches = append(s.Switches, &models.BackendSwitchingRule{Name: routedBackend, Cond: "if", CondTest: hasBackend})
	return s.numbered()
}
