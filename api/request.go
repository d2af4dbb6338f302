package api

import (
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net/http"
	"reflect"

	openapierrors "github.com/go-openapi/errors"
	"github.com/go-openapi/strfmt"

	"github.com/haproxynomad/haproxy-nomad/models"
)

const maxBodyBytes = 1 << 20

// readSource returns the request's source, valid and without an id.
func (h sources) readSource(w http.ResponseWriter, r *http.Request) (models.Nomad, error) {
	body, err := readBody(w, r)
	if err != nil {
		return models.Nomad{}, err
	}
	var source models.Nomad
	if err := json.Unmarshal(body, &source); err != nil {
		return models.Nomad{}, unparsable(err)
	}
	source.ID = ""
	if err := source.Validate(strfmt.Default); err != nil {
		return models.Nomad{}, h.invalid(err)
	}
	return confineFiles(source, h.FilesDir)
}

func readBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	// Requiring JSON also stops cross-site form posts from browsers that send no Origin header.
	if mediaType, _, err := mime.ParseMediaType(r.Header.Get("Content-Type")); err != nil || mediaType != jsonType {
		return nil, refuse(http.StatusUnsupportedMediaType, "the Content-Type must be %s", jsonType)
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodyBytes))
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, refuse(http.StatusRequestEntityTooLarge, "the body is larger than %d bytes", maxBodyBytes)
	}
	if err != nil {
		return nil, refuse(http.StatusBadRequest, "reading the body: %v", err)
	}
	return body, nil
}

// unparsable returns the reply for a body that can't be decoded. It does not use the decoder's message, which may quote the
// token.
func unparsable(err error) error {
	if e, ok := errors.AsType[*json.SyntaxError](err); ok {
		return refuse(http.StatusBadRequest, "the body is not valid JSON, at byte %d", e.Offset)
	}
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && e.Field != "" {
		return refuse(http.StatusBadRequest, "%s in body has the wrong type: expected %s", e.Field, typeName(e.Type))
	}
	return refuse(http.StatusBadRequest, "the body must be a JSON object")
}

func typeName(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Bool:
		return "a boolean"
	case reflect.Int64:
		return "an integer"
	case reflect.Slice:
		return "an array"
	case reflect.Struct:
		return "an object"
	default:
		return "a string"
	}
}

func (h sources) invalid(err error) error {
	reply := refuse(http.StatusUnprocessableEntity, "%v", err)
	if coded, ok := errors.AsType[openapierrors.Error](err); ok && h.version == v2 {
		reply.Code = int(coded.Code())
	}
	return reply
}
