// Package crtlist is HAProxy's list of certificates, which says for each name what a handshake gets.
package crtlist

import (
	"context"
	"strconv"
	"strings"
)

// Header starts the file.
const Header = "# Written by haproxy-nomad, in format 1.\n"

// PathOf gives the list that goes with a folder of certificates. It lies beside the folder, so that the folder holds nothing else.
func PathOf(folder string) string { return folder + ".list" }

// Line gives some names one certificate. The first line is also for every name that no line has.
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
		// The route refuses a client that has none. The host may have open routes too.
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
	// Entries gives none if no listener uses the list.
	Entries(ctx context.Context) ([]Entry, error)
	// Fingerprints gives the SHA-1 fingerprints of certificates, by path.
	Fingerprints(ctx context.Context, paths []string) (map[string]string, error)
	// SetCertificate adds or renews one. It and SetCAs fail with convention.ErrNeedsReload for a text that no command can hold.
	SetCertificate(ctx context.Context, path, pem string) error
	SetCAs(ctx context.Context, path, pem string) error
	Add(ctx context.Context, line Line) error
	// Remove also frees the entry's certificate and CAs, if nothing else uses them.
	Remove(ctx context.Context, entry Entry) error
}
