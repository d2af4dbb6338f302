package native_test

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/haproxytech/client-native/v5/configuration"
	"github.com/haproxytech/client-native/v5/configuration/options"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad"
	"github.com/haproxynomad/haproxy-nomad/haproxy/native"
)

// reloadAgent stands for the Data Plane API's.
type reloadAgent struct{}

func (reloadAgent) ForceReload() error { return nil }

func ExampleNewHosted() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	file := filepath.Join(dir, "haproxy.cfg")
	if err := os.WriteFile(file, []byte("defaults\n  mode http\n\nbackend handmade\n"), 0o600); err != nil {
		log.Fatal(err)
	}

	target, err := native.NewHosted(native.HostOptions{
		// In the Data Plane API, this is its HAProxyClient's Configuration method.
		Configuration: func() (configuration.Configuration, error) {
			return configuration.New(context.Background(), options.ConfigurationFile(file),
				options.TransactionsDir(dir), options.HAProxyBin(cmp.Or(os.Getenv("HAPROXY_BIN"), "haproxy")))
		},
		ReloadAgent: reloadAgent{},
		Socket:      filepath.Join(dir, "master.sock"),
		RoutesMap:   filepath.Join(dir, "nomad.map"),
	})
	if err != nil {
		log.Fatal(err)
	}
	// A host gives the provider its sources, and calls Run.
	if _, err := nomad.New(nomad.Options{Target: target}); err != nil {
		log.Fatal(err)
	}

	ours, _, err := target.Load(context.Background())
	surroundings, _ := target.Surroundings(context.Background())
	fmt.Println(len(ours.Backends), surroundings.Proxies, err)
	// Output: 0 map[handmade:true] <nil>
}
