package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/models"
)

const jsonType = "application/json"

// replyError is an error in the form that the client gets.
type replyError struct {
	status  int
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func (e *replyError) Error() string { return e.Message }

func refuse(status int, format string, args ...any) *replyError {
	return &replyError{status: status, Code: status, Message: fmt.Sprintf(format, args...)}
}

func (s *server) handle(handler handlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		err := handler(w, r)
		if err == nil {
			return
		}
		reply, ok := errors.AsType[*replyError](err)
		if !ok {
			reply = s.providerError(err)
		}
		// A client that hangs up is no failure of ours.
		if reply.status == http.StatusInternalServerError && r.Context().Err() == nil {
			s.Logger.WithFields(logrus.Fields{"method": r.Method, "path": r.URL.Path}).WithError(reply).Error("request failed")
		}
		_ = writeJSON(w, reply.status, reply) // a replyError always encodes
	}
}

// providerError turns a Provider's error into a reply, with all tokens masked. tokens are the tokens in the request, which must
// be passed in because the provider may not have stored them.
func (s *server) providerError(err error, tokens ...string) *replyError {
	status := http.StatusInternalServerError
	switch {
	case errors.Is(err, models.ErrNotFound):
		status = http.StatusNotFound
	case errors.Is(err, models.ErrConflict):
		status = http.StatusConflict
	case errors.Is(err, models.ErrInvalid):
		status = http.StatusUnprocessableEntity
	}
	return refuse(status, "%s", s.redactor(tokens...).Replace(err.Error()))
}

type envelope[T any] struct {
	Data T `json:"data"`
}

// writeData writes the reply to a GET. Under /v2 it wraps the value in {"data": ...}.
func writeData[T any](w http.ResponseWriter, v version, data T) error {
	if v == v2 {
		return writeJSON(w, http.StatusOK, envelope[T]{data})
	}
	return writeJSON(w, http.StatusOK, data)
}

func writeJSON[T any](w http.ResponseWriter, status int, value T) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	write(w, status, jsonType, append(body, '\n'))
	return nil
}

func write(w http.ResponseWriter, status int, contentType string, body []byte) {
	w.Header().Set("Content-Type", contentType)
	w.WriteHeader(status)
	_, _ = w.Write(body) // the client has gone, and cannot be told
}
