package slots

import (
	"cmp"
	"fmt"
	"net/netip"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/desired"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// Servers describes the pool's slots in use, then its members without a slot.
func (p *Pool) Servers(namespace string, now time.Time) []models.ServerStatus {
	servers := make([]models.ServerStatus, 0, len(p.wanted.Members))
	listed := map[netip.AddrPort]bool{}
	for i, freed := range p.freed {
		slot := p.backend.Slots[i]
		server := models.ServerStatus{Name: plan.SlotName(i), Health: models.HealthLeaving, Namespace: namespace}
		switch m := p.wanted.Member(slot.Address); {
		case m != nil:
			listed[m.Address] = true
			server = p.describe(m, server, slot, now)
		case slot.State != plan.Free:
			server.Address, server.Weight = slot.Address.String(), slot.Weight
		case freed.busy:
			server.Address = freed.address.String()
		default:
			continue
		}
		servers = append(servers, server)
	}
	for i := range p.wanted.Members {
		if m := &p.wanted.Members[i]; !listed[m.Address] {
			server := p.describe(m, models.ServerStatus{Namespace: namespace}, plan.Slot{}, now)
			if p.barred {
				server.Detail = cmp.Or(server.Detail, "it waits until HAProxy has its route's restrictions")
			}
			server.Detail = cmp.Or(server.Detail, "it waits for a slot")
			servers = append(servers, server)
		}
	}
	return servers
}

func (p *Pool) describe(m *desired.Member, server models.ServerStatus, slot plan.Slot, now time.Time) models.ServerStatus {
	a := cmp.Or(p.admissions[m.Address], &admission{})
	server.Address, server.Weight, server.Backup, server.Canary = m.Address.String(), slot.Weight, m.Link.Backup, m.Canary
	switch {
	case slot.State == plan.Serving:
		server.Health = models.HealthUp
	case slot.State == plan.Drained:
		server.Health, server.Detail = models.HealthDrained, "the operator set it to drain"
	case a.ejection.isOut:
		server.Health, server.Detail = models.HealthDown, a.ejection.String()
	case a.hasServed, a.standing() == failing && !a.since.IsZero() && now.Sub(a.since) > startPatience:
		server.Health, server.Detail = models.HealthDown, cmp.Or(a.lastCheck, a.detail)
	default:
		server.Health, server.Detail = models.HealthStarting, cmp.Or(a.lastCheck, a.detail)
	}
	if a.nomad.objection() != healthy && slot.State != plan.Serving && slot.State != plan.Drained {
		server.Detail = cmp.Or(a.nomad.detail, server.Detail)
	}
	if a.nomad.needed && a.nomad.isConsuls {
		server.DecidedBy = models.JudgeConsul
	} else if a.nomad.needed && !a.nomad.withheld {
		server.DecidedBy = models.JudgeNomad
	} else if m.Check.Kind != plan.CheckOff {
		server.DecidedBy = models.JudgeHAProxy
	}
	if instance := m.Instance; instance != nil {
		server.Job, server.Allocation, server.Node, server.NodeID = instance.JobID, instance.AllocID, instance.NodeID, instance.NodeID
		if allocation := instance.Allocation; allocation != nil {
			server.Group, server.Node = allocation.TaskGroup, cmp.Or(allocation.NodeName, instance.NodeID)
			server.Canary = server.Canary || allocation.DeploymentStatus.Canary
		}
	}
	return server
}

// checkFailure describes how HAProxy's last check of a server failed. It returns "" for any other result.
func checkFailure(server plan.Server) string {
	switch server.CheckResult {
	case "L4CON", "SOCKERR":
		return "its check can't connect: connection refused, or no way to the address"
	case "L4TOUT":
		return "its check timed out while connecting"
	case "L6TOUT", "L6RSP":
		return "its check failed the TLS handshake"
	case "L7TOUT":
		return "its check got no reply in time"
	case "L7RSP":
		return "its check got an empty or invalid reply"
	case "L7STS":
		return fmt.Sprintf("its check got HTTP %d", server.CheckStatus)
	}
	return ""
}
