package dataplane

// The parts of the API's configuration models that we write. v2 and v3 spell
// them alike; only v2 has an index, and only v3 takes children with a section.

// toggle is an option that is on, or not mentioned.
type toggle string

const enabled toggle = "enabled"

func enabledIf(on bool) toggle {
	if on {
		return enabled
	}
	return ""
}

type proxyModel struct {
	Name        string `json:"name"`
	From        string `json:"from,omitempty"`
	Description string `json:"description"`
	Mode        string `json:"mode,omitempty"`

	DefaultBackend      string      `json:"default_backend,omitempty"`
	ForwardFor          optionModel `json:"forwardfor,omitzero"`
	IdleCloseOnResponse toggle      `json:"idle_close_on_response,omitempty"`

	Balance          balanceModel       `json:"balance,omitzero"`
	HashType         hashModel          `json:"hash_type,omitzero"`
	Retries          int                `json:"retries,omitempty"`
	Redispatch       optionModel        `json:"redispatch,omitzero"`
	ServerTimeout    int64              `json:"server_timeout,omitempty"`
	TunnelTimeout    int64              `json:"tunnel_timeout,omitempty"`
	CheckTimeout     int64              `json:"check_timeout,omitempty"`
	Cookie           cookieModel        `json:"cookie,omitzero"`
	DynamicCookieKey string             `json:"dynamic_cookie_key,omitempty"`
	AdvancedCheck    string             `json:"adv_check,omitempty"`
	DefaultServer    defaultServerModel `json:"default_server,omitzero"`

	childModels
}

type childModels struct {
	Binds    map[string]bindModel   `json:"binds,omitempty"`
	Rules    []ruleModel            `json:"http_request_rule_list,omitempty"`
	Checks   []checkModel           `json:"http_check_list,omitempty"`
	Switches []switchModel          `json:"backend_switching_rule_list,omitempty"`
	Servers  map[string]serverModel `json:"servers,omitempty"`
}

type optionModel struct {
	Enabled  toggle `json:"enabled"`
	Interval int    `json:"interval,omitempty"`
}

type balanceModel struct {
	Algorithm string `json:"algorithm"`
}

type hashModel struct {
	Method string `json:"method"`
}

type cookieModel struct {
	Name     string `json:"name"`
	Type     string `json:"type"`
	Dynamic  bool   `json:"dynamic"`
	HTTPOnly bool   `json:"httponly"`
	Indirect bool   `json:"indirect"`
	NoCache  bool   `json:"nocache"`
}

type defaultServerModel struct {
	Interval     int64 `json:"inter,omitempty"`
	FastInterval int64 `json:"fastinter,omitempty"`
	DownInterval int64 `json:"downinter,omitempty"`
	Rise         int   `json:"rise,omitempty"`
	Fall         int   `json:"fall,omitempty"`
	MaxConn      int   `json:"maxconn,omitempty"`
}

type serverModel struct {
	Name        string `json:"name"`
	Address     string `json:"address"`
	Port        uint16 `json:"port"`
	Weight      int    `json:"weight"`
	Check       toggle `json:"check,omitempty"`
	Maintenance toggle `json:"maintenance,omitempty"`
	CheckPort   uint16 `json:"health_check_port,omitempty"`
	Backup      toggle `json:"backup,omitempty"`
	TLS         toggle `json:"ssl,omitempty"`
	Verify      string `json:"verify,omitempty"`
	CAFile      string `json:"ssl_cafile,omitempty"`
	SNI         string `json:"sni,omitempty"`
	Proto       string `json:"proto,omitempty"`
	ALPN        string `json:"alpn,omitempty"`
	CheckALPN   string `json:"check_alpn,omitempty"`
	SendProxy   toggle `json:"send-proxy,omitempty"`
	SendProxyV2 toggle `json:"send-proxy-v2,omitempty"`
}

type bindModel struct {
	Name string `json:"name"`
	// Address holds the port too: the API writes it as it is when no port is given.
	Address     string `json:"address"`
	TLS         bool   `json:"ssl,omitempty"`
	Certificate string `json:"ssl_certificate,omitempty"`
	ALPN        string `json:"alpn,omitempty"`
}

type condition struct {
	Kind string `json:"cond,omitempty"`
	Test string `json:"cond_test,omitempty"`
}

type ruleModel struct {
	Index        *int   `json:"index,omitempty"`
	Type         string `json:"type"`
	VarScope     string `json:"var_scope,omitempty"`
	VarName      string `json:"var_name,omitempty"`
	VarExpr      string `json:"var_expr,omitempty"`
	HeaderName   string `json:"hdr_name,omitempty"`
	HeaderFormat string `json:"hdr_format,omitempty"`
	PathFormat   string `json:"path_fmt,omitempty"`
	Status       int    `json:"return_status_code,omitempty"`
	Content      string `json:"return_content_format,omitempty"`
	condition
}

type switchModel struct {
	Index   *int   `json:"index,omitempty"`
	Backend string `json:"name"`
	condition
}

type checkModel struct {
	Index   *int          `json:"index,omitempty"`
	Type    string        `json:"type"`
	TLS     bool          `json:"ssl,omitempty"`
	Default bool          `json:"default,omitempty"`
	Method  string        `json:"method,omitempty"`
	URI     string        `json:"uri,omitempty"`
	Version string        `json:"version,omitempty"`
	Headers []headerModel `json:"headers,omitempty"`
}

type headerModel struct {
	Name   string `json:"name"`
	Format string `json:"fmt"`
}
