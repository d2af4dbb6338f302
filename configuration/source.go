package configuration

import (
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	openapi "github.com/go-openapi/errors"
	"github.com/go-openapi/strfmt"
	"github.com/google/uuid"
	"go.yaml.in/yaml/v3"

	"github.com/haproxynomad/haproxy-nomad/models"
)

// idSpace is the UUID namespace for generated source ids. It must never change, since stored backends name their source by id.
const idSpace = "6f0d3c1e-5b7a-4c52-9d28-7a41e6b0c9f3"

// setters maps the keys of a block to the functions that store their values.
type setters map[string]func(entry) error

func into[T any](field *T, read func(entry) (T, error)) func(entry) error {
	return func(e entry) (err error) {
		*field, err = read(e)
		return err
	}
}

// fill decodes a block by calling the setter for each key. It returns the block's entries, by the canonical spelling of their
// keys.
func (d *decoder) fill(block entry, set setters) (map[string]entry, error) {
	names := slices.Sorted(maps.Keys(set))
	given := map[string]entry{}
	return given, d.fields(block, func(e entry) error {
		i := slices.IndexFunc(names, e.is)
		if i < 0 {
			return e.unknown(names...)
		}
		given[names[i]] = e
		return set[names[i]](e)
	})
}

func (d *decoder) sourceSetters(n *models.Nomad) setters {
	return setters{
		"id":                            into(&n.ID, lower[string]),
		"name":                          into(&n.Name, entry.text),
		"description":                   into(&n.Description, entry.text),
		"enabled":                       into(&n.Enabled, entry.boolean),
		"address":                       into(&n.Address, entry.text),
		"fallback_addresses":            into(&n.FallbackAddresses, d.texts),
		"port":                          into(&n.Port, entry.number),
		"namespace":                     into(&n.Namespace, entry.text),
		"region":                        into(&n.Region, entry.text),
		"datacenters":                   into(&n.Datacenters, d.texts),
		"secret_id":                     into(&n.SecretID, entry.text),
		"secret_id_file":                into(&n.SecretIDFile, d.path),
		"ca_file":                       into(&n.CAFile, d.path),
		"cert_file":                     into(&n.CertFile, d.path),
		"key_file":                      into(&n.KeyFile, d.path),
		"tls_server_name":               into(&n.TLSServerName, entry.text),
		"consul":                        into(&n.Consul, d.consul),
		"retry_timeout":                 into(&n.RetryTimeout, entry.number),
		"allowlist":                     into(&n.Allowlist, d.texts),
		"denylist":                      into(&n.Denylist, d.texts),
		"server_slots_base":             into(&n.ServerSlotsBase, entry.number),
		"server_slots_growth_type":      into(&n.ServerSlotsGrowthType, lower[models.GrowthType]),
		"server_slots_growth_increment": into(&n.ServerSlotsGrowthIncrement, entry.number),
		"defaults":                      into(&n.Defaults, entry.text),
		"balance":                       into(&n.Balance, lower[string]),
		"allowed_networks":              into(&n.AllowedNetworks, d.texts),
		"prefer_datacenter":             into(&n.PreferDatacenter, entry.text),
		"strict_tags":                   into(&n.StrictTags, entry.flag),
		"traefik_tags":                  into(&n.TraefikTags, entry.flag),
		"tag_prefix":                    into(&n.TagPrefix, entry.text),
		"exposed_by_default":            into(&n.ExposedByDefault, entry.boolean),
	}
}

func (d *decoder) consul(block entry) (*models.Consul, error) {
	var c models.Consul
	_, err := d.fill(block, setters{
		"address": into(&c.Address, entry.text), "token": into(&c.Token, entry.text), "token_file": into(&c.TokenFile, d.path),
		"ca_file": into(&c.CAFile, d.path), "cert_file": into(&c.CertFile, d.path), "key_file": into(&c.KeyFile, d.path),
		"tls_server_name": into(&c.TLSServerName, entry.text), "exposed_by_default": into(&c.ExposedByDefault, entry.boolean),
	})
	return &c, err
}

func (e entry) flag() (bool, error) {
	on, err := e.boolean()
	return on != nil && *on, err
}

func lower[T ~string](e entry) (T, error) {
	text, err := e.text()
	return T(strings.ToLower(text)), err
}

func (d *decoder) path(e entry) (string, error) {
	path, err := e.text()
	if path == "" || filepath.IsAbs(path) {
		return path, err
	}
	return filepath.Join(d.dir, path), nil
}

func (d *decoder) texts(list entry) ([]string, error) {
	if list.value.Kind == yaml.ScalarNode && strings.Contains(list.value.Value, ",") {
		return nil, list.fail(`should be a list, such as ["a", "b"]`)
	}
	var texts []string
	err := d.each(list, func(item entry) error {
		text, err := item.text()
		texts = append(texts, text)
		return err
	})
	return texts, err
}

func (d *decoder) addSource(block entry) error {
	if len(d.file.Sources) == maxSources {
		return block.fail("has more than %d sources", maxSources)
	}
	var n models.Nomad
	given, err := d.fill(block, d.sourceSetters(&n))
	if err != nil {
		return err
	}
	n, err = complete(n)
	if err != nil {
		field, cause := explain(err)
		return locate(field, given, block).fail("%s", cause)
	}
	switch field := clash(n, d.file.Sources); {
	case field == "":
		d.file.Sources = append(d.file.Sources, n)
		return nil
	case given[field].value == nil:
		return block.fail("repeats an earlier source: give each a name")
	default:
		return given[field].fail("is already used by an earlier source")
	}
}

// complete fills in the defaults of a source from the config file or the environment, and validates it. If the source has no
// id, complete derives one that is the same at every start and on every replica.
func complete(n models.Nomad) (models.Nomad, error) {
	if n.Enabled == nil {
		n.Enabled = new(true)
	}
	n = n.WithDefaults()
	if err := n.Validate(strfmt.Default); err != nil {
		return models.Nomad{}, err
	}
	if n.ID != "" {
		return n, nil
	}
	identity := n.Name
	if identity == "" {
		endpoint, err := n.Endpoint()
		if err != nil {
			return models.Nomad{}, err
		}
		identity = strings.Join([]string{endpoint, n.Namespace, n.Region}, " ")
	}
	n.ID = uuid.NewSHA1(uuid.MustParse(idSpace), []byte(identity)).String()
	return n, nil
}

// clash returns "name" or "id" if n has the same name or id as one of others, and "" if it has neither.
func clash(n models.Nomad, others []models.Nomad) string {
	for _, other := range others {
		switch {
		case n.Name != "" && n.Name == other.Name:
			return "name"
		case strings.EqualFold(n.ID, other.ID):
			return "id"
		}
	}
	return ""
}

// explain splits a validation error into the field and the cause. It drops the words "in body", which suit only a REST request.
func explain(err error) (field, cause string) {
	fault, ok := errors.AsType[*openapi.Validation](err)
	if !ok {
		return "source", err.Error()
	}
	return fault.Name, strings.TrimPrefix(err.Error(), fault.Name+" in "+fault.In+" ")
}

// locate returns the entry at which to report an error in "field", "field.index" or "field.key". A field that is absent is
// reported at the start of its block.
func locate(field string, given map[string]entry, block entry) entry {
	name, index, _ := strings.Cut(field, ".")
	e, found := given[name]
	if !found {
		return entry{key: name, line: block.line}
	}
	if i, err := strconv.Atoi(index); err == nil && i < len(e.value.Content) {
		e.line = e.value.Content[i].Line
	} else if err != nil && index != "" {
		e.key = field
	}
	return e
}
