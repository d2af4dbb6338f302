package daemon

import "github.com/haproxynomad/haproxy-nomad/internal/operator"

// Flags are the daemon's flags. A flag whose default depends on other flags has no default tag, and gets its default in
// Setup.Complete.
type Flags struct {
	File     string `short:"f" placeholder:"FILE" help:"Config file with a service_discovery block. Default: one source from Nomad's NOMAD_* variables."`
	Consul   bool   `help:"Without a config file, also serve the jobs that register in the Consul of CONSUL_HTTP_ADDR."`
	StateDir string `placeholder:"DIR" help:"Sources made over REST, and other state. Default: /var/lib/haproxy-nomad."`

	ConfigFile             string           `group:"HAProxy" short:"c" placeholder:"FILE" help:"Your haproxy.cfg, which is only read. Default: /etc/haproxy/haproxy.cfg."`
	BackendsFile           string           `group:"HAProxy" placeholder:"FILE" help:"Our file, which HAProxy loads with a later -f. Default: nomad.cfg beside haproxy.cfg."`
	RoutesMap              string           `group:"HAProxy" placeholder:"FILE" help:"The routes map. Default: the backends file with the extension .map."`
	MasterRuntime          string           `group:"HAProxy" short:"m" placeholder:"SOCKET" help:"HAProxy's master socket. Default: /run/haproxy-master.sock."`
	HAProxyBin             string           `group:"HAProxy" name:"haproxy-bin" short:"b" default:"haproxy" help:"HAProxy's program, for haproxy -c."`
	ReloadCmd              string           `group:"HAProxy" short:"r" placeholder:"COMMAND" help:"Reload with this shell command. Default: through the master socket."`
	ReloadDelay            operator.Seconds `group:"HAProxy" short:"d" default:"1s" help:"Least time between reloads."`
	DynamicBackends        *bool            `group:"HAProxy" negatable:"" help:"Add backends without a reload, on HAProxy 3.4 and later. Default: on with the built-in config."`
	SpareSlots             uint32           `group:"HAProxy" default:"5000" help:"The most free slots in all backends together."`
	SpareSlotsPerNamespace uint32           `group:"HAProxy" default:"3000" help:"The most free slots in the backends of one namespace."`
	AccessLog              bool             `group:"HAProxy" default:"true" negatable:"" help:"With the built-in config, log each request to standard output."`
	AccessLogFormat        operator.Choice  `group:"HAProxy" default:"text" enum:"text,json" help:"One of text, json. A line of JSON names the service, job and allocation."`
	StartHAProxy           bool             `group:"HAProxy" name:"start-haproxy" help:"Start and supervise HAProxy, on a built-in config unless -c is given."`

	operator.Routing
	TraefikTags bool `group:"Routing" help:"Read traefik.* tags too. With a config file, each source has traefik_tags."`
	operator.ACME

	Host           string `group:"REST API" default:"127.0.0.1" help:"Address to listen on."`
	Port           uint16 `group:"REST API" default:"5556" help:"Port to listen on."`
	Userlist       string `group:"REST API" short:"u" default:"controller" help:"The userlist that holds its users."`
	UserlistFile   string `group:"REST API" placeholder:"FILE" help:"File with that userlist. Default: haproxy.cfg."`
	TLSCertificate string `group:"REST API" name:"tls-certificate" placeholder:"FILE" help:"Serve TLS with this certificate."`
	TLSKey         string `group:"REST API" name:"tls-key" placeholder:"FILE" help:"Its key, unless that file holds both."`
	MetricsBind    string `group:"REST API" placeholder:"[IP]:PORT" help:"Also serve /metrics there, without a login, and with the built-in config /metrics/haproxy."`
	FilesDir       string `group:"REST API" placeholder:"DIR" help:"Folder under which the *_file fields of a REST source must lie. Default: they are refused."`

	DataplaneURL      string `group:"Data Plane API" name:"dataplane-url" placeholder:"URL" help:"Drive this Data Plane API, and not HAProxy's files and socket."`
	DataplaneUser     string `group:"Data Plane API" placeholder:"USER" help:"Its user."`
	DataplanePassword string `group:"Data Plane API" placeholder:"PASSWORD" help:"That user's password."`
	DataplaneCAFile   string `group:"Data Plane API" name:"dataplane-ca-file" placeholder:"FILE" help:"CA of its certificate."`

	DrainTime     operator.Seconds `default:"0s" help:"After SIGTERM, how long readiness fails while all is still served."`
	SweepInterval operator.Seconds `default:"2m" help:"Longest time between two sweeps of Nomad."`
	Pprof         bool             `help:"Serve Go's profiles at /debug/pprof/ on the status socket in --state-dir."`
	LogLevel      operator.Choice  `default:"info" enum:"trace,debug,info,warning,warn,error" help:"One of debug, info, warning, error."`
	LogFormat     operator.Choice  `default:"text" enum:"text,json" help:"One of text, json."`
}
