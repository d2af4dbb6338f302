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

// Address returns the service's address, or the node's address if the service has none.
func (i Instance) Address() string { return cmp.Or(i.Service.Address, i.Node.Address) }

var nomadsID = regexp.MustCompile(`^_nomad-task-([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})-`)

// Allocation returns the allocation id that is part of the registration's id, or "" if the id does not have Nomad's form. The
// result is only a claim: anyone who may register a service can choose its id.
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

// IsCritical reports whether the check fails. A warning is not a failure: Consul's own DNS keeps such an instance too.
func (c Check) IsCritical() bool { return c.Status != "passing" && c.Status != "warning" }

// IsFromJob reports whether the check comes from a check block in a Nomad job. Other checks belong to the node, to maintenance
// mode or to an operator.
func (c Check) IsFromJob() bool { return strings.HasPrefix(c.CheckID, "_nomad-check-") }

// HasNotRun reports whether the check has no output and is unchanged since it was registered.
func (c Check) HasNotRun() bool { return c.Output == "" && c.ModifyIndex == c.CreateIndex }
