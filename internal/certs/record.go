package certs

import (
	"encoding/json"
	"fmt"
	"time"
)

// recordVersion stays 1 while every field is optional, so that replicas of different releases can share a store.
const recordVersion = 1

// record is one entry of the store: the account, a host, or a namespace's recent orders.
type record struct {
	Version int    `json:"version"`
	Host    string `json:"host,omitempty"`
	// PEM is the account's key, or a host's chain and key.
	PEM string `json:"pem,omitempty"`
	// URL is the account's.
	URL    string      `json:"url,omitempty"`
	Orders []time.Time `json:"orders,omitempty"`

	// ObtainedAt tells which of two certificates is the newer. Their expiry can't tell that, since a renewal may expire sooner
	// than the certificate that it replaces.
	ObtainedAt time.Time `json:"obtained_at,omitzero"`
	// Inherited means that the certificate, or a predecessor of it, came from Traefik's store.
	Inherited bool `json:"inherited,omitempty"`
	// EarlyRenewals counts the certificates in a row that were replaced soon after they were issued.
	EarlyRenewals int `json:"early_renewals,omitempty"`
	// Replace means that the operator wants another certificate.
	Replace bool `json:"replace,omitempty"`

	// Holder identifies the order that holds the lease, which lasts until Until. After a failure, Holder is empty and Until is
	// the time of the next try.
	Holder    string    `json:"holder,omitempty"`
	Until     time.Time `json:"until,omitzero"`
	Failures  int       `json:"failures,omitempty"`
	LastError string    `json:"last_error,omitempty"`
	// Challenge is the kind of challenge for the next try. Prompt says who has brought that try forward, if anyone has.
	Challenge challenge `json:"challenge,omitempty"`
	Prompt    prompt    `json:"prompt,omitempty"`

	// Unreached means that an HTTP challenge has not reached us. A probe may end the wait from ProbeAfter on.
	Unreached   bool      `json:"unreached,omitempty"`
	ProbeAfter  time.Time `json:"probe_after,omitzero"`
	ProbeOrders int       `json:"probe_orders,omitempty"`
}

type challenge string

const httpChallenge, dnsChallenge challenge = "http-01", "dns-01"

type prompt string

const promptedByOperator, promptedByProbe prompt = "operator", "probe"

// certificate returns the record's certificate, or nil if it has none that can be parsed.
func (r record) certificate() *certificate {
	c, err := parse([]byte(r.PEM))
	if err != nil {
		return nil
	}
	if c.inherited = r.Inherited; !r.ObtainedAt.IsZero() {
		c.obtainedAt = r.ObtainedAt
	}
	return c
}

// isHeld reports whether some replica is ordering.
func (r record) isHeld(now time.Time) bool { return r.Holder != "" && now.Before(r.Until) }

func decodeRecord(where, text string) (r record, err error) {
	// The decoder's own error is not passed on, since it might quote a private key.
	if json.Unmarshal([]byte(text), &r) != nil || r.Version < 1 {
		return r, fmt.Errorf("%s is damaged: restore or remove it", where)
	}
	if r.Version > recordVersion {
		return r, fmt.Errorf("%s has version %d: upgrade haproxy-nomad", where, r.Version)
	}
	return r, nil
}

func (r record) encode() string {
	r.Version = recordVersion
	// A record holds nothing that JSON can't.
	text, _ := json.Marshal(r)
	return string(text)
}
