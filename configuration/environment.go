package configuration

import (
	"cmp"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/models"
)

// FromEnvironment returns the source named "nomad" that Nomad's own NOMAD_*
// variables describe: valid, and with its id and defaults.
func FromEnvironment(getenv func(string) string) (models.Nomad, error) {
	variables := map[string]string{} // by the field they set
	get := func(field, variable string) string {
		variables[field] = variable
		return strings.TrimSpace(getenv(variable))
	}
	n := models.Nomad{
		Name:          "nomad",
		Address:       get("address", "NOMAD_ADDR"),
		SecretID:      get("secret_id", "NOMAD_TOKEN"),
		CAFile:        get("ca_file", "NOMAD_CACERT"),
		CertFile:      get("cert_file", "NOMAD_CLIENT_CERT"),
		KeyFile:       get("key_file", "NOMAD_CLIENT_KEY"),
		TLSServerName: get("tls_server_name", "NOMAD_TLS_SERVER_NAME"),
	}
	if n.Address == "" {
		n.Address = cmp.Or(get("address", "NOMAD_UNIX_ADDR"), "http://127.0.0.1:4646")
		if strings.HasPrefix(n.Address, "/") {
			n.Address = "unix://" + n.Address
		}
	}
	if n.CAFile == "" && !strings.HasPrefix(strings.ToLower(n.Address), "http://") {
		n.CAFile = get("ca_file", "NOMAD_CAPATH")
	}
	n.HTTPAuth = getenv("NOMAD_HTTP_AUTH")
	if address, err := url.Parse(n.Address); err == nil && address.User != nil {
		password, _ := address.User.Password()
		n.HTTPAuth = cmp.Or(n.HTTPAuth, address.User.Username()+":"+password)
		address.User = nil
		n.Address = address.String()
	}
	// A value that is not a boolean counts as false, as it does for Nomad's CLI.
	n.SkipVerify, _ = strconv.ParseBool(strings.TrimSpace(getenv("NOMAD_SKIP_VERIFY")))
	n.Port = schemePort(n.Address)
	// Inside a Nomad task, NOMAD_NAMESPACE and NOMAD_REGION describe the task itself, and not what to watch.
	if getenv("NOMAD_ALLOC_ID") == "" {
		n.Namespace = get("namespace", "NOMAD_NAMESPACE")
		n.Region = get("region", "NOMAD_REGION")
	}
	n, err := complete(n)
	if err != nil {
		field, cause := explain(err)
		cause = strings.NewReplacer("secret_id", "NOMAD_TOKEN", "cert_file", "NOMAD_CLIENT_CERT", "key_file", "NOMAD_CLIENT_KEY").Replace(cause)
		return models.Nomad{}, fmt.Errorf("%s: %s", cmp.Or(variables[field], field), cause)
	}
	return n, nil
}

// schemePort returns 80 or 443 for an http or https URL without a port, as the CLIs of Nomad and Consul assume. For any other
// address it returns nil.
func schemePort(address string) *int64 {
	if u, err := url.Parse(address); err == nil && u.Host != "" && u.Port() == "" {
		switch u.Scheme {
		case "http":
			return new(int64(80))
		case "https":
			return new(int64(443))
		}
	}
	return nil
}

// ConsulFromEnvironment returns the agent that Consul's own CONSUL_* variables describe.
func ConsulFromEnvironment(getenv func(string) string) (*models.Consul, error) {
	get := func(variable string) string { return strings.TrimSpace(getenv(variable)) }
	c := &models.Consul{
		Address: cmp.Or(get("CONSUL_HTTP_ADDR"), "127.0.0.1:8500"), TokenFile: get("CONSUL_HTTP_TOKEN_FILE"), HTTPAuth: getenv("CONSUL_HTTP_AUTH"),
		CAFile: cmp.Or(get("CONSUL_CACERT"), get("CONSUL_CAPATH")), CertFile: get("CONSUL_CLIENT_CERT"), KeyFile: get("CONSUL_CLIENT_KEY"),
		TLSServerName: get("CONSUL_TLS_SERVER_NAME"),
	}
	if c.TokenFile == "" {
		c.Token = get("CONSUL_HTTP_TOKEN")
	}
	// A value that is not a boolean is ignored, as it is by Consul's CLI.
	if usesTLS, _ := strconv.ParseBool(get("CONSUL_HTTP_SSL")); usesTLS && !strings.Contains(c.Address, "://") {
		c.Address = "https://" + c.Address
	}
	if verifies, err := strconv.ParseBool(get("CONSUL_HTTP_SSL_VERIFY")); err == nil {
		c.SkipVerify = !verifies
	}
	if port := schemePort(c.Address); port != nil {
		c.Address = fmt.Sprintf("%s:%d", strings.TrimRight(c.Address, "/"), *port)
	}
	if _, err := complete(models.Nomad{Address: "localhost", Consul: c}); err != nil {
		field, cause := explain(err)
		variables := strings.NewReplacer("consul.", "", "address", "CONSUL_HTTP_ADDR", "token_file", "CONSUL_HTTP_TOKEN_FILE", "token", "CONSUL_HTTP_TOKEN",
			"ca_file", "CONSUL_CACERT", "cert_file", "CONSUL_CLIENT_CERT", "key_file", "CONSUL_CLIENT_KEY", "tls_server_name", "CONSUL_TLS_SERVER_NAME")
		return nil, fmt.Errorf("%s: %s", variables.Replace(field), strings.NewReplacer("cert_file", "CONSUL_CLIENT_CERT", "key_file", "CONSUL_CLIENT_KEY").Replace(cause))
	}
	return c, nil
}
