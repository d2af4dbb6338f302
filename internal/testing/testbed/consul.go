package testbed

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
)

// consulConfig talks to nothing but loopback.
const consulConfig = `
node_name            = "consul-%[1]d"
bind_addr            = "127.0.0.1"
client_addr          = "127.0.0.1"
disable_update_check = true
log_level            = "WARN"
connect { enabled = false }
ports {
  http     = %[1]d
  https    = %[4]d
  server   = %[2]d
  serf_lan = %[3]d
  serf_wan = -1
  dns      = -1
  grpc     = -1
}
`

// ConsulOptions vary an agent.
type ConsulOptions struct {
	// ACL denies all that a token does not allow.
	ACL bool
	// TLS opens a second port, which requires a client certificate from this CA.
	TLS *CA
}

// Consul is an agent that is its own server, and keeps its state only in memory.
type Consul struct {
	*Process
	t    T
	args []string
	// Address is host:port, and SecureURL that of ConsulOptions.TLS.
	Address, SecureURL string
	// Token may do everything, with ACLs on.
	Token string
}

// StartConsul starts an agent and waits until it leads. With -short it skips the test.
func StartConsul(t T, options ConsulOptions) *Consul {
	t.Helper()
	skipIfShort(t, "consul")
	port, securePort, extra := Port(t), -1, ""
	c := &Consul{t: t, Address: Loopback(port)}
	if options.ACL {
		c.Token = "4f0b1e2c-7a55-4d7c-9f0e-2b1f6f6d9a11"
		extra += fmt.Sprintf("acl {\n enabled = true\n default_policy = \"deny\"\n tokens {\n master = %q\n agent = %[1]q\n }\n}\n", c.Token)
	}
	if options.TLS != nil {
		securePort = Port(t)
		cert, key := options.TLS.Issue("localhost")
		extra += fmt.Sprintf("verify_incoming_https = true\nca_file = %q\ncert_file = %q\nkey_file = %q\n", options.TLS.File, cert, key)
		c.SecureURL = "https://" + Loopback(securePort)
	}
	path := filepath.Join(Dir(t), "consul.hcl")
	WriteFile(t, path, fmt.Sprintf(consulConfig, port, Port(t), Port(t), securePort)+extra)
	c.args = []string{Program(t, "CONSUL_BIN", "consul"), "agent", "-dev", "-config-file", path}
	c.Restart()
	return c
}

// Restart starts a stopped agent again, with nothing in its catalog.
func (c *Consul) Restart() {
	c.t.Helper()
	cmd := exec.Command(c.args[0], c.args[1:]...)
	cmd.Env = Environment()
	c.Process = Start(c.t, cmd)
	Eventually(c.t, "Consul lists itself", func() error {
		if count, err := c.Count("consul"); err != nil || count == 0 {
			return errors.Join(err, errors.New("not yet"))
		}
		return nil
	})
}

func (c *Consul) nomadConfig() string {
	return fmt.Sprintf("consul {\n address = %q\n token = %q\n auto_advertise = false\n server_auto_join = false\n client_auto_join = false\n}\n", c.Address, c.Token)
}

// Try calls Consul's API, in JSON. body and result may be nil.
func (c *Consul) Try(method, path string, body, result any) error {
	data, err := json.Marshal(body)
	if err != nil {
		return err
	}
	request, err := http.NewRequest(method, "http://"+c.Address+path, bytes.NewReader(data))
	if err != nil {
		return err
	}
	request.Header.Set("X-Consul-Token", c.Token)
	reply, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: Patience}).Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if data, err = io.ReadAll(reply.Body); err != nil || reply.StatusCode != http.StatusOK {
		return errors.Join(err, fmt.Errorf("%s %s: %s: %.500s", method, path, reply.Status, data))
	}
	if result == nil {
		return nil
	}
	return json.Unmarshal(data, result)
}

// Call is Try that must succeed.
func (c *Consul) Call(method, path string, body, result any) {
	c.t.Helper()
	Must(c.t, c.Try(method, path, body, result))
}

// IDs gives those of a service's registrations.
func (c *Consul) IDs(service string) (ids []string, err error) {
	var instances []struct{ ServiceID string }
	err = c.Try(http.MethodGet, "/v1/catalog/service/"+service, nil, &instances)
	for _, instance := range instances {
		ids = append(ids, instance.ServiceID)
	}
	return ids, err
}

// Count gives the number of a service's registrations.
func (c *Consul) Count(service string) (int, error) {
	ids, err := c.IDs(service)
	return len(ids), err
}

// ConsulToken has one policy of its own.
type ConsulToken struct {
	AccessorID, SecretID string
	policyID             string
}

// NewToken makes a token with some rules.
func (c *Consul) NewToken(name, rules string) (token ConsulToken) {
	c.t.Helper()
	var policy struct{ ID string }
	c.Call(http.MethodPut, "/v1/acl/policy", map[string]string{"Name": name, "Rules": rules}, &policy)
	c.Call(http.MethodPut, "/v1/acl/token", map[string][]struct{ ID string }{"Policies": {policy}}, &token)
	token.policyID = policy.ID
	return token
}

// SetRules changes what a token may do.
func (c *Consul) SetRules(token ConsulToken, rules string) {
	c.t.Helper()
	c.Call(http.MethodPut, "/v1/acl/policy/"+token.policyID, map[string]string{"Name": token.policyID, "Rules": rules}, nil)
}

// InConsul gives a service that registers there.
func InConsul(service Service) Service {
	service.Provider = "consul"
	return service
}
