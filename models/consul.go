package models

import (
	"cmp"
	"net"
	"strconv"
)

// Consul says how a source reaches a Consul agent, to find the services that Nomad's jobs register in Consul.
type Consul struct {
	Address   string `json:"address"`
	Token     string `json:"token,omitempty"`
	TokenFile string `json:"token_file,omitempty"`

	// If none of these four is set, the source's CAFile, CertFile and KeyFile are used.
	CAFile        string `json:"ca_file,omitempty"`
	CertFile      string `json:"cert_file,omitempty"`
	KeyFile       string `json:"key_file,omitempty"`
	TLSServerName string `json:"tls_server_name,omitempty"`
	// SkipVerify and HTTPAuth come only from Consul's environment variables, and are neither shown nor stored.
	SkipVerify bool   `json:"-"`
	HTTPAuth   string `json:"-"`

	// ExposedByDefault, if set, overrides the source's ExposedByDefault for the instances in Consul.
	ExposedByDefault *bool `json:"exposed_by_default,omitempty"`
}

// Endpoint returns where Consul listens, as http://host:port, https://host:port or unix:///path.
func (c Consul) Endpoint() (string, error) {
	const field = "consul.address"
	if err := cmp.Or(required(field, c.Address != ""), text(field, c.Address, maxText)); err != nil {
		return "", err
	}
	a, err := parseAddress(c.Address, "token")
	if err != nil {
		return "", malformed(field, err.Error())
	}
	if a.socket != "" {
		return "unix://" + a.socket, nil
	}
	usualPort := map[string]int64{"http": 8500, "https": 8501}[a.scheme]
	return a.scheme + "://" + net.JoinHostPort(a.host, strconv.FormatInt(cmp.Or(a.port, usualPort), 10)), nil
}

func (c *Consul) validate() error {
	if c == nil {
		return nil
	}
	_, endpointErr := c.Endpoint()
	switch {
	case endpointErr != nil:
		return endpointErr
	case c.Token != "" && c.TokenFile != "":
		return malformed("consul.token_file", "cannot be set together with token")
	}
	return cmp.Or(
		word("consul.token", c.Token, maxToken),
		text("consul.token_file", c.TokenFile, maxPath),
		validateTLS("consul.", c.CAFile, c.CertFile, c.KeyFile, c.TLSServerName),
	)
}
