// Package looptest holds the tests of the middle tier: the reconcile loop, the
// native Target and a real HAProxy, judged by real requests. The loop runs in the
// test's process and is fed by hand, so a case needs neither Nomad nor the daemon.
package looptest
