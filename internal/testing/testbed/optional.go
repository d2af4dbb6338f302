package testbed

import (
	"cmp"
	"os"
	"os/exec"
	"testing"
)

// OptionalProgram is Program, but outside CI a missing one skips the test. So does -short.
func OptionalProgram(t testing.TB, variable, name string) string {
	t.Helper()
	skipIfShort(t, name)
	if _, err := exec.LookPath(cmp.Or(os.Getenv(variable), name)); err != nil && os.Getenv("CI") == "" {
		t.Skipf("install %s or set %s: %v", name, variable, err)
	}
	return Program(t, variable, name)
}

// skipIfShort leaves -short the tests that need no program but HAProxy.
func skipIfShort(t T, program string) {
	t.Helper()
	if test, isTest := t.(testing.TB); isTest && testing.Short() {
		test.Skipf("-short leaves out the tests that need %s", program)
	}
}
