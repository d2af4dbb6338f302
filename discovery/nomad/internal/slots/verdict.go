package slots

import (
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/desired"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// These errors are results of a probe that are neither a plain pass nor a failed check.
var (
	// ErrRedirected means that the check got a redirect. HAProxy counts that as a pass, while Nomad follows the redirect.
	ErrRedirected = errors.New("the check is redirected")
	// ErrNoVerdict means that Nomad could not be asked, or has yet to make the check.
	ErrNoVerdict = errors.New("Nomad has given no verdict") //nolint:staticcheck // Nomad is a name.
	// ErrVerdictWithheld means that Nomad does not reveal its verdict: the token may not read it, or this Nomad has no checks.
	ErrVerdictWithheld = errors.New("the token may not read Nomad's verdict")
)

// IsInconclusive reports whether an HTTP status passes HAProxy's check but does not decide Nomad's. After a redirect or early
// hints, Nomad judges a later reply.
func IsInconclusive(status int) bool { return status/100 == 3 || status == http.StatusEarlyHints }

// Until Nomad has a first verdict on an instance, it is asked every firstVerdictPause. After that it is asked twice in each
// interval of the check, with a pause between these two bounds.
const (
	firstVerdictPause = 250 * time.Millisecond
	maxVerdictPause   = 5 * time.Second
)

// nomadVerdict tracks what Nomad, or Consul, says of a member whose checks HAProxy can't reproduce.
type nomadVerdict struct {
	// needed means that the verdict counts for this member. redirects means that the member's check has got a redirect, which
	// is one reason to need the verdict.
	needed, redirects bool
	verdict           verdict
	detail            string
	// withheld means that Nomad does not reveal its verdict, so that HAProxy's check alone decides. answered means that a
	// look-up has ended, with any result.
	withheld, answered bool
	// question is the number of the look-up in flight, or 0.
	question uint64
	askAt    time.Time
	// isConsuls means that the member registers in Consul, whose verdict comes with the member and is never asked for.
	isConsuls bool
}

func (n *nomadVerdict) reconsider(m *desired.Member) {
	n.needed = m.Instance != nil && (m.AskNomad != "" || m.FromJob && n.redirects)
	if n.isConsuls = m.Instance != nil && m.Instance.Consul.IsRegistered; n.isConsuls {
		n.takeConsuls(m)
	}
}

// takeConsuls copies Consul's verdict from the member. It does not wait for Consul to pass a check that we make ourselves:
// Consul's first run may come before the instance listens, and its next run a whole interval later. Once such a check has
// passed in Consul, a later failure there counts too.
func (n *nomadVerdict) takeConsuls(m *desired.Member) {
	said := m.Instance.Consul
	n.answered, n.withheld = true, false
	isChecked := m.Check.Kind != plan.CheckOff
	switch {
	case said.Barred != "":
		n.needed, n.verdict, n.detail = true, failing, said.Barred
	case said.Failing != "" && (n.needed || said.HasPassed && isChecked):
		n.needed, n.verdict, n.detail = true, failing, said.Failing
	case !n.needed:
	case said.IsPending || !said.HasPassed && m.Instance.Spec != nil && len(m.Instance.Spec.Checks) > 0:
		// An instance that already serves keeps serving, for example when its job has just changed its service provider.
		if n.detail = "Consul's checks have not passed yet"; n.verdict == failing {
			n.verdict = unknown
		}
	default:
		n.verdict, n.detail = healthy, ""
	}
}

func (n *nomadVerdict) awaitsFirstAnswer() bool { return n.needed && !n.answered }

// dueAt returns when to ask Nomad next, or the zero time if there is nothing to ask.
func (n *nomadVerdict) dueAt(m *desired.Member, now time.Time) time.Time {
	switch {
	case !n.needed || n.isConsuls || n.question != 0 || m.Pending:
		return time.Time{}
	case n.askAt.IsZero():
		return now
	}
	return n.askAt
}

// take records the result of a look-up, and schedules the next. If the result holds no verdict, the previous verdict stays.
func (n *nomadVerdict) take(err error, interval time.Duration, now time.Time) {
	n.question, n.answered, n.withheld = 0, true, errors.Is(err, ErrVerdictWithheld)
	n.askAt = now.Add(min(max(interval/2, firstVerdictPause), maxVerdictPause))
	switch {
	case err == nil:
		n.verdict, n.detail = healthy, ""
	case n.withheld:
		n.askAt = now.Add(time.Minute)
	case !errors.Is(err, ErrNoVerdict):
		n.verdict, n.detail = failing, err.Error()
	case n.verdict == unknown:
		n.askAt, n.detail = now.Add(firstVerdictPause), err.Error()
	}
}

// objection returns Nomad's verdict, or healthy if that verdict is not needed or is withheld.
func (n *nomadVerdict) objection() verdict {
	if !n.needed || n.withheld {
		return healthy
	}
	return n.verdict
}

// standing returns the worse of the check's verdict and Nomad's. Failing is worse than unknown.
func (a *admission) standing() verdict {
	if nomad := a.nomad.objection(); nomad == failing || a.verdict == healthy {
		return nomad
	}
	return a.verdict
}

// VerdictWithheld reports whether some member needs Nomad's verdict but can't get it, and so is judged by its check alone.
func (p *Pool) VerdictWithheld() bool {
	for _, a := range p.admissions {
		if a.nomad.needed && a.nomad.withheld {
			return true
		}
	}
	return false
}

// dismissStranded drops the members that Nomad no longer lists, once a member that it does list can serve.
func (p *Pool) dismissStranded() {
	isStranded := func(m desired.Member) bool { return m.Stranded() }
	canServe := func(m desired.Member) bool {
		a := p.admissions[m.Address]
		return !m.Stranded() && m.Weight > 0 && a.standing() == healthy && !a.drained
	}
	if !p.barred && slices.ContainsFunc(p.wanted.Members, isStranded) && slices.ContainsFunc(p.wanted.Members, canServe) {
		rest := *p.wanted
		rest.Members = slices.DeleteFunc(slices.Clone(rest.Members), isStranded)
		p.wanted = &rest
		p.admit()
	}
}
