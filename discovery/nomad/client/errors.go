package client

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
)

var (
	// ErrDenied matches a refusal for lack of rights, whichever status Nomad gave it.
	ErrDenied = errors.New("permission denied")
	// ErrNotFound matches status 404.
	ErrNotFound = errors.New("not found")
	// ErrBadReply means that a reply was too large or not what Nomad sends.
	ErrBadReply = errors.New("unusable reply from Nomad")
	// ErrStreamEnded means that the event stream broke or was closed by Nomad.
	ErrStreamEnded = errors.New("event stream ended")
)

// StatusError is a reply with a status other than 200.
type StatusError struct {
	Code    int
	Message string
}

func (e *StatusError) Error() string { return fmt.Sprintf("Nomad answered %d: %s", e.Code, e.Message) }

// Is matches ErrDenied and ErrNotFound.
func (e *StatusError) Is(target error) bool {
	switch target {
	case ErrDenied:
		// The event stream, and older versions, refuse with status 500.
		return e.Code == http.StatusForbidden || e.Code == http.StatusUnauthorized ||
			strings.Contains(e.Message, "Permission denied") || strings.Contains(e.Message, "ACL token")
	case ErrNotFound:
		return e.Code == http.StatusNotFound
	}
	return false
}
