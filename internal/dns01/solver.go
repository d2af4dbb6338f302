// Package dns01 publishes the TXT records of ACME's DNS challenge: by the operator's command, or at a DNS provider.
package dns01

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"time"
)

const (
	// publishLimit bounds the wait until a zone's name servers have a record.
	publishLimit = 5 * time.Minute
	// removeLimit is short, since a shutdown waits for it.
	removeLimit = 20 * time.Second
	recordTTL   = time.Minute
)

// Solver publishes one record for a while.
type Solver interface {
	// Publish returns once the zone's name servers have the record. The name ends with a dot.
	// The caller must call remove, also after an error.
	Publish(ctx context.Context, name, value string) (remove func(), err error)
}

// record is a TXT record. Its zone and name are absolute.
type record struct{ zone, name, value string }

// provider adds and removes a TXT record in a zone. It leaves the name's other values alone, since the challenges for a domain
// and for its wildcard use the same name.
type provider interface {
	add(context.Context, record) error
	remove(context.Context, record) error
}

// New returns the solver for the named DNS provider. getenv supplies the provider's credentials. If resolvers is empty, the
// system's resolvers are used.
func New(name string, resolvers []netip.AddrPort, getenv func(string) string) (Solver, error) {
	env := &environment{getenv: getenv}
	var p provider
	var err error
	switch name {
	case "cloudflare":
		p, err = newCloudflare(env)
	case "route53":
		p, err = newRoute53(env)
	case "rfc2136":
		p, err = newRFC2136(env)
	default:
		err = errors.New("there is no such provider")
	}
	if err = errors.Join(env.fault, err); err != nil {
		return nil, fmt.Errorf("%s: %w", name, env.redact(err))
	}
	return &solver{name: name, provider: p, env: env, lookups: lookups{resolvers: resolvers, nameServerPort: 53}}, nil
}

type solver struct {
	name     string
	provider provider
	env      *environment
	lookups  lookups
}

func (s *solver) Publish(ctx context.Context, name, value string) (remove func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, publishLimit)
	defer cancel()
	r := record{value: value}
	if r.name, r.zone, err = s.lookups.locate(ctx, name); err != nil {
		return func() {}, fmt.Errorf("finding the zone of %s: %w", name, err)
	}
	remove = func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removeLimit)
		defer cancel()
		// A record that stays behind proves nothing to anyone, and is no reason to drop a certificate.
		_ = s.provider.remove(ctx, r)
	}
	if err := s.provider.add(ctx, r); err != nil {
		return remove, fmt.Errorf("%s: adding %s: %w", s.name, r.name, s.env.redact(err))
	}
	return remove, s.lookups.await(ctx, r)
}

// environment reads a provider's variables, and remembers the secret ones so that no error shows them.
type environment struct {
	getenv  func(string) string
	secrets []string
	fault   error
}

// text returns the value of the first of the variables that is set. As in Traefik, NAME_FILE may name a file with the value.
func (e *environment) text(names ...string) string {
	for _, name := range names {
		if value := strings.TrimSpace(e.getenv(name)); value != "" {
			return value
		}
		if path := e.getenv(name + "_FILE"); path != "" {
			data, err := os.ReadFile(path)
			if err != nil {
				e.fault = errors.Join(e.fault, fmt.Errorf("%s_FILE: %w", name, err))
			}
			return strings.TrimSpace(strings.TrimPrefix(string(data), "\ufeff"))
		}
	}
	return ""
}

func (e *environment) secret(names ...string) string {
	value := e.text(names...)
	if value != "" {
		e.secrets = append(e.secrets, value)
	}
	return value
}

// redact returns err with the secrets hidden. An error may quote a provider's reply, which in turn may quote our request.
func (e *environment) redact(err error) error {
	text := err.Error()
	for _, secret := range e.secrets {
		text = strings.ReplaceAll(text, secret, "(hidden)")
	}
	return errors.New(text)
}
