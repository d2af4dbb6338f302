package policy

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	native "github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/rules"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// PeersName names the peers section that holds the rate tables. Through it, an old worker hands its counts to the new worker.
const PeersName = "nomad-peers"

// RateLimit bounds the requests of each client to each backend.
type RateLimit models.RateLimit

// Table counts requests for one rate limit.
type Table struct {
	Name   string
	Period time.Duration
	// Retired means that the rate limit is in a list which a newer one is about to replace.
	Retired bool
}

// Check implements Kind.
func (l RateLimit) Check() error {
	if l.Requests < 1 || l.Requests > 1e9 || l.Per < time.Millisecond || l.Per > 24*time.Hour {
		return errors.New("rate_limit needs requests of 1 or more, and per from 1ms to 24h")
	}
	return nil
}

// Traits implements Kind.
func (RateLimit) Traits() Traits {
	return Traits{Key: "rate_limit", Summary: "rate limit", Effect: ChangesRequest, Public: true, SectionWide: true, Counters: 1}
}

// Render implements Kind.
func (l RateLimit) Render(b *Builder) {
	// The table's name does not depend on the settings, so the counts survive a change of the limit.
	owner := b.Policy.Name
	if !b.Policy.Operator {
		owner += " in " + b.Section.Name
	}
	name := "rate-" + convention.Digest(owner)
	b.Needs.Tables = append(b.Needs.Tables, Table{Name: name, Period: l.Per, Retired: b.Retired})

	table, key := PeersName+"/"+name, b.Own("counter")
	b.Set("client", "src,hex", b.When)
	b.Set(key, rules.Value("route")+",field(1,:),concat(:,"+rules.Variable("client")+"),sha1,hex", b.When)
	// A refused request is not counted, or a client that keeps trying would never get through again.
	b.Deny(http.StatusTooManyRequests, fmt.Sprintf("%s { %s,table_http_req_rate(%s) ge %d }", b.When, rules.Value(key), table, l.Requests))

	// The operator's own rules may have taken some of the request's counters. With none left, the limit can't hold.
	tracked := func(counters int64) (when string) {
		for counter := range counters {
			when += fmt.Sprintf(" { sc_tracked(%d) }", counter)
		}
		return when
	}
	b.Deny(http.StatusServiceUnavailable, b.When+tracked(maxCounters))
	// Use only the first free counter. The rule for counter n requires all lower counters to be in use, and
	// HAProxy ignores it if n is in use too. The rules go from the highest counter down, since in
	// the other order each rule would make the condition of the next one true.
	for counter := int64(maxCounters - 1); counter >= 0; counter-- {
		b.Request(b.When+tracked(counter), native.HTTPRequestRule{
			Type: "track-sc", TrackScStickCounter: new(counter), TrackScKey: rules.Value(key), TrackScTable: table,
		})
	}
}
