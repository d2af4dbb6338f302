package consul

import (
	"cmp"
	"regexp"
	"strings"
)

// Instance is one registration of a service, with its own checks and its node's.
type Instance struct {
	Node struct {
		Name    string `json:"Node"`
		Address string
	}
	Service struct {
		ID   string
		Name string `json:"Service"`
		// Kind is set for Connect's proxies and gateways.
		Kind                     string
		Tags                     []string
		Address                  string
		Port                     int
		CreateIndex, ModifyIndex uint64
	}
	Checks []Check
}

// Address is the node's if the service has none.
func (i Instance) Address() string { return cmp.Or(i.Service.Address, i.Node.Address) }

var nomadsID = regexp.MustCompile(`^_nomad-task-([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})-`)

// Allocation gives the id of the allocation that the registration claims to be from, or "".
func (i Instance) Allocation() string {
	if parts := nomadsID.FindStringSubmatch(i.Service.ID); parts != nil {
		return parts[1]
	}
	return ""
}

// Check is the last result of a health check.
type Check struct {
	Node, CheckID, Name string
	// Status is "passing", "warning" or "critical".
	Status, Output string
	// ServiceID and ServiceName are empty for a check of the node.
	ServiceID, ServiceName   string
	CreateIndex, ModifyIndex uint64
}

// IsCritical is false for a warning, which keeps an instance in Consul's own DNS too.
func (c Check) IsCritical() bool { return c.Status != "passing" && c.Status != "warning" }

// IsFromJob reports whether a check block has made it, as opposed to the node, maintenance or an operator.
func (c Check) IsFromJob() bool { return strings.HasPrefix(c.CheckID, "_nomad-check-") }

// HasNotRun holds for a check that is still as it was registered.
func (c Check) HasNotRun() bool { return c.Output == "" && c.ModifyIndex == c.CreateIndex }
