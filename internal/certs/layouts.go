package certs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// This file knows where HAProxy and the usual ACME clients keep their certificates.

// fileSet is the paths that together hold one certificate with its key, or the path of Traefik's store.
type fileSet []string

// find lists the certificates of a folder. Those that HAProxy's crt would read come first, in its order.
func find(folder string) (found []fileSet, err error) {
	info, err := os.Stat(folder)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return []fileSet{withKey(folder)}, nil
	}
	if set := acmeShSet(folder); set != nil {
		return []fileSet{set}, nil
	}
	if found, err = findIn(folder); err != nil {
		return nil, err
	}
	for _, lego := range []string{"certificates", ".lego/certificates"} {
		more, err := findIn(filepath.Join(folder, lego))
		found = append(found, append(more, unreadable(filepath.Join(folder, lego), err)...)...)
	}
	found = append(found, findUnder(folder, certbotSet, acmeShSet, caddySet)...)
	found = append(found, findUnder(filepath.Join(folder, "live"), certbotSet)...)
	for _, issuers := range []string{folder, filepath.Join(folder, "certificates")} {
		// An error has been noted above.
		inner, _ := subfolders(issuers)
		for _, issuer := range inner {
			// Caddy has a folder for each CA. It keeps trial certificates too, which no client trusts.
			if name := filepath.Base(issuer); strings.Contains(name, ".") && !strings.Contains(name, "staging") {
				found = append(found, findUnder(issuer, caddySet)...)
			}
		}
	}
	return found, nil
}

func subfolders(parent string) (paths []string, err error) {
	entries, err := os.ReadDir(parent)
	for _, entry := range entries {
		if entry.Name()[0] != '.' && !entry.Type().IsRegular() {
			paths = append(paths, filepath.Join(parent, entry.Name()))
		}
	}
	return paths, err
}

// layout gives the files of a folder that holds one certificate, or nil if the folder is not of its kind.
type layout func(folder string) fileSet

// findUnder looks at each folder in a parent.
func findUnder(parent string, layouts ...layout) []fileSet {
	folders, err := subfolders(parent)
	found := unreadable(parent, err)
	for _, folder := range folders {
		for _, layout := range layouts {
			if set := layout(folder); set != nil {
				found = append(found, set)
				break
			}
		}
	}
	return found
}

// unreadable lists a folder that may not be read as if it were a file, so that reading it reports that.
func unreadable(folder string, err error) []fileSet {
	if errors.Is(err, fs.ErrPermission) {
		return []fileSet{{folder}}
	}
	return nil
}

func ifChainExists(folder, chain, key string) fileSet {
	if !isFileOrDeadLink(filepath.Join(folder, chain)) {
		return nil
	}
	return fileSet{filepath.Join(folder, chain), filepath.Join(folder, key)}
}

func certbotSet(folder string) fileSet { return ifChainExists(folder, "fullchain.pem", "privkey.pem") }

func caddySet(folder string) fileSet {
	host := filepath.Base(folder)
	return ifChainExists(folder, host+".crt", host+".key")
}

// acmeShSet takes fullchain.cer, since HOST.cer lacks the chain. The folder may have been copied under another name than the host's.
func acmeShSet(folder string) fileSet {
	if !isFileOrDeadLink(filepath.Join(folder, "fullchain.cer")) {
		return nil
	}
	// A folder that can't be read has no key.
	entries, _ := os.ReadDir(folder)
	keys := slices.DeleteFunc(entries, func(entry fs.DirEntry) bool { return filepath.Ext(entry.Name()) != ".key" })
	if len(keys) != 1 {
		return nil
	}
	return ifChainExists(folder, "fullchain.cer", keys[0].Name())
}

// findIn lists the certificates that lie in the folder itself.
func findIn(folder string) (found []fileSet, err error) {
	entries, err := os.ReadDir(folder)
	pair := certbotSet(folder)
	hasPair := pair != nil && isFileOrDeadLink(pair[1])
	for _, entry := range entries {
		name, path := entry.Name(), filepath.Join(folder, entry.Name())
		switch {
		case !entry.Type().IsRegular() && !isFileOrDeadLink(path):
		case strings.HasPrefix(name, "acme") && isTraefikStore(path):
			found = append(found, fileSet{path})
		case holdsNoCertificate(name):
		case hasPair && path == pair[0]:
			found = append(found, pair)
		case hasPair && slices.Contains([]string{"privkey.pem", "cert.pem", "chain.pem"}, name):
		default:
			found = append(found, withKey(path))
		}
	}
	return found, err
}

// holdsNoCertificate knows the other files that ACME clients keep. Any further file is taken for a certificate, as HAProxy takes it.
func holdsNoCertificate(name string) bool {
	names := []string{"README", "ssl-dhparams.pem", "acme.sh", "http.header", "instance.uuid"}
	endings := append(companions(), ".key", ".json", ".pfx", ".ini", ".conf", ".env", ".csh", ".log", ".csr")
	return name[0] == '.' || strings.HasSuffix(name, ".issuer.crt") || slices.Contains(names, name) || slices.Contains(endings, filepath.Ext(name))
}

// companions are the endings of the files that HAProxy reads along with a certificate.
func companions() []string { return []string{".ocsp", ".issuer", ".sctl"} }

// withKey adds the key's file, as HAProxy or lego would name it. A key in the first file takes precedence.
func withKey(path string) fileSet {
	for _, key := range []string{path + ".key", strings.TrimSuffix(path, filepath.Ext(path)) + ".key"} {
		if isFile(key) {
			return fileSet{path, key}
		}
	}
	return fileSet{path}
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
