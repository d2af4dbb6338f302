// Package compat holds the Go API of each release against the present one.
//
// To record a release, check it out in a folder of its own and run
//
//	go test ./test/compat -run TestTheReleasedAPI -record COMMIT -checkout FOLDER
package compat

import (
	"flag"
	"go/importer"
	"go/token"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

const module = "github.com/haproxynomad/haproxy-nomad"

func TestMain(m *testing.M) {
	flag.String("record", "", "write the API of -checkout to testdata, under this release's name")
	flag.String("checkout", ".", "the folder that holds the release to record")
	m.Run()
}

// Each file in testdata is the whole API of one release, with a promise on each line.
func TestTheReleasedAPIIsStillThere(t *testing.T) {
	if name := flag.Lookup("record").Value.String(); name != "" {
		api := apiOf(t, flag.Lookup("checkout").Value.String())
		testbed.Must(t, os.WriteFile(filepath.Join("testdata", name+".txt"), []byte(strings.Join(api, "\n")+"\n"), 0o644))
	}
	releases, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(releases) == 0 {
		t.Fatalf("no release is recorded (%v)", err)
	}
	present := apiOf(t, ".")
	for _, release := range releases {
		released := strings.Split(strings.TrimSpace(testbed.ReadFile(t, release)), "\n")
		for _, promise := range broken(released, present) {
			t.Errorf("%s: no longer holds: %s", release, promise)
		}
	}
}

// broken returns the released promises that the present API does not make.
func broken(released, present []string) []string {
	return slices.DeleteFunc(slices.Clone(released), func(promise string) bool { return slices.Contains(present, promise) })
}

// apiOf returns the promises of all public packages of the module in a folder.
func apiOf(t *testing.T, folder string) (lines []string) {
	list := exec.Command("go", "list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Name}} {{.Export}}", module+"/...")
	list.Dir, list.Stderr = folder, os.Stderr
	output, err := list.Output()
	testbed.Must(t, err)
	exports := map[string]string{}
	var public []string
	for line := range strings.Lines(string(output)) {
		words := append(strings.Fields(line), "")
		exports[words[0]] = words[2]
		path, ours := strings.CutPrefix(words[0], module+"/")
		folders := strings.Split(path, "/")
		if ours && words[1] != "main" && !slices.Contains(folders, "internal") && folders[0] != "test" {
			public = append(public, words[0])
		}
	}
	packages := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	for _, path := range public {
		imported, err := packages.Import(path)
		testbed.Must(t, err)
		lines = append(lines, promisesOf(imported)...)
	}
	slices.Sort(lines)
	return lines
}
