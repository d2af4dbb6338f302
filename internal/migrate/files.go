// Package migrate works out the config that takes over from a Traefik, and which services will work with it.
//
// Two rules shape it. The config is never more open than Traefik: a service that would get requests which Traefik keeps from it
// is withheld. And nothing is dropped silently: each setting is carried over, known to be harmless, or reported.
package migrate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
	"go.yaml.in/yaml/v3"
)

const maxFileSize = 4 << 20

// Traefik is what we know of a Traefik from its files and its API. Report changes it, so it is good for only one call.
type Traefik struct {
	settings
	// running is nil without the API.
	running *running
}

// ReadTraefik reads the files, and then the API if its URL is given. What the API says wins.
func ReadTraefik(ctx context.Context, files []string, apiURL string) (*Traefik, error) {
	t := &Traefik{settings: settings{}}
	for _, path := range files {
		if err := t.readFile(path); err != nil {
			return nil, err
		}
	}
	if apiURL == "" {
		return t, nil
	}
	if err := t.readAPI(ctx, apiURL); err != nil {
		return nil, fmt.Errorf("reading Traefik's API: %w", err)
	}
	return t, nil
}

func (t *Traefik) readFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	var tree map[string]any
	switch ending := strings.ToLower(filepath.Ext(path)); {
	case err != nil:
	case len(data) > maxFileSize:
		err = errors.New("it is larger than 4 MiB")
	case ending == ".toml":
		err = toml.Unmarshal(data, &tree)
	case ending == ".yaml" || ending == ".yml":
		err = yaml.Unmarshal(data, &tree)
	default:
		err = errors.New("its name must end in .yaml, .yml or .toml")
	}
	if err != nil && strings.Contains(string(data), "{{") {
		err = fmt.Errorf("%w; if it is a template, give the rendered file or --traefik-api", err)
	}
	isTraefiks := func(key string) bool {
		return slices.Contains(strings.Fields("entrypoints providers certificatesresolvers serverstransport http tcp udp tls"), strings.ToLower(key))
	}
	if err == nil && !slices.ContainsFunc(slices.Collect(maps.Keys(tree)), isTraefiks) {
		err = errors.New("it has none of Traefik's entrypoints, providers, resolvers or middlewares")
	}
	if err == nil {
		err = t.add("", tree)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}
