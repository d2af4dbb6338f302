package certs

import (
	"crypto/x509"
	"errors"
	"testing"
	"time"
)

func TestWhenACertificateIsRenewed(t *testing.T) {
	start := time.Now()
	window := func(from, to time.Duration) advised {
		return advised{Advice{Start: start.Add(from), End: start.Add(to)}, "this"}
	}
	for name, c := range map[string]struct {
		lifetime     time.Duration
		advice       advised
		from, latest time.Duration
	}{
		"90 days":                     {90 * day, advised{}, 60 * day, 60 * day},
		"six days":                    {6 * day, advised{}, 3 * day, 3 * day},
		"one day":                     {day, advised{}, day / 2, day / 2},
		"a window":                    {90 * day, window(62*day, 64*day), 62 * day, 64 * day},
		"revoked":                     {90 * day, window(-time.Hour, 0), -time.Hour, 0},
		"a window that is too late":   {90 * day, window(89*day, 91*day), 75 * day, 75 * day},
		"advice on the one before it": {90 * day, advised{window(-time.Hour, 0).Advice, "other"}, 60 * day, 60 * day},
	} {
		leaf := &x509.Certificate{NotBefore: start, NotAfter: start.Add(c.lifetime)}
		if got := renewalTime(&certificate{leaf: leaf, fingerprint: "this"}, c.advice).Sub(start); got < c.from || got > c.latest {
			t.Errorf("%s: after %v", name, got)
		}
	}
}

func TestAdviceOutlastsAnErrorAndIsAskedForAgainWhenTheCASays(t *testing.T) {
	now := time.Now()
	c := &certificate{leaf: &x509.Certificate{NotBefore: now, NotAfter: now.Add(90 * day)}, fingerprint: "this"}
	m := Manager{options: Options{Log: silent()}, hosts: []Host{{Name: "a.test"}}, issued: map[string]*certificate{"a.test": c}, advice: map[string]advised{}}
	m.takeAdvice("a.test", c, Advice{Start: now.Add(day), End: now.Add(2 * day), AskAgainAt: now.Add(2 * time.Hour)}, nil)
	if len(m.lackingAdvice(now.Add(119*time.Minute))) != 0 || len(m.lackingAdvice(now.Add(121*time.Minute))) != 1 {
		t.Errorf("it is asked again at %v", m.advice["a.test"].AskAgainAt)
	}
	m.takeAdvice("a.test", c, Advice{}, errors.New("503"))
	if m.isDue("a.test", now) || !m.isDue("a.test", now.Add(3*day)) {
		t.Errorf("the advice is now %+v", m.advice["a.test"])
	}
}
