package client

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strconv"
)

// Variable is a Nomad Variable. Variables need Nomad 1.4 or later.
type Variable struct {
	Namespace, Path string
	Items           map[string]string
	// ModifyIndex is 0 if the variable does not exist.
	ModifyIndex uint64
}

// Variables returns the variables whose path starts with prefix, without their items, and Nomad's index.
func (c *Client) Variables(ctx context.Context, namespace, prefix string, blocking Blocking) ([]Variable, uint64, error) {
	variables, meta, err := get[[]Variable](ctx, c, "/v1/vars", url.Values{"namespace": {namespace}, "prefix": {prefix}}, blocking)
	return variables, meta.index, err
}

// Variable reads one variable. If it does not exist, the result has ModifyIndex 0, and there is no error.
func (c *Client) Variable(ctx context.Context, namespace, path string) (Variable, error) {
	variable, _, err := get[Variable](ctx, c, "/v1/var/"+path, url.Values{"namespace": {namespace}}, Blocking{})
	if errors.Is(err, ErrNotFound) {
		return Variable{Namespace: namespace, Path: path}, nil
	}
	return variable, err
}

// SwapVariable is a compare-and-swap: it stores the variable only if Nomad's copy still has variable.ModifyIndex. It reports
// whether the variable was stored.
func (c *Client) SwapVariable(ctx context.Context, variable Variable) (swapped bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, c.config.Timeout)
	defer cancel()
	body, err := json.Marshal(variable)
	if err != nil {
		return false, err
	}
	a := c.tenure.Load().agent
	query := url.Values{"namespace": {variable.Namespace}, "cas": {strconv.FormatUint(variable.ModifyIndex, 10)}}
	reply, err := c.send(ctx, a, a.aside, http.MethodPut, "/v1/var/"+variable.Path, query, body)
	// The reply to a conflict holds the items of the stored variable, which may be secret. So that error is not returned.
	if refusal, answered := errors.AsType[*StatusError](err); answered && refusal.Code == http.StatusConflict {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return true, reply.Body.Close()
}
