package nomad

import (
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
	"github.com/haproxynomad/haproxy-nomad/models"
)

func TestReplaceKeepsTheTokenOnlyForAddressesThatHadIt(t *testing.T) {
	for name, test := range map[string]struct {
		address   string
		fallbacks []string
		kept      bool
	}{
		"swapped": {"127.0.0.2", []string{"127.0.0.1"}, true}, "fewer": {"127.0.0.1", nil, true},
		"one more": {"127.0.0.1", []string{"127.0.0.2", "127.0.0.3"}, false}, "another port": {"127.0.0.1", []string{"127.0.0.2:1"}, false},
	} {
		provider, err := New(Options{Target: struct{ Target }{}})
		testbed.Must(t, err)
		source, err := provider.Create(models.Nomad{Enabled: new(false), Address: "127.0.0.1", FallbackAddresses: []string{"127.0.0.2"}, SecretID: "token"})
		testbed.Must(t, err)
		source, err = provider.Replace(source.ID, models.Nomad{Enabled: new(false), Address: test.address, FallbackAddresses: test.fallbacks})
		if testbed.Must(t, err); (source.SecretID == "token") != test.kept {
			t.Errorf("%s: the token is %q", name, source.SecretID)
		}
	}
}
