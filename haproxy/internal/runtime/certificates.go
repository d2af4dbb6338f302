package runtime

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

// Certificates gives the fingerprint of each certificate that a worker has from a folder, by file name.
func (s *Socket) Certificates(ctx context.Context, worker plan.Worker, folder string) (map[string]string, error) {
	reply, err := s.RunOne(ctx, worker, "show ssl crt-list "+folder)
	if err != nil {
		return nil, err
	}
	var names []string
	var commands [][]string
	for line := range strings.Lines(reply) {
		if path := strings.TrimSpace(line); filepath.Dir(path) == folder {
			names, commands = append(names, filepath.Base(path)), append(commands, []string{"show ssl cert " + path})
		}
	}
	replies, err := s.runGroups(ctx, worker, commands)
	fingerprints := map[string]string{}
	for i, reply := range replies {
		_, rest, _ := strings.Cut(reply, "SHA1 FingerPrint: ")
		fingerprints[names[i]], _, _ = strings.Cut(rest, "\n")
	}
	return fingerprints, err
}

// SetCertificate adds, renews or, with an empty pem, removes a certificate of a folder that the worker has loaded.
func (s *Socket) SetCertificate(ctx context.Context, worker plan.Worker, path, pem string, isNew bool) error {
	do := func(command, success string) error {
		reply, err := s.RunOne(ctx, worker, command)
		if err == nil && !strings.Contains(reply, success) {
			return fmt.Errorf("HAProxy refuses it: %.200s", oneLine(reply))
		}
		return err
	}
	inList := filepath.Dir(path) + " " + path
	if pem == "" {
		if err := do("del ssl crt-list "+inList, "deleted"); err != nil {
			return err
		}
		return do("del ssl cert "+path, "deleted")
	}
	// The buffer holds the command too, and keeps a reserve.
	const defaultBufferSize, reserve = 16384, 1100
	if len(pem)+len(path)+reserve > int(cmp.Or(s.bufferSize.Load(), defaultBufferSize)) {
		return convention.ErrNeedsReload
	}
	// HAProxy has one transaction at a time, and an earlier attempt may have left it open. These two may fail.
	err := do("abort ssl cert "+path, "")
	if err == nil && isNew {
		err = do("new ssl cert "+path, "")
	}
	if err == nil {
		err = do("set ssl cert "+path+" <<\n"+pem, "Transaction")
	}
	if err == nil {
		err = do("commit ssl cert "+path, "Success")
	}
	if err == nil && isNew {
		err = do("add ssl crt-list "+inList, "Success")
	}
	if err != nil {
		_ = do("abort ssl cert "+path, "")
	}
	return err
}
