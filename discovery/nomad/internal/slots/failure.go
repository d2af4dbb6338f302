package slots

import (
	"errors"
	"fmt"
	"net"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// Failure is the kind of a check's failure, without details such as the address, so that similar failures can be reported
// together. The zero value means that no failure is known.
type Failure struct {
	Step FailedStep
	// Status is the HTTP status, for BadStatus.
	Status int
}

// FailedStep is how far a check got.
type FailedStep uint8

// The steps at which a check can fail.
const (
	NoConnection FailedStep = iota + 1
	NoValidReply
	BadStatus
	// FailedInNomad is the failure of a check that only Nomad can make.
	FailedInNomad
)

// StatusError is the result of a probe that got a reply with a failing status.
type StatusError struct {
	Method, Path string
	Status       int
}

func (e StatusError) Error() string {
	return fmt.Sprintf("%s %s answered %d", e.Method, e.Path, e.Status)
}

// Failure returns how the first failing member fails its check, or the zero value if no member fails.
func (p *Pool) Failure() Failure {
	for _, a := range p.admitted {
		if a.nomad.objection() == failing {
			return Failure{Step: FailedInNomad}
		}
		if a.verdict == failing {
			return a.failure
		}
	}
	return Failure{}
}

func failureOfProbe(err error) Failure {
	if reply, isStatus := errors.AsType[StatusError](err); isStatus {
		return Failure{Step: BadStatus, Status: reply.Status}
	}
	if isDialError(err) {
		return Failure{Step: NoConnection}
	}
	return Failure{Step: NoValidReply}
}

func isDialError(err error) bool {
	network, isNetwork := errors.AsType[*net.OpError](err)
	return isNetwork && network.Op == "dial"
}

// failureOfCheck returns how HAProxy's own check of a server failed, or the zero value.
func failureOfCheck(server plan.Server) Failure {
	switch server.CheckResult {
	case "L4CON", "SOCKERR", "L4TOUT":
		return Failure{Step: NoConnection}
	case "L6TOUT", "L6RSP", "L7TOUT", "L7RSP":
		return Failure{Step: NoValidReply}
	case "L7STS":
		return Failure{Step: BadStatus, Status: server.CheckStatus}
	}
	return Failure{}
}
