package configuration

import (
	"cmp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Option is one of the daemon's flags, as set in the haproxy_nomad block. The
// caller decides whether there is such a flag.
type Option struct {
	// Key is spelt as in the file.
	Key   string
	Value string
	Line  int
}

// Is reports whether the option sets flag, whatever the case, underscores or hyphens.
func (o Option) Is(flag string) bool { return fold(o.Key) == fold(flag) }

// setting decodes one entry of the haproxy_nomad block.
func (d *decoder) setting(e entry) error {
	switch {
	case e.is("tcp"):
		return d.each(e, d.addTCPPort)
	case e.is("domains"):
		return d.domains(e)
	case e.is("entrypoints"):
		return d.named(e, d.addEntrypoint)
	case e.is("policies"):
		return d.named(e, d.addPolicy)
	case e.is("namespace_policies"):
		return d.namespacePolicies(e)
	case e.is("services"):
		return d.named(e, d.addStaticService)
	case e.is("traefik_middlewares"):
		return into(&d.file.Edge.TraefikMiddlewares, d.names)(e)
	case (e.is("trusted_proxies") || e.is("unverified_transports")) && e.value.Kind == yaml.SequenceNode:
		words, err := d.texts(e)
		d.file.Options = append(d.file.Options, Option{Key: e.key, Value: cmp.Or(strings.Join(words, ","), "none"), Line: e.line})
		return err
	case e.is("acme_resolvers") && e.value.Kind == yaml.SequenceNode:
		addresses, err := d.texts(e)
		d.file.Options = append(d.file.Options, Option{Key: e.key, Value: strings.Join(addresses, ","), Line: e.line})
		return err
	case shown(e.key) != e.key:
		// The caller prints unknown keys, and this one is not safe to print.
		return e.fail("is not the name of a flag")
	case e.isNull():
		return nil
	}
	value, err := e.text()
	if err != nil {
		if name, edits := nearest(e.key, "tcp", "domains", "entrypoints", "policies", "namespace_policies", "traefik_middlewares", "services"); edits <= 2 {
			return e.unknown(name)
		}
		return err
	}
	d.file.Options = append(d.file.Options, Option{Key: e.key, Value: value, Line: e.line})
	return nil
}
