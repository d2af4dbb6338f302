package configuration

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"

	"github.com/go-openapi/strfmt"

	"github.com/haproxynomad/haproxy-nomad/internal/atomicfile"
	"github.com/haproxynomad/haproxy-nomad/models"
)

const (
	// storeVersion is the newest format of sources.json. Version 2 adds fallback_addresses, strict_tags and traefik_tags, and
	// version 3 adds consul and prefer_datacenter. Save writes the lowest version that can hold the sources.
	storeVersion = 3
	maxStoreSize = 16 << 20
)

// Store keeps the sources made over REST, tokens included, in sources.json. It
// is safe for concurrent use. The caller keeps other processes out of the folder.
type Store struct {
	mu   sync.Mutex
	path string
}

type storeFile struct {
	Version int            `json:"version"`
	Nomads  []models.Nomad `json:"nomads"`
}

// NewStore returns the store in stateDir, which must exist before the first Save.
func NewStore(stateDir string) *Store {
	return &Store{path: filepath.Join(stateDir, "sources.json")}
}

// Load returns the sources as they were saved, or none if there is no file. A
// damaged file, or one from a newer version, is an error.
func (s *Store) Load() ([]models.Nomad, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.read()
}

// Save replaces the stored sources and returns once they are on disk. They must
// be valid and have ids. It never replaces a file that Load refuses.
func (s *Store) Save(sources []models.Nomad) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, err := s.read(); err != nil {
		return err
	}
	if err := checkStored(sources); err != nil {
		return fmt.Errorf("%s: not saved: %w", s.path, err)
	}
	data, err := json.MarshalIndent(storeFile{Version: versionFor(sources), Nomads: append([]models.Nomad{}, sources...)}, "", "  ")
	if err != nil {
		return fmt.Errorf("%s: not saved: %w", s.path, err)
	}
	if len(data) >= maxStoreSize {
		return fmt.Errorf("%s: not saved: the file would be larger than %d MiB", s.path, maxStoreSize>>20)
	}
	return atomicfile.Write(s.path, append(data, '\n'), 0o600)
}

func (s *Store) read() ([]models.Nomad, error) {
	data, err := readAtMost(s.path, maxStoreSize)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	// The version is read alone, since a newer one may lay out the rest differently.
	var header struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal(data, &header); err != nil {
		// Replace the library's message, which quotes the file and so might show part of a token.
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			err = fmt.Errorf("the JSON is broken or cut short at byte %d", syntax.Offset)
		}
		return nil, s.damaged(err)
	}
	if header.Version > storeVersion {
		return nil, fmt.Errorf("%s has format version %d, and this program reads only up to version %d: run the newer program that wrote it",
			s.path, header.Version, storeVersion)
	}
	var file storeFile
	strict := json.NewDecoder(bytes.NewReader(data))
	strict.DisallowUnknownFields()
	if err := strict.Decode(&file); err != nil {
		return nil, s.damaged(err)
	}
	if file.Version < 1 || file.Nomads == nil {
		return nil, s.damaged(errors.New(`"version" or "nomads" is missing`))
	}
	if err := checkStored(file.Nomads); err != nil {
		return nil, s.damaged(err)
	}
	return file.Nomads, nil
}

func (s *Store) damaged(cause error) error {
	return fmt.Errorf("%s is damaged: %w; repair it, or move it away to start without its sources", s.path, cause)
}

func checkStored(sources []models.Nomad) error {
	for i, n := range sources {
		if err := n.Validate(strfmt.Default); err != nil {
			field, cause := explain(err)
			return fmt.Errorf("source %d: %s %s", i+1, field, cause)
		}
		if n.ID == "" {
			return fmt.Errorf("source %d: id is required", i+1)
		}
		if field := clash(n, sources[:i]); field != "" {
			return fmt.Errorf("source %d: %s is already used by an earlier source", i+1, field)
		}
	}
	return nil
}

func versionFor(sources []models.Nomad) int {
	if slices.ContainsFunc(sources, func(n models.Nomad) bool { return n.Consul != nil || n.PreferDatacenter != "" }) {
		return storeVersion
	}
	if slices.ContainsFunc(sources, func(n models.Nomad) bool { return len(n.FallbackAddresses) > 0 || n.StrictTags || n.TraefikTags }) {
		return 2
	}
	return 1
}
