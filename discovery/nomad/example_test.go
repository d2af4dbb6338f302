package nomad_test

import (
	"fmt"
	"log"
	"os"

	"github.com/haproxynomad/haproxy-nomad/configuration"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad"
	"github.com/haproxynomad/haproxy-nomad/haproxy/dataplane"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// These two stand for the Data Plane API's own types.
type (
	ServiceDiscoveryParams interface{}

	ServiceDiscovery interface {
		AddNode(id string, params ServiceDiscoveryParams) error
		GetNode(id string) (ServiceDiscoveryParams, error)
		GetNodes() (ServiceDiscoveryParams, error)
		RemoveNode(id string) error
		UpdateNode(id string, params ServiceDiscoveryParams) error
	}
)

func ExampleAdapter() {
	stateDir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(stateDir)
	target, err := dataplane.New(dataplane.Options{URL: "http://127.0.0.1:5555/v3", User: "admin", Password: "secret"})
	if err != nil {
		log.Fatal(err)
	}
	provider, err := nomad.New(nomad.Options{Target: target, Store: configuration.NewStore(stateDir)})
	if err != nil {
		log.Fatal(err)
	}
	// A host would now also start `provider.Run(ctx)`. Until then nothing is sent.
	var discovery ServiceDiscovery = nomad.Adapter[ServiceDiscoveryParams]{Provider: provider}

	const id = "b40eb63b-2fb2-4996-b870-20f50ca173de"
	fmt.Println(discovery.AddNode(id, &models.Nomad{Name: "prod", Address: "127.0.0.1", Enabled: new(true)}))
	fmt.Println(discovery.UpdateNode(id, &models.Nomad{Name: "staging", Address: "127.0.0.1", Enabled: new(true)}))
	nodes, _ := discovery.GetNodes()
	for _, node := range nodes.([]*models.Nomad) {
		fmt.Println(node.Name, *node.Port)
	}
	fmt.Println(discovery.RemoveNode(id))
	_, err = discovery.GetNode(id)
	fmt.Println(err)
	// Output:
	// <nil>
	// <nil>
	// staging 4646
	// <nil>
	// no such source: "b40eb63b-2fb2-4996-b870-20f50ca173de"
}
