// Package models holds the types that the REST API, the config file and the
// provider share: a Nomad source and its status.
package models

// GrowthType says how a backend gains slots.
type GrowthType string

// The growth types.
const (
	GrowthLinear      GrowthType = "linear"
	GrowthExponential GrowthType = "exponential"
)

// Nomad is a source: one Nomad cluster to watch, and how its services become
// backends. A nil or empty field takes the default that WithDefaults gives it.
type Nomad struct {
	ID          string `json:"id,omitempty"`
	Name        string `json:"name,omitempty"`
	Description string `json:"description,omitempty"`
	Enabled     *bool  `json:"enabled"`

	Address string `json:"address"`
	// FallbackAddresses are other agents of the same cluster.
	FallbackAddresses []string `json:"fallback_addresses,omitempty"`
	Port              *int64   `json:"port,omitempty"`
	Namespace         string   `json:"namespace,omitempty"`
	Region            string   `json:"region,omitempty"`
	Datacenters       []string `json:"datacenters,omitempty"`
	// PreferDatacenter, if set, names a datacenter. Instances in other datacenters serve only while no instance in it does.
	PreferDatacenter string `json:"prefer_datacenter,omitempty"`

	SecretID      string `json:"secret_id,omitempty"`
	SecretIDFile  string `json:"secret_id_file,omitempty"`
	CAFile        string `json:"ca_file,omitempty"`
	CertFile      string `json:"cert_file,omitempty"`
	KeyFile       string `json:"key_file,omitempty"`
	TLSServerName string `json:"tls_server_name,omitempty"`
	// SkipVerify and HTTPAuth come only from Nomad's environment variables, and are neither shown nor stored.
	SkipVerify bool   `json:"-"`
	HTTPAuth   string `json:"-"`

	// Consul, if set, makes the source also serve the services that jobs register in Consul.
	Consul *Consul `json:"consul,omitempty"`

	RetryTimeout *int64   `json:"retry_timeout,omitempty"`
	Allowlist    []string `json:"allowlist,omitempty"`
	Denylist     []string `json:"denylist,omitempty"`

	ServerSlotsBase            *int64     `json:"server_slots_base,omitempty"`
	ServerSlotsGrowthType      GrowthType `json:"server_slots_growth_type,omitempty"`
	ServerSlotsGrowthIncrement *int64     `json:"server_slots_growth_increment,omitempty"`

	Defaults         string   `json:"defaults,omitempty"`
	Balance          string   `json:"balance,omitempty"`
	AllowedNetworks  []string `json:"allowed_networks,omitempty"`
	TagPrefix        string   `json:"tag_prefix,omitempty"`
	ExposedByDefault *bool    `json:"exposed_by_default,omitempty"`
	// StrictTags means that a service gets no route if one of its tags has our prefix and an unknown key.
	StrictTags bool `json:"strict_tags,omitempty"`
	// TraefikTags reads Traefik's tags too.
	TraefikTags bool `json:"traefik_tags,omitempty"`
}
