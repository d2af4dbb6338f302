package api_test

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/api"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// fileTree returns a directory that holds the files directory and its neighbours.
func fileTree(t *testing.T) string {
	t.Helper()
	root := t.TempDir()
	if err := errors.Join(
		os.MkdirAll(root+"/files/sub", 0o700),
		os.MkdirAll(root+"/files-private/sub", 0o700),
		os.WriteFile(root+"/files/token", nil, 0o600),
		os.WriteFile(root+"/files-private/token", nil, 0o600),
		os.Symlink("token", root+"/files/current"),
		os.Symlink("../files-private/token", root+"/files/escape"),
		os.Symlink("../files-private/sub", root+"/files/door"),
		os.Symlink("../files-private/later", root+"/files/dangling"),
		os.Symlink("files", root+"/alias"),
	); err != nil {
		t.Fatal(err)
	}
	return root
}

func TestFilesInsideTheDirectory(t *testing.T) {
	root := fileTree(t)
	c := serve(t, api.Options{Provider: providerOf(), SkipAuth: true, FilesDir: root + "/alias"})
	for given, stored := range map[string]string{
		"token":                 "/alias/token",
		root + "/files/token":   "/files/token",
		root + "/files/current": "/files/current",
		// The kernel would resolve this to the private token.
		root + "/files/door/../token": "/files/token",
	} {
		source := decode[models.Nomad](t, c.expect(201, "POST", v3Sources, with(fmt.Sprintf(`"secret_id_file":%q`, given))))
		equal(t, given, source.SecretIDFile, root+stored)
	}
}

func TestFilesOutsideTheDirectory(t *testing.T) {
	root := fileTree(t)
	provider := providerOf(shopStatus())
	provider.sources[0].SecretIDFile = root + "/files-private/token"
	c := serve(t, api.Options{Provider: provider, SkipAuth: true, FilesDir: root + "/files"})

	for _, field := range []string{"secret_id_file", "ca_file", "cert_file", "key_file"} {
		for _, path := range []string{
			root + "/files-private/token", root + "/files-private/missing", root + "/files/../files-private/token",
			"../files-private/token", "escape", "dangling", "missing", "sub", ".",
		} {
			body := with(fmt.Sprintf(`"address":"127.0.0.2","cert_file":"token","key_file":"token",%q:%q`, field, path))
			want := failure{422, field + " in body should name an existing file under " + root + "/files"}
			equal(t, path, decode[failure](t, c.expect(422, "POST", v3Sources, body)), want)
			// Also for the path that the source already has.
			equal(t, path, decode[failure](t, c.expect(422, "PUT", v2Sources+"/"+shopID, body)), want)
		}
	}
}

func TestFilesNeedADirectory(t *testing.T) {
	c := serveProvider(t, providerOf())
	contains(t, c.expect(422, "POST", v3Sources, with(`"ca_file":"files_test.go"`)).body, "no files directory")
}
