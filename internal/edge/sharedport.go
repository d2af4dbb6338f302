package edge

import (
	"errors"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// An entrypoint in mode tcp may have the same bind as an HTTPS entrypoint. The two then share the port: a TLS connection
// whose server name has a TCP route passes through unopened, and every other connection is served as HTTPS.
//
// One HAProxy frontend can't terminate TLS for some connections and pass it through for others. So a TCP frontend binds the
// port, and connects to the HTTPS frontend over an abstract socket.
//
// Each HTTPS client then uses two connections of the global maxconn. If clients could use up maxconn, none of their second
// connections would ever be accepted. So the shared ports together admit at most half of maxconn.

// SharedPort is what the frontend of an HTTPS entrypoint needs in order to share its port.
type SharedPort struct {
	// Entrypoint names the entrypoint in mode tcp.
	Entrypoint string `json:"entrypoint"`
	// Socket is the address on which the HTTPS frontend listens in place of the port.
	Socket string `json:"socket"`
	// MaxConn bounds the port's clients.
	MaxConn int `json:"maxconn"`
	// BackendDefaults is the defaults section of the backend that leads to Socket.
	BackendDefaults string `json:"backend_defaults,omitempty"`
	// FrontendUndo and BackendUndo are plan.Inheritance.Undo for the TCP frontend and for that backend.
	FrontendUndo string `json:"frontend_undo,omitempty"`
	BackendUndo  string `json:"backend_undo,omitempty"`
}

// PortPartner returns the entrypoint with which e shares its port, or nil. e may be the HTTPS one or the one in mode tcp.
func PortPartner(all []models.Entrypoint, e models.Entrypoint) *models.Entrypoint {
	at := slices.IndexFunc(all, func(other models.Entrypoint) bool { return sharePort(e, other) || sharePort(other, e) })
	if at < 0 {
		return nil
	}
	return &all[at]
}

func sharePort(https, tcp models.Entrypoint) bool {
	sorted := func(binds []string) []string { return slices.Sorted(slices.Values(binds)) }
	return https.TLS && !https.TCP && tcp.TCP && slices.Equal(sorted(https.Bind), sorted(tcp.Bind))
}

// CheckPortSharer validates an entrypoint in mode tcp that shares its port.
func CheckPortSharer(e models.Entrypoint) error {
	switch {
	case e.TLS:
		return errors.New("on a port that also serves HTTPS, it can only pass TLS through: leave out tls")
	case e.AcceptProxy || len(e.ProxyProtocolFrom) > 0 || e.Defaults != "":
		return errors.New("on a shared port, the HTTPS entrypoint's accept_proxy, proxy_protocol_from and defaults apply: leave them out here")
	}
	return nil
}

// CheckPortSharing returns an error if no port can be shared on a Target. The HTTPS entrypoint then has the port to itself.
func CheckPortSharing(around plan.Surroundings) error {
	switch {
	case around.Relay.Name == "" || around.Enforces == nil:
		return errors.New("this Target can't share a port")
	case around.MaxConn == 0:
		return errors.New("a shared port must know HAProxy's limit of connections: add a line such as `maxconn 20000` to the global section")
	}
	return nil
}

// sharedPort returns the settings with which the HTTPS entrypoint e shares its port. It returns nil if e has no partner, or if
// the Target can't share ports.
func (s Site) sharedPort(e models.Entrypoint, defaults string, around plan.Surroundings) *SharedPort {
	partner := PortPartner(s.Entrypoints, e)
	if partner == nil || CheckPortSharing(around) != nil {
		return nil
	}
	ports := 0
	for _, other := range s.Entrypoints {
		if other.TCP && PortPartner(s.Entrypoints, other) != nil {
			ports++
		}
	}
	return &SharedPort{
		Entrypoint: partner.Name, Socket: around.Relay.Bind + "-https-" + e.Name, MaxConn: max(1, around.MaxConn/2/ports),
		BackendDefaults: around.Relay.Defaults, FrontendUndo: around.Inherited[defaults].Undo, BackendUndo: around.Inherited[around.Relay.Defaults].Undo,
	}
}

// standsFor reports whether the TCP entrypoint e takes a route that names e's HTTPS partner instead of e. Traefik's jobs name
// the HTTPS entrypoint for routes that pass TLS through.
// The route must not escape that entrypoint's restrictions. So the partner must admit the namespace, and e must have each of
// the partner's policies that keeps clients out.
func (s Site) standsFor(e models.Entrypoint, names []string, namespace string) bool {
	if !e.TCP {
		return false
	}
	https := PortPartner(s.Entrypoints, e)
	if https == nil || !slices.Contains(names, https.Name) || !admits(*https, namespace) {
		return false
	}
	lacking := slices.DeleteFunc(slices.Clone(https.Policies), func(name string) bool { return slices.Contains(e.Policies, name) })
	return !s.AnyKeepsOut(lacking)
}
