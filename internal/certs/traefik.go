package certs

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// maxTraefikStoreSize is enough for some 4,000 certificates.
const maxTraefikStoreSize = 32 << 20

func isTraefikStore(path string) bool { return strings.EqualFold(filepath.Ext(path), ".json") }

// traefikResolver is one entry of the acme.json of Traefik 2 and 3.
type traefikResolver struct {
	Account struct {
		Registration struct{ URI string }
	}
	Certificates []struct {
		Domain           struct{ Main string }
		Certificate, Key []byte
	}
}

// readTraefikStore returns the certificates that can be read, and the faults of the others. The slice is nil only if the file
// can't be used at all.
func readTraefikStore(path string) ([]*certificate, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff")))
	if len(data) == 0 {
		// Traefik empties the file before it writes it.
		return nil, errors.New("it is empty")
	}
	var resolvers map[string]traefikResolver
	// The decoder's own error is not passed on, since it might quote a private key.
	if json.Unmarshal(data, &resolvers) != nil {
		return nil, errors.New("it is cut short, or not the acme.json of Traefik 2 or 3")
	}
	found := []*certificate{}
	for _, name := range slices.Sorted(maps.Keys(resolvers)) {
		// A resolver for the staging CA often stays in the file, and no client trusts its certificates.
		if strings.Contains(resolvers[name].Account.Registration.URI, "//acme-staging") {
			continue
		}
		for _, stored := range resolvers[name].Certificates {
			c, fault := parse(slices.Concat(stored.Certificate, []byte("\n"), stored.Key))
			if fault != nil {
				err = errors.Join(err, fmt.Errorf("the certificate of %.253q: %w", stored.Domain.Main, fault))
				continue
			}
			c.origin, c.inherited = path, true
			found = append(found, c)
		}
	}
	return found, err
}
