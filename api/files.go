package api

import (
	"net/http"
	"os"
	"path/filepath"

	"github.com/haproxynomad/haproxy-nomad/models"
)

// confineFiles refuses a source that names a file outside dir. The provider sends the content of secret_id_file to an address
// that the REST client chooses, so any file could otherwise be read. A PUT can change that address, so paths that it leaves
// unchanged are checked too.
//
// In the source that it returns, the paths are absolute. Symbolic links are not resolved, so that a file can be rotated by
// changing a link.
func confineFiles(source models.Nomad, dir string) (models.Nomad, error) {
	type file struct {
		name string
		path *string
	}
	files := []file{
		{"secret_id_file", &source.SecretIDFile},
		{"ca_file", &source.CAFile},
		{"cert_file", &source.CertFile},
		{"key_file", &source.KeyFile},
	}
	if c := source.Consul; c != nil {
		files = append(files, file{"consul.token_file", &c.TokenFile}, file{"consul.ca_file", &c.CAFile}, file{"consul.cert_file", &c.CertFile}, file{"consul.key_file", &c.KeyFile})
	}
	for _, field := range files {
		if *field.path == "" {
			continue
		}
		if dir == "" {
			return models.Nomad{}, refuse(http.StatusUnprocessableEntity,
				"%s in body cannot be set over REST, because the server has no files directory", field.name)
		}
		root, err := filepath.Abs(dir)
		if err != nil {
			return models.Nomad{}, err
		}
		path := filepath.Clean(*field.path)
		if !filepath.IsAbs(path) {
			path = filepath.Join(root, path)
		}
		// The message is the same for every cause, so that it does not reveal which files exist.
		if !isFileUnder(path, root) {
			return models.Nomad{}, refuse(http.StatusUnprocessableEntity,
				"%s in body should name an existing file under %s", field.name, root)
		}
		*field.path = path
	}
	return source, nil
}

func isFileUnder(path, root string) bool {
	root, err := filepath.EvalSymlinks(root)
	if err != nil {
		return false
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return false
	}
	if relative, err := filepath.Rel(root, path); err != nil || !filepath.IsLocal(relative) {
		return false
	}
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}
