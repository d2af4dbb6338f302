package configuration

import (
	"bytes"
	"strconv"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/models"
)

// addStaticService decodes one entry of services.
func (d *decoder) addStaticService(_ string, block entry) error {
	var s models.StaticService
	s.Namespace, s.Name, _ = strings.Cut(block.key, "/")
	if _, err := d.fill(block, setters{"servers": into(&s.Servers, d.texts), "tags": into(&s.Tags, d.tags)}); err != nil {
		return err
	}
	if err := s.Validate(); err != nil {
		return block.fail("%v", err)
	}
	d.file.Edge.Services = append(d.file.Edge.Services, s)
	return nil
}

// tags decodes a list of tags. Unlike texts, it accepts a single value that holds commas.
func (d *decoder) tags(list entry) (tags []string, err error) {
	err = d.each(list, func(item entry) error {
		tag, err := item.text()
		tags = append(tags, tag)
		return err
	})
	return tags, err
}

// errorPages decodes a block that maps HTTP statuses to files, and returns the content of each file by status.
func (d *decoder) errorPages(block entry) (pages map[int][]byte, err error) {
	err = d.named(block, func(name string, e entry) error {
		status, err := strconv.Atoi(name)
		if err != nil {
			return block.fail("should have statuses such as 404 as keys")
		}
		path, err := d.path(e)
		if err != nil {
			return err
		}
		page, err := readAtMost(path, maxFileSize)
		if err != nil {
			return block.fail("%v", err)
		}
		if pages == nil {
			pages = map[int][]byte{}
		}
		pages[status] = bytes.TrimPrefix(page, []byte("\ufeff"))
		return nil
	})
	return pages, err
}
