package section

import (
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/record"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
)

// A section's record names its lists of policies only by a digest, since HAProxy's statistics page
// prints descriptions and a list may hold secrets. Each list is defined once, in a userlist that no
// rule uses. HAProxy shows a userlist nowhere, and every way of writing a configuration keeps one.
const (
	definitionPrefix = "nomad-list-"
	// definitionPartSize keeps a line within what client-native reads.
	definitionPartSize = 16 << 10
)

// definitionOf builds the section that defines a list. Its users are the parts of the definition, in base64.
func definitionOf(list plan.List) *Section {
	name := definitionPrefix + record.ListID(list)
	s := &Section{ID: ID{Userlists, name}}
	for part := range slices.Chunk([]byte(base64.RawURLEncoding.EncodeToString([]byte(list.Definition))), definitionPartSize) {
		s.Users = append(s.Users, &models.User{Username: fmt.Sprintf("part%04d", len(s.Users)), Password: string(part), SecurePassword: new(false)})
	}
	return s
}

// definitions holds the stored lists by record.ListID.
type definitions map[string]plan.List

// readDefinitions leaves out a damaged definition. Its routes are then closed until the list is written anew.
func readDefinitions(all []haproxycfg.Section) (definitions, error) {
	found := definitions{}
	for _, stored := range all {
		if !IsSupport(stored) || !strings.HasPrefix(stored.Name, definitionPrefix) {
			continue
		}
		list, err := policy.ParseList(joinParts(stored))
		switch {
		case errors.Is(err, policy.ErrUnknown):
			return nil, fmt.Errorf("userlist %s: %w", stored.Name, err)
		case err == nil:
			found[record.ListID(list.Stored())] = list.Stored()
		}
	}
	return found, nil
}

// joinParts returns the definition that a stored userlist holds, or "" if it is not valid base64. It sorts the parts by name,
// since a Data Plane API may write the lines in any order.
func joinParts(stored haproxycfg.Section) string {
	parts := map[string]string{}
	for _, words := range stored.Lines {
		if len(words) == 4 && words[0] == "user" {
			parts[words[1]] = words[3]
		}
	}
	var encoded strings.Builder
	for _, name := range slices.Sorted(maps.Keys(parts)) {
		encoded.WriteString(parts[name])
	}
	definition, err := base64.RawURLEncoding.DecodeString(encoded.String())
	if err != nil {
		return ""
	}
	return string(definition)
}
