package dataplane

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
)

// dialect is a major version of the API.
type dialect int32

const (
	v2 dialect = 2
	v3 dialect = 3
)

const (
	versionPath = "configuration/version"
	rawPath     = "configuration/raw"
	infoPath    = "runtime/info"
)

func cutDialect(address string) (string, dialect) {
	for _, d := range []dialect{v2, v3} {
		if base, found := strings.CutSuffix(address, fmt.Sprintf("/v%d", d)); found && !strings.HasSuffix(base, ":/") {
			return base, d
		}
	}
	return address, 0
}

func (c *client) dialect(ctx context.Context) (dialect, error) {
	if c.fixed != 0 {
		return c.fixed, nil
	}
	if d := c.detected.Load(); d != 0 {
		return dialect(d), nil
	}
	for _, d := range []dialect{v3, v2} {
		_, err := c.send(ctx, d, request{path: versionPath})
		if err == nil {
			c.detected.Store(int32(d))
		}
		if !hasStatus(err, http.StatusNotFound) {
			return d, err
		}
	}
	return 0, fmt.Errorf("%s serves neither v2 nor v3 of the Data Plane API", c.base)
}

// servers returns the request for a backend's servers in the worker, or for a single server if name is set.
func (d dialect) servers(backend, name string) request {
	if d == v2 {
		return request{path: join("runtime/servers", name), long: true}.with("backend", backend)
	}
	return request{path: join(join("runtime/backends", backend)+"/servers", name), long: true}
}

// entries returns the request for the entries of the worker's routes map, or for a single entry if id is set.
func (d dialect) entries(method, id string) request {
	if d == v2 {
		return request{method: method, path: join("runtime/maps_entries", id), long: true}.with("map", routesFile)
	}
	return request{method: method, path: join("runtime/maps/"+routesFile+"/entries", id), long: true}
}

func join(path, name string) string {
	if name == "" {
		return path
	}
	return path + "/" + url.PathEscape(name)
}

// perProcess is a reply about the worker: v2 wraps it in a list of processes, and v3 does not.
type perProcess[Reply any] struct{ reply Reply }

func (p *perProcess[Reply]) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		return json.Unmarshal(data, &p.reply)
	}
	var first [1]Reply
	err := json.Unmarshal(data, &first)
	p.reply = first[0]
	return err
}
