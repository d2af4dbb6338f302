package nomad

import (
	"fmt"

	"github.com/haproxynomad/haproxy-nomad/models"
)

// Adapter wraps a Provider so that it implements the Data Plane API's ServiceDiscovery interface. P is the host's own
// ServiceDiscoveryParams type. It is a type parameter so that this module need not import the host.
// What that interface calls a node is a source, passed as a *models.Nomad. A list of nodes is a []*models.Nomad.
type Adapter[P any] struct {
	Provider *Provider
}

// AddNode creates a source with the given id.
func (a Adapter[P]) AddNode(id string, params P) error {
	model, err := nodeOf(params)
	if err == nil {
		model.ID = id
		_, err = a.Provider.Create(model)
	}
	return err
}

// GetNode returns a source, token included, so that the host can store it.
func (a Adapter[P]) GetNode(id string) (P, error) {
	model, err := a.Provider.Source(id)
	if err != nil {
		return *new(P), err
	}
	return paramsOf[P](&model)
}

// GetNodes returns every source.
func (a Adapter[P]) GetNodes() (P, error) {
	nodes := []*models.Nomad{}
	for _, model := range a.Provider.Sources() {
		nodes = append(nodes, &model)
	}
	return paramsOf[P](nodes)
}

// RemoveNode deletes a source.
func (a Adapter[P]) RemoveNode(id string) error { return a.Provider.Delete(id) }

// UpdateNode replaces a source.
func (a Adapter[P]) UpdateNode(id string, params P) error {
	model, err := nodeOf(params)
	if err == nil {
		_, err = a.Provider.Replace(id, model)
	}
	return err
}

func nodeOf[P any](params P) (models.Nomad, error) {
	if model, ok := any(params).(*models.Nomad); ok && model != nil {
		return *model, nil
	}
	return models.Nomad{}, fmt.Errorf("%w: expected a *models.Nomad, got %T", models.ErrInvalid, params)
}

func paramsOf[P, V any](value V) (P, error) {
	params, ok := any(value).(P)
	if !ok {
		return params, fmt.Errorf("nomad: the adapter's type parameter cannot hold a %T", value)
	}
	return params, nil
}
