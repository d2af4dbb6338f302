package haproxycfg

import (
	"strings"
	"testing"
)

func TestBindsOverlapHoweverTheyAreSpelled(t *testing.T) {
	for pair, want := range map[string]bool{
		":80 *:80": true, ":80 0.0.0.0:80": true, ":80 :::80": true, ":80 [::]:80": true, ":80 ipv4@:80": true, ":80 tcp6@:80": true,
		":80 127.0.0.1:80": true, "127.0.0.1:80 :79-81": true, "127.0.0.1:80 ::ffff:127.0.0.1:80": true, "127.0.0.1:80 localhost:80": true,
		"[::1]:80 ::1:80": true, ":80 :080": true,
		":80 :81": false, "127.0.0.1:80 127.0.0.2:80": false, ":80 [::1]:80": false, ":80 quic4@:80": false, ":80 /run/a:80": false, ":80 abns@a:80": false,
	} {
		a, b, _ := strings.Cut(pair, " ")
		first, firstOK := ParseBind(a)
		second, secondOK := ParseBind(b)
		if both := firstOK && secondOK; (both && first.Overlaps(second)) != want || (both && second.Overlaps(first)) != want {
			t.Errorf("%s: want %t", pair, want)
		}
	}
	v4, _ := ParseBind(":80")
	v6, _ := ParseBind(":::80")
	if v6.V6Only = true; v4.Overlaps(v6) {
		t.Error("a v6only bind takes IPv4 connections")
	}
}
