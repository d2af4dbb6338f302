package certs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const maxFileSize = 1 << 20

// find lists the certificates of a folder, each as its files. Those that HAProxy's crt would read come first, in its order.
func find(folder string) (found [][]string, err error) {
	info, err := os.Stat(folder)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return [][]string{withKey(folder)}, nil
	}
	if found, err = findIn(folder); err != nil {
		return nil, err
	}
	// Of the folders inside, only those of lego and certbot count.
	for _, lego := range []string{"certificates", ".lego/certificates"} {
		more, err := findIn(filepath.Join(folder, lego))
		found = append(found, append(more, unreadable(filepath.Join(folder, lego), err)...)...)
	}
	for _, live := range []string{folder, filepath.Join(folder, "live")} {
		entries, err := os.ReadDir(live)
		found = append(found, unreadable(live, err)...)
		for _, entry := range entries {
			if pair := certbotPair(filepath.Join(live, entry.Name())); entry.Name()[0] != '.' && !entry.Type().IsRegular() && isFileOrDeadLink(pair[0]) {
				found = append(found, pair)
			}
		}
	}
	return found, nil
}

// unreadable lists a folder that may not be read as if it were a file, so that reading it reports that.
func unreadable(folder string, err error) [][]string {
	if errors.Is(err, fs.ErrPermission) {
		return [][]string{{folder}}
	}
	return nil
}

func certbotPair(folder string) []string {
	return []string{filepath.Join(folder, "fullchain.pem"), filepath.Join(folder, "privkey.pem")}
}

func findIn(folder string) (found [][]string, err error) {
	entries, err := os.ReadDir(folder)
	pair := certbotPair(folder)
	hasPair := isFileOrDeadLink(pair[0]) && isFileOrDeadLink(pair[1])
	for _, entry := range entries {
		name, path := entry.Name(), filepath.Join(folder, entry.Name())
		switch {
		case name[0] == '.' || name == "README" || name == "ssl-dhparams.pem" || strings.HasSuffix(name, ".issuer.crt") || !entry.Type().IsRegular() && !isFileOrDeadLink(path):
		case slices.Contains(companions(), filepath.Ext(name)) || slices.Contains([]string{".key", ".json", ".pfx", ".ini", ".conf"}, filepath.Ext(name)):
		case hasPair && path == pair[0]:
			found = append(found, pair)
		case hasPair && slices.Contains([]string{"privkey.pem", "cert.pem", "chain.pem"}, name):
		default:
			found = append(found, withKey(path))
		}
	}
	return found, err
}

// companions are the endings of the files that HAProxy reads along with a certificate.
func companions() []string { return []string{".ocsp", ".issuer", ".sctl"} }

// withKey adds the key's file, as HAProxy or lego would name it. A key in the first file takes precedence.
func withKey(path string) []string {
	for _, key := range []string{path + ".key", strings.TrimSuffix(path, filepath.Ext(path)) + ".key"} {
		if isFile(key) {
			return []string{path, key}
		}
	}
	return []string{path}
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// isFileOrDeadLink counts a link whose file has gone, which is a fault and no removal.
func isFileOrDeadLink(path string) bool {
	_, linkErr := os.Lstat(path)
	info, err := os.Stat(path)
	return linkErr == nil && (err != nil || info.Mode().IsRegular())
}

// watched is one of the operator's certificates.
type watched struct {
	path, stamp string
	// good is the last content that could be served, and fault what is wrong with the files now.
	good  *certificate
	fault error
}

// refresh reads the files if they have changed.
func (w *watched) refresh(paths []string, now time.Time) {
	var stamp string
	var fault error
	for _, path := range paths {
		info, err := os.Stat(path)
		if err == nil && info.Size() > maxFileSize {
			err = errors.New("it is larger than 1 MiB")
		}
		if err != nil {
			stamp, fault = stamp+err.Error(), err
			continue
		}
		stamp += fmt.Sprint(info.ModTime().UnixNano(), info.Size(), info.Mode())
	}
	if stamp == w.stamp {
		return
	}
	if w.stamp, w.fault = stamp, fault; fault != nil {
		return
	}
	next, err := read(paths...)
	switch w.fault = err; {
	case err != nil:
	case next.invalidity(now) != "" && w.good != nil && w.good.invalidity(now) == "":
		if w.fault = errors.New("it " + next.invalidity(now)); !next.expired(now) {
			// It is read again until its time has come.
			w.stamp = ""
		}
	default:
		w.good, next.origin = next, paths[0]
	}
}

func read(paths ...string) (*certificate, error) {
	var data []byte
	for _, path := range paths {
		if strings.Contains(string(data), "PRIVATE KEY-----") {
			break
		}
		more, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		data = slices.Concat(data, more, []byte("\n"))
	}
	return parse(data)
}
