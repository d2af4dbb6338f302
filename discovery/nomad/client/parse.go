package client

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
)

// ParseJob asks Nomad to convert a job from HCL to JSON. The job is not submitted.
func (c *Client) ParseJob(ctx context.Context, namespace, hcl string) (json.RawMessage, error) {
	body, err := json.Marshal(struct {
		JobHCL       string
		Canonicalize bool
	}{hcl, true})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, c.config.Timeout)
	defer cancel()
	query := url.Values{}
	if namespace != AllNamespaces {
		query.Set("namespace", namespace)
	}
	a := c.tenure.Load().agent
	reply, err := c.send(ctx, a, a.aside, http.MethodPost, "/v1/jobs/parse", query, body)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	return decode[json.RawMessage](reply.Body)
}
