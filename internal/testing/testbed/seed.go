package testbed

import (
	"flag"
	"os"
	"testing"
)

// RunSeeded is a TestMain that fixes the seed of the property tests, unless -rapid.seed gives another.
func RunSeeded(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}
