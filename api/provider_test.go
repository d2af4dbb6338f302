package api_test

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/google/uuid"

	"github.com/haproxynomad/haproxy-nomad/models"
)

// memoryProvider keeps sources in memory and watches nothing.
type memoryProvider struct {
	mu       sync.Mutex
	sources  []models.Nomad
	statuses map[string]models.NomadStatus
	// err fails writes and readiness.
	err error
	// statusErrs fails the status of a source.
	statusErrs map[string]error
}

func (p *memoryProvider) change(edit func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	edit()
}

func (p *memoryProvider) Sources() []models.Nomad {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.sources)
}

func (p *memoryProvider) Source(id string) (models.Nomad, error) {
	for _, source := range p.Sources() {
		if source.ID == id {
			return source, nil
		}
	}
	return models.Nomad{}, fmt.Errorf("%w: %s", models.ErrNotFound, id)
}

func (p *memoryProvider) Create(source models.Nomad) (models.Nomad, error) {
	if source.ID == "" {
		source.ID = uuid.NewString()
	}
	source = source.WithDefaults()
	return source, p.store(source.ID, source)
}

func (p *memoryProvider) Replace(id string, source models.Nomad) (models.Nomad, error) {
	source = source.WithDefaults()
	return source, p.store(id, source)
}

func (p *memoryProvider) Delete(id string) error {
	if _, err := p.Source(id); err != nil {
		return err
	}
	return p.store(id)
}

func (p *memoryProvider) store(id string, replacement ...models.Nomad) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err == nil {
		p.sources = append(slices.DeleteFunc(p.sources, func(s models.Nomad) bool { return s.ID == id }), replacement...)
	}
	return p.err
}

func (p *memoryProvider) Status(_ context.Context, id string) (models.NomadStatus, error) {
	if _, err := p.Source(id); err != nil {
		return models.NomadStatus{}, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if status, ok := p.statuses[id]; ok {
		return status, p.statusErrs[id]
	}
	return emptyStatus(id), p.statusErrs[id]
}

func (p *memoryProvider) Ready() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.err
}

// providerOf has one source for each status.
func providerOf(statuses ...models.NomadStatus) *memoryProvider {
	p := &memoryProvider{statuses: map[string]models.NomadStatus{}}
	for _, status := range statuses {
		source := models.Nomad{ID: status.ID, Name: status.Name, Address: "http://127.0.0.1", Enabled: new(true), SecretID: token}
		p.sources = append(p.sources, source.WithDefaults())
		p.statuses[status.ID] = status
	}
	return p
}
