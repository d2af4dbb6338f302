// Package configuration reads sources from the config file or the environment,
// and stores the sources made over REST. No error it returns holds a token.
package configuration

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/models"
)

const (
	maxFileSize = 4 << 20
	maxDepth    = 32
	maxSources  = 100
	// maxValues bounds the work that YAML aliases can ask for.
	maxValues = 1_000_000
)

// File is a config file. Its lists keep the file's order.
type File struct {
	Path string
	// Sources are valid, and have their ids and defaults.
	Sources []models.Nomad
	Options []Option
	TCP     []TCPPort
	Domains []Domain
	// Edge holds the entrypoints, policies and services as they are written, with the content of the files that they name. The
	// provider validates it as a whole.
	Edge models.Edge
}

// Load reads a config file in YAML, JSON or HCL; the content decides which. A
// fault in the file is reported as "file:line: key: cause".
func Load(path string) (*File, error) {
	data, err := readAtMost(path, maxFileSize)
	if err != nil {
		return nil, err
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	d := decoder{dir: dir, file: File{Path: path}}
	if err := d.decode(bytes.TrimPrefix(data, []byte("\uFEFF"))); err != nil {
		return nil, fmt.Errorf("%s:%w", path, err)
	}
	return &d.file, nil
}

func readAtMost(path string, limit int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
	if err != nil {
		return nil, err
	}
	if len(data) > limit {
		return nil, fmt.Errorf("%s: the file is larger than %d MiB", path, limit>>20)
	}
	return data, nil
}

// decoder turns the tree of any of the formats into a File.
type decoder struct {
	dir    string
	file   File
	values int
}

func (d *decoder) decode(data []byte) error {
	parse := parseYAML
	if isHCLOrJSON(data) {
		parse = parseHCL
	}
	root, err := parse(data)
	if err != nil {
		return err
	}
	if root == nil {
		return errors.New("1: the file is empty")
	}
	top, err := d.entries(entry{key: "file", line: root.Line, value: root}, fold)
	if err != nil {
		return err
	}
	isOurs := func(e entry) bool { return e.is("service_discovery") || e.is("haproxy_nomad") }
	if at := slices.IndexFunc(top, func(e entry) bool { return e.is("job") || e.is("task_groups") }); at >= 0 && !slices.ContainsFunc(top, isOurs) {
		return top[at].fail("belongs to a Nomad job, and this should be the daemon's config: to test a job, run `haproxy-nomad lint FILE`")
	}
	seen := keySet{}
	for _, e := range top {
		switch {
		case e.is("service_discovery"):
			err = cmp.Or(seen.add(e), d.fields(e, d.discovery))
		case e.is("haproxy_nomad"):
			err = cmp.Or(seen.add(e), d.fields(e, d.setting))
		default:
			err = checkForeign(e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkForeign checks a top-level key that is not ours. Other programs' blocks are allowed. A key of ours that is misspelt or
// misplaced is an error, since the daemon would otherwise silently run without its sources or settings.
func checkForeign(e entry) error {
	if e.is("nomads") && e.value.Anchor == "" {
		return e.fail("belongs inside service_discovery")
	}
	if (e.is("entrypoints") || e.is("policies") || e.is("namespace_policies")) && e.value.Anchor == "" {
		return e.fail("belongs inside haproxy_nomad")
	}
	if name, edits := nearest(e.key, "service_discovery", "haproxy_nomad"); edits <= 2 {
		return e.unknown(name)
	}
	return nil
}

func (d *decoder) discovery(e entry) error {
	switch {
	case e.is("nomads"):
		return d.each(e, d.addSource)
	case e.is("consuls"), e.is("aws_regions"):
		return nil
	}
	return e.unknown("nomads", "consuls", "aws_regions")
}
