package testbed

import (
	"cmp"
	"net"
	"net/http"
	"time"
)

// Job is a job with one group and one task. The zero task only sleeps, which
// is enough for services that give an address of their own.
type Job struct {
	ID        string
	Namespace string
	Count     int
	Services  []Service

	Command string
	Args    []string
	Env     map[string]string
	Meta    map[string]string
	// Ports are labels of dynamic ports.
	Ports         []string
	ShutdownDelay time.Duration
	// Update is nil for a job whose allocations are replaced without a deployment.
	Update    *Update
	Templates []Template
	// OtherPorts are labels of dynamic ports on the host network "other".
	OtherPorts []string
	// MappedPorts gives the job a bridge network, and holds by label the inner port of each dynamic one.
	MappedPorts map[string]int
}

// Template is a template block.
type Template struct {
	EmbeddedTmpl string
	DestPath     string
	ChangeMode   string
	ChangeSignal string
	Splay        time.Duration
}

// Service is a service block of the group.
type Service struct {
	Name        string
	Provider    string
	Address     string            `json:",omitempty"`
	PortLabel   string            `json:",omitempty"`
	AddressMode string            `json:",omitempty"`
	Tags        []string          `json:",omitempty"`
	CanaryTags  []string          `json:",omitempty"`
	Meta        map[string]string `json:",omitempty"`
	Checks      []Check           `json:",omitempty"`
	Connect     *Connect          `json:",omitempty"`
}

// Connect is a connect block.
type Connect struct{ Native bool }

// Check is a check block.
type Check struct {
	Type string
	// Command, Args and TaskName are for the type script.
	Command     string              `json:",omitempty"`
	Args        []string            `json:",omitempty"`
	TaskName    string              `json:",omitempty"`
	Method      string              `json:",omitempty"`
	Path        string              `json:",omitempty"`
	PortLabel   string              `json:",omitempty"`
	AddressMode string              `json:",omitempty"`
	Protocol    string              `json:",omitempty"`
	Body        string              `json:",omitempty"`
	Header      map[string][]string `json:",omitempty"`
	Interval    time.Duration
	Timeout     time.Duration
}

// HTTPCheck is a check of a path.
func HTTPCheck(path string, interval time.Duration) []Check {
	return []Check{{Type: "http", Path: path, Interval: interval, Timeout: 5 * time.Second}}
}

// Update is an update block.
type Update struct {
	MaxParallel    int
	Canary         int
	MinHealthyTime time.Duration
	HealthCheck    string `json:",omitempty"`
}

// At registers a service at fixed addresses, each "ip:port".
func At(service Service, addresses ...string) []Service {
	services := make([]Service, len(addresses))
	for i, address := range addresses {
		services[i] = service
		services[i].Address, services[i].PortLabel, _ = net.SplitHostPort(address)
	}
	return services
}

// Run registers a job, or a new version of it.
func (n *Nomad) Run(job Job) {
	n.t.Helper()
	type object = map[string]any
	services := make([]Service, len(job.Services))
	for i, service := range job.Services {
		service.Provider = cmp.Or(service.Provider, "nomad")
		services[i] = service
	}
	var ports []object
	for _, label := range job.Ports {
		ports = append(ports, object{"Label": label})
	}
	for _, label := range job.OtherPorts {
		ports = append(ports, object{"Label": label, "HostNetwork": "other"})
	}
	mode := "host"
	for label, inner := range job.MappedPorts {
		mode, ports = "bridge", append(ports, object{"Label": label, "To": inner})
	}
	config := object{"command": job.Command, "args": job.Args}
	if job.Command == "" {
		config = object{"command": "/bin/sleep", "args": []string{"3600"}}
	}
	task := object{
		"Name": "task", "Driver": "raw_exec", "Config": config, "Env": job.Env, "ShutdownDelay": job.ShutdownDelay,
		"Resources": object{"CPU": 20, "MemoryMB": 512}, "LogConfig": object{"MaxFiles": 1, "MaxFileSizeMB": 1},
		"Templates": job.Templates,
	}
	n.Call(http.MethodPost, "/v1/jobs", object{"Job": object{
		"ID": job.ID, "Namespace": cmp.Or(job.Namespace, "default"), "Datacenters": []string{"dc1"}, "Meta": job.Meta,
		"TaskGroups": []object{{
			"Name": "group", "Count": max(job.Count, 1), "Services": services, "Tasks": []object{task},
			"Networks": []object{{"Mode": mode, "DynamicPorts": ports}}, "Update": cmp.Or(job.Update, &Update{}),
			"EphemeralDisk": object{"SizeMB": 10},
		}},
	}}, nil)
}

// Scale sets the count of a job's group.
func (n *Nomad) Scale(job Job, count int) {
	n.t.Helper()
	body := map[string]any{"Count": count, "Target": map[string]string{"Group": "group"}}
	n.Call(http.MethodPost, "/v1/job/"+job.ID+"/scale?namespace="+cmp.Or(job.Namespace, "default"), body, nil)
}

// StopJob stops a job.
func (n *Nomad) StopJob(job Job) {
	n.t.Helper()
	n.Call(http.MethodDelete, "/v1/job/"+job.ID+"?namespace="+cmp.Or(job.Namespace, "default"), nil, nil)
}
