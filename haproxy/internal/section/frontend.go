package section

import (
	"net/http"

	"github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/record"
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
	model := &models.Frontend{Name: f.Name, Description: record.OfFrontend(f)}
	s := &Section{ID: ID{Frontends, f.Name}, Frontend: model, Binds: []*models.Bind{bind}}
	if f.Backend != "" {
		model.Mode, model.DefaultBackend = string(plan.ModeTCP), f.Backend
		return s
	}
	model.Mode, model.Forwardfor = string(plan.ModeHTTP), &models.Forwardfor{Enabled: new(options.Enabled)}
	// Without it, a reload closes idle connections under a client's next request.
	model.IdleCloseOnResponse = options.Enabled
	s.Requests = append(s.Requests, &models.HTTPRequestRule{Type: "set-header", HdrName: "X-Forwarded-Proto", HdrFormat: scheme})
	s.Requests = append(s.Requests, lookupRules(f.RoutesMap)...)
	s.Requests = append(s.Requests, &models.HTTPRequestRule{
		Type: "return", ReturnStatusCode: new(int64(http.StatusNotFound)), ReturnContentFormat: "default-errorfiles",
		Cond: "unless", CondTest: hasBackend,
	})
	s.Switches = []*models.BackendSwitchingRule{{Name: routedBackend, Cond: "if", CondTest: hasBackend}}
	return s.numbered()
}
