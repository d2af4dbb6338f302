package acme

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"github.com/mholt/acmez/v3/acme"

	"github.com/haproxynomad/haproxy-nomad/internal/certs"
)

const maxAdviceSize = 64 << 10

// Advice implements certs.Authority. It makes the request itself, because the library's call would repeat a refused request,
// and would not return the Retry-After header.
func (a *authority) Advice(ctx context.Context, leaf *x509.Certificate) (advice certs.Advice, err error) {
	directory, err := a.client.GetDirectory(ctx)
	if err != nil || directory.RenewalInfo == "" {
		return advice, err
	}
	id, err := acme.ARIUniqueIdentifier(leaf)
	if err != nil {
		return advice, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, directory.RenewalInfo+"/"+id, nil)
	if err != nil {
		return advice, err
	}
	request.Header.Set("User-Agent", userAgent)
	reply, err := a.client.HTTPClient.Do(request)
	if err != nil {
		return advice, err
	}
	defer reply.Body.Close()
	advice.AskAgainAt = retryAfterOf(reply)
	if reply.StatusCode != http.StatusOK {
		return advice, errors.New(reply.Status)
	}
	var info acme.RenewalInfo
	if err := json.NewDecoder(io.LimitReader(reply.Body, maxAdviceSize)).Decode(&info); err != nil {
		return advice, err
	}
	window := info.SuggestedWindow
	if !info.HasWindow() || !window.End.After(window.Start) {
		return advice, errors.New("the suggested window is not valid")
	}
	advice.Start, advice.End = window.Start, window.End
	return advice, nil
}
