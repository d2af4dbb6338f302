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

// find lists the certificates in a folder. The files that HAProxy's crt keyword would load come first, in HAProxy's order.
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
		// The error is dropped, since the calls above have already reported a folder that can't be read.
		inner, _ := subfolders(issuers)
		for _, issuer := range inner {
			// Caddy has a folder for each CA. We skip those of staging CAs, whose certificates no client trusts.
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

// layout returns the files of a folder that holds one certificate, or nil if the folder does not have that layout.
type layout func(folder string) fileSet

// findUnder returns the certificates in the subfolders of parent. For each subfolder, the first layout that fits is used.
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

// unreadable returns a folder as if it were a certificate's file, if err says that we may not read it. Reading that "file" then
// fails, which reports the fault. For any other err it returns nil.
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

// acmeShSet is the layout of acme.sh. It takes fullchain.cer, since HOST.cer lacks the chain. It finds the key by its
// extension, since the folder may have been copied under another name than the host's.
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

// holdsNoCertificate reports whether a file is hidden, or is one of the other files that ACME clients keep. We take every
// remaining file for a certificate, as HAProxy does.
func holdsNoCertificate(name string) bool {
	names := []string{"README", "ssl-dhparams.pem", "acme.sh", "http.header", "instance.uuid"}
	endings := append(companions(), ".key", ".json", ".pfx", ".ini", ".conf", ".env", ".csh", ".log", ".csr")
	return name[0] == '.' || strings.HasSuffix(name, ".issuer.crt") || slices.Contains(names, name) || slices.Contains(endings, filepath.Ext(name))
}

// companions are the endings of the files that HAProxy reads along with a certificate.
func companions() []string { return []string{".ocsp", ".issuer", ".sctl"} }

// withKey returns a certificate's path together with its key file, if one exists under the name that HAProxy or lego would use.
// A key in the certificate's own file takes precedence when the files are read.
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

// isFileOrDeadLink reports whether path is a regular file, or a link whose target has gone. A dead link is to be reported as a
// fault, and not taken for the removal of a certificate.
func isFileOrDeadLink(path string) bool {
	_, linkErr := os.Lstat(path)
	info, err := os.Stat(path)
	return linkErr == nil && (err != nil || info.Mode().IsRegular())
}
