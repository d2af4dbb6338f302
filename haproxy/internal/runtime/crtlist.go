package runtime

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/crtlist"
)

// CertificateList implements crtlist.Running.
type CertificateList struct {
	Socket *Socket
	Worker plan.Worker
	Path   string
}

// Entries implements crtlist.Running.
func (l CertificateList) Entries(ctx context.Context) ([]crtlist.Entry, error) {
	reply, err := l.Socket.RunOne(ctx, l.Worker, "show ssl crt-list -n "+l.Path)
	return crtlist.Parse(reply), err
}

// Fingerprints implements crtlist.Running.
func (l CertificateList) Fingerprints(ctx context.Context, paths []string) (map[string]string, error) {
	var commands [][]string
	for _, path := range paths {
		commands = append(commands, []string{"show ssl cert " + path})
	}
	replies, err := l.Socket.runGroups(ctx, l.Worker, commands)
	fingerprints := map[string]string{}
	for i, reply := range replies {
		_, rest, _ := strings.Cut(reply, "SHA1 FingerPrint: ")
		fingerprints[paths[i]], _, _ = strings.Cut(rest, "\n")
	}
	return fingerprints, err
}

// SetCertificate implements crtlist.Running.
func (l CertificateList) SetCertificate(ctx context.Context, path, pem string) error {
	return l.setFile(ctx, "ssl cert "+path, pem)
}

// SetCAs implements crtlist.Running.
func (l CertificateList) SetCAs(ctx context.Context, path, pem string) error {
	return l.setFile(ctx, "ssl ca-file "+path, pem)
}

func (l CertificateList) setFile(ctx context.Context, file, pem string) error {
	if err := l.checkSize(file + pem); err != nil {
		return err
	}
	// HAProxy allows one such transaction at a time, and an earlier attempt may have left one open, so abort it first.
	// The reply to "new" is ignored too, since the file may exist already.
	err := l.expect(ctx, "abort "+file, anyReply)
	if err == nil {
		err = l.expect(ctx, "new "+file, anyReply)
	}
	if err == nil {
		err = l.expect(ctx, "set "+file+" <<\n"+pem, "transaction ")
	}
	if err == nil {
		err = l.expect(ctx, "commit "+file, "success")
	}
	if err != nil {
		_ = l.expect(ctx, "abort "+file, anyReply)
	}
	return err
}

// Add implements crtlist.Running.
func (l CertificateList) Add(ctx context.Context, line crtlist.Line) error {
	command := "add ssl crt-list " + l.Path + " <<\n" + line.String() + "\n"
	if err := l.checkSize(command); err != nil {
		return err
	}
	return l.expect(ctx, command, "success")
}

// Remove implements crtlist.Running.
func (l CertificateList) Remove(ctx context.Context, entry crtlist.Entry) error {
	err := l.expect(ctx, fmt.Sprintf("del ssl crt-list %s %s:%d", l.Path, entry.Certificate, entry.Number), "deleted")
	// The certificate and the CA file may still be in use. HAProxy then refuses to delete them, so any reply is fine.
	if err == nil {
		err = l.expect(ctx, "del ssl cert "+entry.Certificate, anyReply)
	}
	if err == nil && entry.ClientCAs != "" {
		err = l.expect(ctx, "del ssl ca-file "+entry.ClientCAs, anyReply)
	}
	return err
}

func (l CertificateList) checkSize(text string) error {
	// The text must fit in HAProxy's buffer together with the command, and with a part that HAProxy reserves.
	const defaultBufferSize, reserve = 16384, 1100
	if len(text)+reserve > int(cmp.Or(l.Socket.bufferSize.Load(), defaultBufferSize)) {
		return convention.ErrNeedsReload
	}
	return nil
}

const anyReply = ""

// expect runs a command, and fails unless the reply, in lower case, contains success.
func (l CertificateList) expect(ctx context.Context, command, success string) error {
	reply, err := l.Socket.RunOne(ctx, l.Worker, command)
	if err == nil && !strings.Contains(strings.ToLower(reply), success) {
		return fmt.Errorf("HAProxy refuses it: %.200s", oneLine(reply))
	}
	return err
}
