// Package crtlist models HAProxy's crt-list, which says for each name which certificate it gets, and which client CAs apply.
package crtlist

import (
	"context"
	"strconv"
	"strings"
)

// Header starts the file.
const Header = "# Written by haproxy-nomad, in format 1.\n"

// PathOf returns the path of the crt-list for a folder of certificates. The list lies beside the folder, so that the folder
// holds only certificates.
func PathOf(folder string) string { return folder + ".list" }

// Line assigns one certificate to some names. The first line's certificate is also the default, for names that no line matches.
type Line struct {
	Certificate string
	// ClientCAs, if set, is the file of the CAs whose client certificates the handshake asks for.
	ClientCAs string
	// Names are hosts or wildcards. Except holds hosts that a wildcard is not to match.
	Names, Except []string
}

func (l Line) String() string {
	words := []string{l.Certificate}
	if l.ClientCAs != "" {
		// The client certificate is optional in the handshake, since the host may have open routes too. A route that needs one
		// refuses a client without it.
		words = append(words, "[verify optional ca-file "+l.ClientCAs+"]")
	}
	words = append(words, l.Names...)
	for _, host := range l.Except {
		words = append(words, "!"+host)
	}
	return strings.Join(words, " ")
}

// Entry is a line of a file, or of a worker's list.
type Entry struct {
	Line
	// Number identifies it in a worker.
	Number int
}

// Parse reads a file that we have written, or the reply to "show ssl crt-list -n".
func Parse(text string) (entries []Entry) {
	for line := range strings.Lines(text) {
		words := strings.Fields(line)
		if len(words) == 0 || !strings.HasPrefix(line, "/") {
			continue
		}
		path, number, _ := strings.Cut(words[0], ":")
		e := Entry{Line: Line{Certificate: path}}
		// A file's lines have no number.
		e.Number, _ = strconv.Atoi(number)
		words = words[1:]
		if len(words) >= 4 && words[0] == "[verify" {
			e.ClientCAs, words = strings.TrimSuffix(words[3], "]"), words[4:]
		}
		for _, name := range words {
			if host, isExcepted := strings.CutPrefix(name, "!"); isExcepted {
				e.Except = append(e.Except, host)
			} else {
				e.Names = append(e.Names, name)
			}
		}
		entries = append(entries, e)
	}
	return entries
}

// Running is a list in the memory of one worker. No method writes a file.
type Running interface {
	// Entries returns the list's lines, or none if no listener uses the list.
	Entries(ctx context.Context) ([]Entry, error)
	// Fingerprints gives the SHA-1 fingerprints of certificates, by path.
	Fingerprints(ctx context.Context, paths []string) (map[string]string, error)
	// SetCertificate adds or replaces a certificate. It and SetCAs fail with convention.ErrNeedsReload if the PEM is too large
	// for a runtime command.
	SetCertificate(ctx context.Context, path, pem string) error
	SetCAs(ctx context.Context, path, pem string) error
	Add(ctx context.Context, line Line) error
	// Remove also frees the entry's certificate and CAs, if nothing else uses them.
	Remove(ctx context.Context, entry Entry) error
}
