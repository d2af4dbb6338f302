package dataplane

import (
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/haproxytech/client-native/v5/models"
)

func (f *fake) serveMaps() {
	f.handle("GET", f.listStoredMaps, "storage/maps")
	f.handle("POST", f.uploadMap, "storage/maps")
	f.handle("GET", func(w http.ResponseWriter, r *http.Request) error {
		http.ServeFile(w, r, f.mapPath(r))
		return nil
	}, "storage/maps/{map}")
	f.handle("PUT", func(_ http.ResponseWriter, r *http.Request) error {
		if parameter(r, "skip_reload") != "true" {
			f.t.Errorf("PUT %s reloads", r.URL)
		}
		text, err := readBody(r, "text/plain")
		return errors.Join(err, os.WriteFile(f.mapPath(r), text, 0o600))
	}, "storage/maps/{map}")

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

func (f *fake) mapPath(r *http.Request) string { return filepath.Join(f.mapsDir, parameter(r, "map")) }

func asNotFound(err error) error {
	if err == nil {
		return nil
	}
	return failure{http.StatusNotFound, err.Error()}
}

func (f *fake) listStoredMaps(w http.ResponseWriter, _ *http.Request) error {
	files, err := filepath.Glob(filepath.Join(f.mapsDir, "*"))
	list := models.Maps{}
	for _, file := range files {
		list = append(list, &models.Map{File: file})
	}
	return errors.Join(err, answer(w, http.StatusOK, list))
}

func (f *fake) uploadMap(w http.ResponseWriter, r *http.Request) error {
	upload, header, err := r.FormFile("file_upload")
	if err != nil {
		return err
	}
	defer upload.Close()
	path := filepath.Join(f.mapsDir, header.Filename)
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return failure{http.StatusConflict, err.Error()}
	}
	_, err = io.Copy(file, upload)
	return errors.Join(err, file.Close(), answer(w, http.StatusCreated, models.Map{File: path}))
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
