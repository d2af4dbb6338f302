package atomicfile

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func names(t *testing.T) []string {
	t.Helper()
	all, err := filepath.Glob("*")
	must(t, err)
	return all
}

func TestWrite(t *testing.T) {
	tests := map[string]struct {
		files   []string
		links   map[string]string
		written string
		want    []string
	}{
		"new file":            {written: "f", want: []string{"f"}},
		"existing file":       {files: []string{"f"}, written: "f", want: []string{"f"}},
		"leftover of a crash": {files: []string{".f.tmp"}, written: "f", want: []string{"f"}},
		"leftover is a link":  {links: map[string]string{".f.tmp": "other"}, written: "f", want: []string{"f"}},
		"chain of links":      {files: []string{"h"}, links: map[string]string{"f": "g", "g": "h"}, written: "h", want: []string{"f", "g", "h"}},
		"dangling link":       {links: map[string]string{"f": "g"}, written: "g", want: []string{"f", "g"}},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			for _, file := range tc.files {
				must(t, os.WriteFile(file, []byte("old and longer"), 0o600))
			}
			for link, target := range tc.links {
				must(t, os.Symlink(target, link))
			}
			must(t, Write("f", []byte("new"), 0o666))
			data, err := os.ReadFile(tc.written)
			must(t, err)
			info, err := os.Lstat(tc.written)
			must(t, err)
			if string(data) != "new" || info.Mode() != 0o666 || !slices.Equal(names(t), tc.want) {
				t.Errorf("got %q, mode %v, files %q", data, info.Mode(), names(t))
			}
		})
	}
}

func TestRelativeLinkStartsAtItsOwnFolder(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, os.MkdirAll("a/b", 0o700))
	must(t, os.Symlink("a/b", "short"))
	must(t, os.Symlink("../real", "a/b/f"))
	must(t, Write("short/f", nil, 0o600))
	_, err := os.Stat("a/real")
	must(t, err)
}

func TestOpenReaderKeepsTheOldContent(t *testing.T) {
	path := filepath.Join(t.TempDir(), "f")
	must(t, Write(path, []byte("old"), 0o600))
	reader, err := os.Open(path)
	must(t, err)
	defer reader.Close()
	must(t, Write(path, []byte("new"), 0o600))
	if data, err := io.ReadAll(reader); string(data) != "old" {
		t.Errorf("read %q, %v", data, err)
	}
}

func TestRefusalLeavesNothingBehind(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, os.Mkdir("folder", 0o700))
	must(t, os.Symlink("loop", "loop"))
	must(t, syscall.Mkfifo("pipe", 0o600))
	before := names(t)
	for _, path := range []string{"folder", "loop", "pipe", "missing/f"} {
		if err := Write(path, nil, 0o600); err == nil || !strings.Contains(err.Error(), path) {
			t.Errorf("%s: got %v", path, err)
		}
	}
	if !slices.Equal(names(t), before) {
		t.Errorf("files are %q", names(t))
	}
}

func TestFailedWriteKeepsTheOldFile(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, Write("f", []byte("old"), 0o600))
	// The limit holds for the whole process, so it stays above the size of the test log.
	const limit = 1 << 20
	var usual syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
	must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: limit, Max: usual.Max}))
	failure := Write("f", make([]byte, 2*limit), 0o600)
	must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual))
	data, err := os.ReadFile("f")
	must(t, err)
	if failure == nil || string(data) != "old" || len(names(t)) != 1 {
		t.Errorf("got %v, %d bytes, files %q", failure, len(data), names(t))
	}
}
