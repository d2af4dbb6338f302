package models

import (
	"strings"
	"testing"
)

func TestEndpoint(t *testing.T) {
	tests := map[string]struct {
		address string
		port    *int64
		want    string
	}{
		"URL":                {"https://nomad.example.com", nil, "https://nomad.example.com:4646"},
		"bare host":          {"nomad_1", nil, "http://nomad_1:4646"},
		"port field":         {"10.0.0.1", new(int64(80)), "http://10.0.0.1:80"},
		"port inside":        {"nomad:4747", nil, "http://nomad:4747"},
		"same port twice":    {"http://nomad:4747", new(int64(4747)), "http://nomad:4747"},
		"case and slash":     {"HTTPS://Nomad:443/", nil, "https://nomad:443"},
		"bare IPv6":          {"::1", nil, "http://[::1]:4646"},
		"bracketed IPv6":     {"https://[FD00:0::1]", nil, "https://[fd00::1]:4646"},
		"IPv6 with port":     {"[::1]:80", nil, "http://[::1]:80"},
		"socket":             {"UNIX:///Run/nomad.sock", nil, "unix:///Run/nomad.sock"},
		"socket with a port": {"unix:///a", new(int64(4646)), "unix:///a"},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			n := Nomad{Address: tc.address, Port: tc.port}
			for _, n := range []Nomad{n, n.WithDefaults(), {Address: tc.want}} {
				if got, err := n.Endpoint(); got != tc.want || err != nil {
					t.Errorf("%q: got %q, %v; want %q", n.Address, got, err, tc.want)
				}
			}
		})
	}
}

func TestEndpointRefuses(t *testing.T) {
	for address, want := range map[string]string{
		"":                  "is required",
		"http://":           "host name",
		"4646":              "host name",
		"10.0.0.256":        "host name",
		"[::1":              "host name",
		"fe80::1%eth0":      "host name",
		"a..b":              "host name",
		"nomad ":            "white space",
		"nomad\n":           "white space",
		"tcp://nomad":       "should start with",
		"http://u:pw@nomad": "no user or password",
		"http://nomad/v1":   "no path",
		"http://nomad?a=b":  "no query",
		"nomad:":            "port from 1",
		"nomad:0":           "port from 1",
		"nomad:65536":       "port from 1",
		"unix://nomad.sock": "absolute path",
		"unix:///":          "absolute path",
	} {
		if _, err := (Nomad{Address: address}).Endpoint(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", address, err, want)
		}
	}
}
