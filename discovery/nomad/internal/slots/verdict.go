package slots

import (
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/desired"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// What a probe may give, beside success and the failure of the check.
var (
	// ErrRedirected is a pass by a redirect, which Nomad follows and HAProxy does not.
	ErrRedirected = errors.New("the check is redirected")
	// ErrNoVerdict means that Nomad could not be asked, or has yet to make the check.
	ErrNoVerdict = errors.New("Nomad has given no verdict") //nolint:staticcheck // Nomad is a name.
	// ErrVerdictWithheld means that Nomad will never tell.
	ErrVerdictWithheld = errors.New("the token may not read Nomad's verdict")
)

// IsInconclusive reports whether a status passes HAProxy's check, while Nomad goes on to another reply.
func IsInconclusive(status int) bool { return status/100 == 3 || status == http.StatusEarlyHints }

// Nomad is asked about an instance that waits every firstVerdictPause, and about any other twice in its check's interval.
const (
	firstVerdictPause = 250 * time.Millisecond
	maxVerdictPause   = 5 * time.Second
)

// nomadVerdict is Nomad's word on a member whose checks HAProxy can't reproduce.
type nomadVerdict struct {
	// needed is whether it counts. It becomes so when the member's check redirects.
	needed, redirects bool
	verdict           verdict
	detail            string
	// withheld leaves the decision to HAProxy's check.
	withheld, answered bool
	// question numbers the look-up in flight, or is 0.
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

// takeConsuls does not wait for Consul to pass a check that we make ourselves. Its first run may come before the instance
// listens, and the next a whole interval later. Once the check has passed, Consul's word on it counts too.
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
		// An instance that serves goes on, as when its job has just changed its provider.
		if n.detail = "Consul's checks have not passed yet"; n.verdict == failing {
			n.verdict = unknown
		}
	default:
		n.verdict, n.detail = healthy, ""
	}
}

func (n *nomadVerdict) awaitsFirstAnswer() bool { return n.needed && !n.answered }

// dueAt is when to ask, or the zero time.
func (n *nomadVerdict) dueAt(m *desired.Member, now time.Time) time.Time {
	switch {
	case !n.needed || n.isConsuls || n.question != 0 || m.Pending:
		return time.Time{}
	case n.askAt.IsZero():
		return now
	}
	return n.askAt
}

// take leaves the last verdict standing if there is no new one.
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

// objection is Nomad's verdict where that counts, and else healthy.
func (n *nomadVerdict) objection() verdict {
	if !n.needed || n.withheld {
		return healthy
	}
	return n.verdict
}

// standing is the worse of the two verdicts.
func (a *admission) standing() verdict {
	if nomad := a.nomad.objection(); nomad == failing || a.verdict == healthy {
		return nomad
	}
	return a.verdict
}

// VerdictWithheld reports whether some member is let in without the verdict of Nomad that it needs.
func (p *Pool) VerdictWithheld() bool {
	for _, a := range p.admissions {
		if a.nomad.needed && a.nomad.withheld {
			return true
		}
	}
	return false
}

// dismissStranded drops the members that Nomad no longer lists, once another is healthy.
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
