package catalog

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/consul"
)

// ConsulVerdict is what Consul's checks say of an instance. It is the zero value for an instance that registers in Nomad.
type ConsulVerdict struct {
	IsRegistered bool
	// Barred describes a critical check that does not come from the job: a node check, maintenance mode, or an operator's own
	// check.
	Barred string
	// Failing describes a check of the job that has failed. IsPending means that a check of the job has not run yet.
	Failing   string
	IsPending bool
	// HasPassed means that all checks of the job have passed at some time.
	HasPassed bool
}

func (v ConsulVerdict) isCritical() bool { return v.Barred != "" || v.Failing != "" || v.IsPending }

// longestPending is how long a critical check without a result counts as pending. After that it counts as failing.
// The limit is needed because a check that fails from the start keeps looking as if it had not run: unless the status changes,
// an agent reports new output only every few minutes.
const longestPending = 30 * time.Second

// verdictOf sums up an instance's checks. hasPassed is the HasPassed of its previous verdict, and age is how long the catalog
// has known the registration.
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
