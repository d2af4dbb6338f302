// Package atomicfile replaces files so that a reader, a crash or a power cut
// sees either the old content or the new.
package atomicfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// maxLinks is the kernel's own limit on a chain of symbolic links.
const maxLinks = 40

// Write replaces the file at path with data, and returns once the data and the folder's entry are on disk. The file gets
// exactly perm, whatever the umask. A symbolic link is followed.
//
// The data passes through ".<base>.tmp" beside the file. That name is fixed, so that crashes leave at most one such file
// behind. Writes to one path must therefore not overlap.
func Write(path string, data []byte, perm fs.FileMode) error {
	if err := replace(path, data, perm); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}

func replace(path string, data []byte, perm fs.FileMode) error {
	path, err := resolve(path)
	if err != nil {
		return err
	}
	dir, base := filepath.Split(path)
	temp := dir + "." + base + ".tmp"
	if err = create(temp, data, perm); err == nil {
		err = os.Rename(temp, path)
	}
	if err != nil {
		_ = os.Remove(temp)
		return err
	}
	folder, err := os.Open(dir + ".")
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// resolve follows links to a file that may not exist yet, which
// filepath.EvalSymlinks cannot do. It never cleans a path: ".." after a linked
// folder is for the kernel to interpret.
func resolve(path string) (string, error) {
	for range maxLinks {
		info, err := os.Lstat(path)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return path, nil
		case err != nil:
			return "", err
		case info.Mode().IsRegular():
			return path, nil
		case info.Mode()&fs.ModeSymlink == 0:
			return "", errors.New("not a regular file")
		}
		target, err := os.Readlink(path)
		if err != nil {
			return "", err
		}
		if !filepath.IsAbs(target) {
			dir, _ := filepath.Split(path)
			target = dir + target
		}
		path = target
	}
	return "", syscall.ELOOP
}

func create(path string, data []byte, perm fs.FileMode) error {
	// A leftover is not reused: it may be a link, or open in another process.
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, perm)
	if err != nil {
		return err
	}
	if _, err := file.Write(data); err != nil {
		_ = file.Close()
		return err
	}
	return errors.Join(file.Chmod(perm), file.Sync(), file.Close())
}
