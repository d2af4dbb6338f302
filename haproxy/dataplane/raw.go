package dataplane

import (
	"context"
	"errors"
	"net/http"
	"strconv"

	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
)

func (t *Target) version(ctx context.Context) (int64, error) {
	return fetch[int64](ctx, t.api, request{path: versionPath})
}

// recent returns the document, and uses the cached one while the API's version number is unchanged. Don't base a write on it:
// the file can change without a new version number.
func (t *Target) recent(ctx context.Context) (*document, error) {
	version, err := t.version(ctx)
	if err != nil {
		return nil, err
	}
	if cached := t.document.Load(); cached != nil && cached.version == version {
		return cached, nil
	}
	return t.read(ctx)
}

// read returns the document as it is now.
func (t *Target) read(ctx context.Context) (*document, error) {
	// Read the version first. If someone writes between the two reads, a write of ours with this version
	// then fails as a conflict.
	version, err := t.version(ctx)
	if err != nil {
		return nil, err
	}
	text, err := t.rawText(ctx)
	if err != nil {
		return nil, err
	}
	doc := &document{version: version, text: text}
	if cached := t.document.Load(); cached != nil && cached.text == text {
		doc.text, doc.sections = cached.text, cached.sections
	} else if doc.sections = haproxycfg.Scan(text); len(doc.sections) == 0 {
		return nil, errors.New("the Data Plane API returns an empty configuration")
	}
	t.document.Store(doc)
	return doc, nil
}

func (t *Target) rawText(ctx context.Context) (string, error) {
	d, err := t.api.dialect(ctx)
	if err != nil {
		return "", err
	}
	get := request{path: rawPath, long: true}
	if d == v2 {
		reply, err := fetch[struct{ Data string }](ctx, t.api, get)
		return reply.Data, err
	}
	body, err := t.api.do(ctx, get)
	return string(body), err
}

// pushMode is what the API does with a text.
type pushMode string

const (
	onlyValidate pushMode = "only_validate"
	skipReload   pushMode = "skip_reload"
	forceReload  pushMode = "force_reload"
)

// push is the request that replaces the file, unless its version has moved on.
// The API runs it as a transaction of its own.
func push(version int64, text string, mode pushMode) request {
	return request{method: http.MethodPost, path: rawPath, long: true}.
		with("version", strconv.FormatInt(version, 10)).with(string(mode), "true").withText(text)
}
