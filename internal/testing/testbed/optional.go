package testbed

import (
	"cmp"
	"os"
	"os/exec"
	"testing"
)

// OptionalProgram is Program, but outside CI a missing one skips the test.
func OptionalProgram(t testing.TB, variable, name string) string {
	t.Helper()
	if _, err := exec.LookPath(cmp.Or(os.Getenv(variable), name)); err != nil && os.Getenv("CI") == "" {
		t.Skipf("install %s or set %s: %v", name, variable, err)
	}
	return Program(t, variable, name)
}
