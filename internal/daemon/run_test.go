package daemon

import "testing"

func TestOnlyFlagsThatWaitForARestartCountAsFixed(t *testing.T) {
	var atStart, applied, waiting Setup
	applied.UnverifiedTransports, applied.TrustedProxies, applied.HTTPBind = "default", "none", ":80"
	waiting.StateDir = "elsewhere"
	if applied.fixedFlags() != atStart.fixedFlags() {
		t.Error("a change that SIGHUP applies is said to wait for a restart")
	}
	if waiting.fixedFlags() == atStart.fixedFlags() {
		t.Error("another --state-dir is not said to wait for a restart")
	}
}
