package catalog

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/consul"
)

// ConsulVerdict is what Consul's checks say of an instance. It is zero for one that registers in Nomad.
type ConsulVerdict struct {
	IsRegistered bool
	// Barred names a critical check that is not the job's: one of the node, maintenance, or an operator's own.
	Barred string
	// Failing names a check of the job that has failed. IsPending means that one has yet to run.
	Failing   string
	IsPending bool
	// HasPassed means that all checks of the job have passed at some time.
	HasPassed bool
}

func (v ConsulVerdict) isCritical() bool { return v.Barred != "" || v.Failing != "" || v.IsPending }

// longestPending ends the wait for a first result. An agent reports new output only every few minutes unless the status changes,
// so a check that fails from the start looks as it did when it was registered.
const longestPending = 30 * time.Second

// verdictOf is told whether the registration has passed before, and for how long it has been known.
func verdictOf(instance consul.Instance, hasPassed bool, age time.Duration) ConsulVerdict {
	v := ConsulVerdict{IsRegistered: true}
	for _, check := range instance.Checks {
		if !check.IsCritical() {
			continue
		}
		failure := fmt.Sprintf("Consul's check %.80q fails", check.Name)
		if check.Output != "" {
			failure += fmt.Sprintf(": %.200q", check.Output)
		}
		switch {
		case !check.IsFromJob():
			v.Barred = cmp.Or(v.Barred, failure)
		case check.HasNotRun() && age < longestPending:
			v.IsPending = true
		default:
			v.Failing = cmp.Or(v.Failing, failure)
		}
	}
	// An agent may send a registration before its checks.
	hasChecks := slices.ContainsFunc(instance.Checks, consul.Check.IsFromJob)
	v.HasPassed = hasPassed || hasChecks && v.Failing == "" && !v.IsPending
	return v
}
