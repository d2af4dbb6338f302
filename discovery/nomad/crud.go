package nomad

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/desired"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// maxSources bounds the number of sources, since the watch of each source keeps its own connections open.
const maxSources = 100

// Sources lists every source with its defaults filled in, tokens included.
func (p *Provider) Sources() []models.Nomad {
	p.mu.Lock()
	defer p.mu.Unlock()
	all := make([]models.Nomad, len(p.sources))
	for i, s := range p.sources {
		all[i] = s.model.WithDefaults()
	}
	return all
}

// Source returns one source, or models.ErrNotFound.
func (p *Provider) Source(id string) (models.Nomad, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s, _, err := p.find(id)
	if err != nil {
		return models.Nomad{}, err
	}
	return s.model.WithDefaults(), nil
}

// Create stores a source and starts to watch it. If the source has no id, Create generates one.
// Errors wrap models.ErrInvalid or models.ErrConflict where they apply.
func (p *Provider) Create(model models.Nomad) (models.Nomad, error) {
	if model.ID == "" {
		model.ID = uuid.NewString()
	}
	s, err := newUsableSource(model, "")
	if err != nil {
		return models.Nomad{}, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.commit(append(slices.Clone(p.sources), s), s)
}

// Replace changes a source. If model has neither SecretID nor SecretIDFile, the source keeps its stored token. The exception is
// a model that names a new address: the token is then dropped, so that it is never sent to another server. Consul's token is
// kept or dropped by the same rule.
func (p *Provider) Replace(id string, model models.Nomad) (models.Nomad, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	old, at, err := p.findChangeable(id)
	if err != nil {
		return models.Nomad{}, err
	}
	model.ID = old.model.ID
	known := endpointsOf(old.model)
	isNew := func(endpoint string) bool { return !slices.Contains(known, endpoint) }
	if !slices.ContainsFunc(endpointsOf(model), isNew) && model.SecretID == "" && model.SecretIDFile == "" {
		model.SecretID = old.model.SecretID
	}
	model.Consul = withKeptToken(model.Consul, old.model.Consul)
	s, err := newUsableSource(model, "")
	if err != nil {
		return models.Nomad{}, err
	}
	sources := slices.Clone(p.sources)
	sources[at] = s
	return p.commit(sources, s)
}

func withKeptToken(given, old *models.Consul) *models.Consul {
	if given == nil || old == nil || given.Token != "" || given.TokenFile != "" {
		return given
	}
	// The error can be ignored here, since the source is validated later.
	endpoint, _ := given.Endpoint()
	if known, _ := old.Endpoint(); endpoint != known {
		return given
	}
	kept := *given
	kept.Token = old.Token
	return &kept
}

func endpointsOf(model models.Nomad) []string {
	first, _ := model.Endpoint()
	return append(model.FallbackEndpoints(), first)
}

// Delete stops a source's watch and empties its backends.
func (p *Provider) Delete(id string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	s, at, err := p.findChangeable(id)
	if err == nil {
		_, err = p.commit(slices.Delete(slices.Clone(p.sources), at, at+1), s)
	}
	return err
}

// SetFileSources replaces the sources that come from a config file. Each must have an id. Replace and Delete refuse to change
// such a source, with an error that names the file.
// A source whose settings are unchanged keeps its running watch. After an error, no source has changed.
func (p *Provider) SetFileSources(file string, fromFile []models.Nomad) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	var sources []*source
	for _, model := range fromFile {
		s, _, err := p.find(model.ID)
		if err != nil || s.file != file || !reflect.DeepEqual(s.model, model.WithDefaults()) {
			if s, err = newUsableSource(model, file); err != nil {
				return fmt.Errorf("%s: source %q: %w", file, model.Name, err)
			}
		}
		sources = append(sources, s)
	}
	sources = append(sources, slices.DeleteFunc(slices.Clone(p.sources), func(s *source) bool { return s.file != "" })...)
	if err := checkTogether(sources); err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	p.activate(sources)
	return nil
}

func (p *Provider) find(id string) (*source, int, error) {
	at := slices.IndexFunc(p.sources, func(s *source) bool { return strings.EqualFold(s.model.ID, id) })
	if at < 0 {
		return nil, at, fmt.Errorf("%w: %.64q", models.ErrNotFound, id)
	}
	return p.sources[at], at, nil
}

func (p *Provider) findChangeable(id string) (*source, int, error) {
	s, at, err := p.find(id)
	if err == nil && s.file != "" {
		err = fmt.Errorf("%w: source %s comes from %s; change it there", models.ErrConflict, s.label(), s.file)
	}
	return s, at, err
}

func checkTogether(sources []*source) error {
	if len(sources) > maxSources {
		return fmt.Errorf("%w: there can be at most %d sources", models.ErrInvalid, maxSources)
	}
	for i, s := range sources {
		if s.model.ID == desired.StaticSourceID {
			return fmt.Errorf("%w: the id %s is reserved", models.ErrConflict, s.model.ID)
		}
		for _, other := range sources[:i] {
			if strings.EqualFold(s.model.ID, other.model.ID) {
				return fmt.Errorf("%w: a source with id %s exists already", models.ErrConflict, s.model.ID)
			}
			if s.model.Name != "" && s.model.Name == other.model.Name {
				return fmt.Errorf("%w: sources %s and %s are both named %q", models.ErrConflict, other.model.ID, s.model.ID, s.model.Name)
			}
		}
	}
	return nil
}

// commit validates and stores a new list of sources, and only then activates it. It returns the model of subject, the source
// that was changed. The caller holds mu.
func (p *Provider) commit(sources []*source, subject *source) (models.Nomad, error) {
	if err := checkTogether(sources); err != nil {
		return models.Nomad{}, err
	}
	if p.options.Store != nil {
		var stored []models.Nomad
		for _, s := range sources {
			if s.file == "" {
				stored = append(stored, s.model)
			}
		}
		if err := p.options.Store.Save(stored); err != nil {
			return models.Nomad{}, err
		}
	}
	p.activate(sources)
	return subject.model.WithDefaults(), nil
}
