package testbed

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// agentConfig talks to nothing but loopback. Without the denylist, an agent
// asks cloud metadata addresses, Consul and Vault at start.
const agentConfig = `
name                 = "node-%[1]d"
bind_addr            = "127.0.0.1"
disable_update_check = true
log_level            = "WARN"
ports {
  http = %[1]d
  rpc  = %[2]d
  serf = %[3]d
}
advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}
server {
  enabled          = %[6]t
  bootstrap_expect = %[4]d
}
client {
  enabled           = %[5]t
  network_interface = "lo"
  cpu_total_compute = 200000
  memory_total_mb   = 200000
  options = {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist"     = "raw_exec"
  }
}
consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}
plugin "raw_exec" {
  config {
    enabled    = true
    no_cgroups = true
  }
}
`

// NomadOptions vary an agent.
type NomadOptions struct {
	// Binary defaults to NOMAD_BIN, or nomad on PATH.
	Binary string
	// Config is more HCL, merged over the protective settings.
	Config string
	ACL    bool
	// TLS makes the HTTP API require a client certificate from this CA.
	TLS *CA
	// Join makes a second server, without a client, of that one's cluster.
	Join *Nomad
	// ClientOnly makes that a client instead.
	ClientOnly bool
	// Consul, if set, is where its jobs may register too.
	Consul *Consul
}

// Nomad is an agent that is both server and client.
type Nomad struct {
	*Process
	t         T
	args      []string
	http      *http.Client
	rpc, serf int

	jobsStopped bool

	Port    int
	Address string
	// Token is the management token, with ACLs on.
	Token string
}

// StartNomad starts an agent and waits until it can run jobs. With -short it skips the test.
func StartNomad(t T, options NomadOptions) *Nomad {
	t.Helper()
	skipIfShort(t, "nomad")
	dir := Dir(t)
	t.Cleanup(func() { unmountUnder(dir) })
	n := &Nomad{t: t, Port: Port(t), rpc: Port(t), serf: Port(t), http: &http.Client{Transport: &http.Transport{}, Timeout: time.Minute}}
	n.Address = "http://" + Loopback(n.Port)
	expect, extra := 1, ""
	if options.ClientOnly {
		expect, extra = 0, fmt.Sprintf("client {\n servers = [%q]\n}\n", Loopback(options.Join.rpc))
	} else if options.Join != nil {
		expect = 0
		extra += fmt.Sprintf("server {\n server_join {\n retry_join = [%q]\n retry_interval = \"1s\"\n }\n}\n", Loopback(options.Join.serf))
	}
	if options.ACL {
		extra += "acl {\n enabled = true\n}\n"
	}
	if options.Consul != nil {
		extra += options.Consul.nomadConfig()
	}
	if ca := options.TLS; ca != nil {
		cert, key := ca.Issue("server.global.nomad")
		extra += fmt.Sprintf("tls {\n http = true\n verify_https_client = true\n ca_file = %q\n cert_file = %q\n key_file = %q\n}\n", ca.File, cert, key)
		n.Address, n.http.Transport = "https://"+Loopback(n.Port), &http.Transport{TLSClientConfig: ca.Config("cli.global.nomad")}
	}
	config := fmt.Sprintf(agentConfig, n.Port, n.rpc, n.serf, expect, options.Join == nil || options.ClientOnly, !options.ClientOnly)
	if options.Consul != nil {
		config = strings.Replace(config, ",consul,", ",", 1)
	}
	WriteFile(t, filepath.Join(dir, "agent.hcl"), config)
	WriteFile(t, filepath.Join(dir, "extra.hcl"), extra+"\nlog_json = false\n")
	WriteFile(t, filepath.Join(dir, "options.hcl"), options.Config+"\nlog_json = false\n")
	n.args = []string{
		cmp.Or(options.Binary, Program(t, "NOMAD_BIN", "nomad")), "agent", "-data-dir", filepath.Join(dir, "d"),
		"-config", filepath.Join(dir, "agent.hcl"), "-config", filepath.Join(dir, "extra.hcl"), "-config", filepath.Join(dir, "options.hcl"),
	}
	n.Process = Start(t, exec.Command(n.args[0], n.args[1:]...))
	if options.ClientOnly {
		// Its tasks must be stopped while it still runs.
		t.Cleanup(options.Join.StopJobs)
	}
	if options.Join != nil {
		return n
	}
	if options.ACL {
		Eventually(t, "Nomad's ACLs are bootstrapped", func() error {
			var token struct{ SecretID string }
			err := n.Try(http.MethodPost, "/v1/acl/bootstrap", nil, &token)
			n.Token = token.SecretID
			return err
		})
	}
	n.waitForNode()
	t.Cleanup(n.StopJobs)
	return n
}

// Restart starts a stopped agent again on its data.
func (n *Nomad) Restart() {
	n.t.Helper()
	n.Process = Start(n.t, exec.Command(n.args[0], n.args[1:]...))
	n.waitForNode()
	// Cleanups run last first, and this process would be stopped before its jobs.
	n.t.Cleanup(n.StopJobs)
}

func (n *Nomad) waitForNode() {
	n.t.Helper()
	Eventually(n.t, "Nomad's node is ready", func() error {
		var nodes []struct {
			Status  string
			Drivers map[string]struct{ Healthy bool }
		}
		err := n.Try(http.MethodGet, "/v1/nodes", nil, &nodes)
		if err == nil && (len(nodes) == 0 || nodes[0].Status != "ready" || !nodes[0].Drivers["raw_exec"].Healthy) {
			return errors.New("not yet")
		}
		return err
	})
}

// MakeOwnNodeIneligible leaves new allocations to the other nodes.
func (n *Nomad) MakeOwnNodeIneligible() {
	n.t.Helper()
	n.CLI("node", "eligibility", "-disable", "-self")
}

// StopJobs ends the tasks, which would outlive the agent. Cleanup does it unless the test has.
func (n *Nomad) StopJobs() {
	if n.jobsStopped {
		return
	}
	n.jobsStopped = true
	n.Signal(syscall.SIGCONT)
	var jobs []struct{ ID, Namespace string }
	if n.Try(http.MethodGet, "/v1/jobs?namespace=*", nil, &jobs) != nil {
		return
	}
	for _, job := range jobs {
		_ = n.Try(http.MethodDelete, "/v1/job/"+job.ID+"?no_shutdown_delay=true&namespace="+job.Namespace, nil, nil)
	}
	Eventually(n.t, "Nomad's tasks have ended", func() error {
		for _, a := range n.Allocations("*", "") {
			if a.ClientStatus == "running" || a.ClientStatus == "pending" {
				return fmt.Errorf("allocation %s is %s", a.ID, a.ClientStatus)
			}
		}
		return nil
	})
}

// unmountUnder removes the tmpfs that Nomad mounts for each task's secrets.
func unmountUnder(dir string) {
	mounts, _ := os.ReadFile("/proc/mounts")
	for line := range strings.Lines(string(mounts)) {
		if words := strings.Fields(line); len(words) > 1 && strings.HasPrefix(words[1], dir+"/") {
			_ = syscall.Unmount(words[1], syscall.MNT_DETACH)
		}
	}
}

// Try calls Nomad's API. A []byte is sent, and a *[]byte filled, as it is; all else is JSON.
func (n *Nomad) Try(method, path string, body, result any) error {
	data, raw := body.([]byte)
	if !raw && body != nil {
		var err error
		if data, err = json.Marshal(body); err != nil {
			return err
		}
	}
	request, err := http.NewRequest(method, n.Address+path, bytes.NewReader(data))
	if err != nil {
		return err
	}
	request.Header.Set("X-Nomad-Token", n.Token)
	reply, err := n.http.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if data, err = io.ReadAll(reply.Body); err != nil || reply.StatusCode != http.StatusOK {
		return errors.Join(err, fmt.Errorf("%s %s: %s: %.500s", method, path, reply.Status, data))
	}
	if target, raw := result.(*[]byte); raw {
		*target = data
	} else if result != nil {
		return json.Unmarshal(data, result)
	}
	return nil
}

// Call is Try that must succeed.
func (n *Nomad) Call(method, path string, body, result any) {
	n.t.Helper()
	Must(n.t, n.Try(method, path, body, result))
}

// CreateNamespace adds a namespace.
func (n *Nomad) CreateNamespace(name string) {
	n.t.Helper()
	n.Call(http.MethodPost, "/v1/namespace/"+name, map[string]string{"Name": name}, nil)
}

// Allocation is an allocation in a list.
type Allocation struct {
	ID, JobID, ClientStatus, DesiredStatus string
	JobVersion                             int
}

// Allocations lists a job's allocations, or with no job all of them.
func (n *Nomad) Allocations(namespace, job string) []Allocation {
	n.t.Helper()
	path := "/v1/allocations?task_states=false&namespace=" + namespace
	if job != "" {
		path = "/v1/job/" + job + "/allocations?namespace=" + namespace
	}
	var allocations []Allocation
	n.Call(http.MethodGet, path, nil, &allocations)
	return allocations
}

// Registered returns the addresses that Nomad has for a service.
func (n *Nomad) Registered(namespace, service string) ([]string, error) {
	var registrations []struct {
		Address string
		Port    int
	}
	err := n.Try(http.MethodGet, "/v1/service/"+service+"?namespace="+namespace, nil, &registrations)
	addresses := make([]string, len(registrations))
	for i, r := range registrations {
		addresses[i] = net.JoinHostPort(strings.Trim(r.Address, "[]"), strconv.Itoa(r.Port))
	}
	return addresses, err
}

// CLI runs Nomad's command line against the agent.
func (n *Nomad) CLI(args ...string) {
	n.t.Helper()
	cmd := exec.Command(n.args[0], args...)
	cmd.Env = Environment("NOMAD_ADDR="+n.Address, "NOMAD_TOKEN="+n.Token)
	if output, err := cmd.CombinedOutput(); err != nil {
		n.t.Fatalf("nomad %s: %v\n%s", strings.Join(args, " "), err, output)
	}
}
