package dataplane

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

var (
	errCredentials = errors.New("the Data Plane API refuses the user name or password")
	// errNoWorker means that the API answers, and HAProxy does not.
	errNoWorker = fmt.Errorf("%w from the Data Plane API", plan.ErrUnavailable)
	errGarbled  = errors.New("the Data Plane API cannot read HAProxy's replies, as happens through a 2.6 master socket: " +
		`give HAProxy a "stats socket" with "level admin", and the API no master socket`)
)

const maxMessage = 2000

// statusError is a reply other than a success.
type statusError struct {
	call    string
	status  int
	message string
}

func (e *statusError) Error() string {
	return strings.TrimSuffix(fmt.Sprintf("the Data Plane API answers %s with %d: %s", e.call, e.status, e.message), ": ")
}

func hasStatus(err error, statuses ...int) bool {
	reply, ok := errors.AsType[*statusError](err)
	return ok && slices.Contains(statuses, reply.status)
}

func (c *client) refusal(call string, status int, body []byte) error {
	if status == http.StatusUnauthorized {
		// v2 repeats the password in this reply.
		return fmt.Errorf("%w (user %q)", errCredentials, c.user)
	}
	var reply struct{ Message string }
	if json.Unmarshal(body, &reply) != nil || reply.Message == "" {
		reply.Message = string(body)
	}
	err := &statusError{call: call, status: status, message: c.redact(reply.Message)}
	switch {
	case status/100 == 3:
		err.message = "redirects are not followed"
	case status == http.StatusBadGateway || status == http.StatusServiceUnavailable || status == http.StatusGatewayTimeout:
		return fmt.Errorf("%w: %w", plan.ErrUnavailable, err)
	}
	return err
}

// redact makes text from the API fit for one line of a log.
func (c *client) redact(text string) string {
	if c.password != "" {
		text = strings.ReplaceAll(text, c.password, "***")
	}
	return strings.Join(strings.Fields(strings.ToValidUTF8(text[:min(len(text), maxMessage)], "")), " ")
}
