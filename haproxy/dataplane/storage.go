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

const (
	routesFile  = "haproxy-nomad.map"
	storagePath = "storage/maps"
	// missingRoutesMap stands for the path of a routes map that a read-only target
	// does not create. The API tells the path of its storage only for a file in it.
	missingRoutesMap = "MAPS_DIR/" + routesFile
)

type mapFile struct{ File string }

// findRoutesMap gives the path of the routes map if a list of maps has it.
func (t *Target) findRoutesMap(ctx context.Context, list request) (string, error) {
	files, err := fetch[[]mapFile](ctx, t.api, list)
	for _, f := range files {
		if path.Base(f.File) == routesFile {
			return f.File, convention.CheckPath(f.File)
		}
	}
	return "", err
}

// ensureRoutesMap returns the path of the routes map, which it creates if need be.
func (t *Target) ensureRoutesMap(ctx context.Context) (file string, err error) {
	err = retry(ctx, contended, func() error {
		if file, err = t.findRoutesMap(ctx, request{path: storagePath}); file != "" || err != nil {
			return err
		}
		if t.readOnly {
			file = missingRoutesMap
			return nil
		}
		created, err := fetch[mapFile](ctx, t.api, upload(routemap.Text(nil)))
		if err != nil {
			return err
		}
		file = created.File
		return convention.CheckPath(file)
	})
	return file, err
}

func upload(text string) request {
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	// Writes to a buffer cannot fail.
	part, _ := form.CreateFormFile("file_upload", routesFile)
	_, _ = io.WriteString(part, text)
	_ = form.Close()
	return request{method: http.MethodPost, path: storagePath, contentType: form.FormDataContentType(), body: body.Bytes()}
}

func (t *Target) routesText(ctx context.Context) (string, error) {
	if file, err := t.ensureRoutesMap(ctx); err != nil || file == missingRoutesMap {
		return "", err
	}
	text, err := t.api.do(ctx, request{path: join(storagePath, routesFile), long: true})
	return string(text), err
}

func (t *Target) storedRoutes(ctx context.Context) ([]plan.Route, error) {
	text, err := t.routesText(ctx)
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
	if stored, err := t.routesText(ctx); err != nil || stored == text {
		return err
	}
	replace := request{method: http.MethodPut, path: join(storagePath, routesFile), long: true}
	_, err := t.api.do(ctx, replace.with(string(skipReload), "true").withText(text))
	return err
}
