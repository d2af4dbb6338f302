package dataplane

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"path"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/routemap"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

// storedFile is one of our files in the API's storage.
type storedFile struct {
	// storage is the API's path for this kind of file, such as "storage/maps".
	storage, name string
	// placeholder stands in for the file's path if a read-only target has not created the file. The API reveals a storage's
	// folder only in the paths of its files.
	placeholder string
}

const (
	routesFile  = "haproxy-nomad.map"
	mapsStorage = "storage/maps"
)

func routesMap() storedFile { return storedFile{mapsStorage, routesFile, "MAPS_DIR/" + routesFile} }

func relayKey() storedFile {
	const name = "haproxy-nomad-relay.map"
	return storedFile{mapsStorage, name, "MAPS_DIR/" + name}
}

func authScript() storedFile {
	const name = "haproxy-nomad.lua"
	return storedFile{"storage/general", name, "GENERAL_STORAGE_DIR/" + name}
}

// listedFile is an item in a list of the API's.
type listedFile struct{ File string }

// find sends a request that lists files, and returns the path of the file with this name, or "" if there is none.
func (t *Target) find(ctx context.Context, list request, name string) (string, error) {
	files, err := fetch[[]listedFile](ctx, t.api, list)
	for _, f := range files {
		if path.Base(f.File) == name {
			return f.File, convention.CheckPath(f.File)
		}
	}
	return "", err
}

// ensure returns the path of a stored file. If the file is missing, it is created with the result of text. A read-only target
// returns the placeholder instead.
func (t *Target) ensure(ctx context.Context, f storedFile, text func() string) (file string, err error) {
	err = retry(ctx, contended, func() error {
		if file, err = t.find(ctx, request{path: f.storage, long: true}, f.name); file != "" || err != nil {
			return err
		}
		if t.readOnly {
			file = f.placeholder
			return nil
		}
		created, err := fetch[listedFile](ctx, t.api, upload(http.MethodPost, f.storage, f.name, text()))
		if err != nil {
			return err
		}
		file = created.File
		return convention.CheckPath(file)
	})
	return file, err
}

func upload(method, route, name, text string) request {
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	// Writes to a buffer cannot fail.
	part, _ := form.CreateFormFile("file_upload", name)
	_, _ = io.WriteString(part, text)
	_ = form.Close()
	return request{method: method, path: route, contentType: form.FormDataContentType(), body: body.Bytes(), long: true}
}

// open ensures a file and reads it. The text is empty if a read-only target has not found it.
func (t *Target) open(ctx context.Context, f storedFile, initial func() string) (file, text string, err error) {
	if file, err = t.ensure(ctx, f, initial); err != nil || file == f.placeholder {
		return file, "", err
	}
	body, err := t.api.do(ctx, request{path: join(f.storage, f.name), long: true})
	return file, string(body), err
}

func noRoutes() string { return routemap.Text(nil) }

func (t *Target) ensureRoutesMap(ctx context.Context) (string, error) {
	return t.ensure(ctx, routesMap(), noRoutes)
}

func (t *Target) storedRoutes(ctx context.Context) ([]plan.Route, error) {
	_, text, err := t.open(ctx, routesMap(), noRoutes)
	if err != nil {
		return nil, err
	}
	routes, err := routemap.Read(text)
	if err != nil {
		return nil, fmt.Errorf("%s in the Data Plane API's storage: %w", routesFile, err)
	}
	return routes, nil
}

func (t *Target) storeRoutes(ctx context.Context, routes []plan.Route) error {
	text := routemap.Text(routes)
	if _, stored, err := t.open(ctx, routesMap(), noRoutes); err != nil || stored == text {
		return err
	}
	replace := request{method: http.MethodPut, path: join(mapsStorage, routesFile), long: true}
	_, err := t.api.do(ctx, replace.with(string(skipReload), "true").withText(text))
	return err
}
