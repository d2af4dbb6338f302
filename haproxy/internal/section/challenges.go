package section

import (
	"net/http"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/routemap"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/internal/route"
	"github.com/haproxynomad/haproxy-nomad/internal/rules"
)

const (
	isUnderChallenges = " { path -m beg " + route.ChallengesPath + " }"
	isChallenge       = isUnderChallenges + " { path -m reg ^/[.]well-known/acme-challenge/[A-Za-z0-9_-]+$ }"
	// isJobsChallenge holds for a challenge that is passed to a job, because we order no certificate for its host.
	isJobsChallenge = " { var(txn.nomad_challenge) -m beg " + convention.BackendPrefix + " }"
)

// answerChallenges adds the rules that answer ACME's HTTP challenges. It returns a condition that is false for the challenges
// which are passed to a job. On a TLS frontend none are, and the condition is empty.
func (s *Section) answerChallenges(f plan.Frontend, l edge.Listener) (notJobs string) {
	if f.CertDir == "" {
		prefix, lookup := challengeEntries(l)+":", ",concat(:),map_beg("+f.RoutesMap+")"
		s.Set("challenge", hostExpr+",regsub(^,"+prefix+")"+lookup, isChallenge)
		s.Set("challenge", hostExpr+",regsub(^[^.]+,"+prefix+"*)"+lookup, isChallenge+rules.Not(rules.Has("challenge")))
		notJobs = rules.Not(isJobsChallenge)
	}
	// The answer follows from the token and the account, so every replica can give it, also while the daemon is down.
	s.AnswerText(http.StatusOK, "%[path,field(4,/)]."+l.Thumbprint, isChallenge+notJobs)
	s.Deny(http.StatusNotFound, isUnderChallenges+notJobs)
	return notJobs
}

// challengeEntries returns the prefix of the map keys for the challenges that are passed to jobs.
func challengeEntries(l edge.Listener) string {
	return routemap.EntrypointPrefix + route.ChallengesOf(l.Entrypoint)
}
