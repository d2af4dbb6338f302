package native

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/haproxynomad/haproxy-nomad/internal/atomicfile"
)

// A restriction that is in the worker's memory but not in the map's file is lost at the next reload,
// and other programs can start a reload. So the routes map must be writable even on a full disk.
// Two reserve files beside the map hold disk space for that.
//
// When a normal write finds no space:
//  1. The new map is written over a reserve, padded with empty lines so that the file keeps its blocks.
//  2. The reserve and the map exchange names atomically.
//
// That reserve is now the old map's file, which may be too small for the next write. Hence the second reserve.

// reserveMargin is what a reserve holds beyond twice the map's size.
const reserveMargin = 256 << 10

func reservesOf(routesMap string) []string {
	dir, name := filepath.Split(routesMap)
	return []string{dir + "." + name + ".reserve1", dir + "." + name + ".reserve2"}
}

// storeRoutes writes the routes map.
func storeRoutes(path, text string) error {
	err := writeIfDifferent(path, text)
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		if slices.ContainsFunc(reservesOf(path), func(reserve string) bool { return writeThroughReserve(path, reserve, text) == nil }) {
			return nil
		}
	}
	if err == nil {
		keepReserves(path, len(text))
	}
	return err
}

// keepReserves creates the reserves, and enlarges them as the map grows. If the disk has no room for
// that, they stay as they are.
func keepReserves(path string, mapSize int) {
	for _, reserve := range reservesOf(path) {
		if info, err := os.Stat(reserve); err == nil && info.Size() >= int64(mapSize+reserveMargin/2) {
			continue
		}
		_ = atomicfile.Write(reserve, bytes.Repeat([]byte("\n"), 2*mapSize+reserveMargin), 0o600)
	}
}

func writeThroughReserve(path, reserve, text string) error {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	stored, storedErr := os.Stat(path)
	room, roomErr := os.Stat(reserve)
	if err := errors.Join(storedErr, roomErr); err != nil {
		return err
	}
	if room.Size() < int64(len(text)) {
		return unix.ENOSPC
	}
	file, err := os.OpenFile(reserve, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text + strings.Repeat("\n", int(room.Size())-len(text)))
	if err = errors.Join(err, file.Chmod(stored.Mode().Perm()), file.Sync(), file.Close()); err != nil {
		return err
	}
	return unix.Renameat2(unix.AT_FDCWD, reserve, unix.AT_FDCWD, path, unix.RENAME_EXCHANGE)
}
