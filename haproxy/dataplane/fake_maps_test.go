package dataplane

import (
	"errors"
	"net/http"
	"path/filepath"
	"strings"

	"github.com/haproxytech/client-native/v5/models"
)

func (f *fake) serveMaps() {
	f.handle("GET", f.listLoadedMaps, "runtime/maps")
	f.handle("GET", f.listEntries, "runtime/maps_entries", "runtime/maps/{map}/entries")
	f.handle("POST", func(_ http.ResponseWriter, r *http.Request) error {
		entry, err := decode[models.MapEntry](r)
		if err == nil {
			_, err = f.command("add map", f.mapPath(r), entry.Key, entry.Value)
		}
		return err
	}, "runtime/maps_entries", "runtime/maps/{map}/entries")
	f.handle("PUT", f.setEntry, "runtime/maps_entries/{id}", "runtime/maps/{map}/entries/{id}")
	f.handle("DELETE", func(_ http.ResponseWriter, r *http.Request) error {
		_, err := f.command("del map", f.mapPath(r), r.PathValue("id"))
		return asNotFound(err)
	}, "runtime/maps_entries/{id}", "runtime/maps/{map}/entries/{id}")
}

func (f *fake) mapPath(r *http.Request) string {
	return filepath.Join(f.storage, "maps", parameter(r, "map"))
}

func asNotFound(err error) error {
	if err == nil {
		return nil
	}
	return failure{http.StatusNotFound, err.Error()}
}

// listLoadedMaps behaves as with a maps_dir that ends in a slash, where every map counts as unmanaged.
func (f *fake) listLoadedMaps(w http.ResponseWriter, r *http.Request) error {
	reply, err := f.command("show map")
	if err != nil {
		return asNotFound(err)
	}
	list := models.Maps{}
	for line := range strings.Lines(reply) {
		if words := strings.Fields(line); len(words) > 1 && words[0] != "#" && parameter(r, "include_unmanaged") == "true" {
			list = append(list, &models.Map{File: strings.Trim(words[1], "()")})
		}
	}
	return answer(w, http.StatusOK, list)
}

func (f *fake) listEntries(w http.ResponseWriter, r *http.Request) error {
	reply, err := f.command("show map", f.mapPath(r))
	if err != nil {
		return asNotFound(err)
	}
	list := models.MapEntries{}
	for line := range strings.Lines(reply) {
		words := strings.Fields(line)
		list = append(list, &models.MapEntry{ID: words[0], Key: words[1], Value: words[2]})
	}
	return answer(w, http.StatusOK, list)
}

func (f *fake) setEntry(_ http.ResponseWriter, r *http.Request) error {
	entry, err := decode[models.MapEntry](r)
	if err != nil {
		return err
	}
	id := r.PathValue("id")
	if _, err = f.command("set map", f.mapPath(r), id, entry.Value); err == nil && strings.HasPrefix(id, "#") {
		err = errors.New("the entry was set, and then looked up by key")
	}
	return asNotFound(err)
}
