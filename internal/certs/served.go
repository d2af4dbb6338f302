package certs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/atomicfile"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/crtlist"
)

// defaultName is the file of the default certificate, which a name gets if no other certificate matches. It sorts first, so
// that it is also the default for an HAProxy that loads the whole folder.
const defaultName = "0-default.pem"

// removalDelay is how long a file stays after the crt-list has stopped naming it. A reload that has read the old list can then
// still find its files.
const removalDelay = 5 * time.Second

// ourName matches the files that we write. Any other is left as it is.
var ourName = regexp.MustCompile(`^(0-default|[12]-.*-[0-9a-f]{8})\.pem$`)

// locations says where the files of an arrangement lie.
type locations struct{ folder string }

func (l locations) list() string                   { return crtlist.PathOf(l.folder) }
func (l locations) certificate(file string) string { return filepath.Join(l.folder, file) }
func (l locations) clientCAs(file string) string   { return filepath.Join(l.folder+".clients", file) }

func (l locations) line(line crtlist.Line) crtlist.Line {
	line.Certificate = l.certificate(line.Certificate)
	if line.ClientCAs != "" {
		line.ClientCAs = l.clientCAs(line.ClientCAs)
	}
	return line
}

// served manages the crt-list and the certificate files that HAProxy loads. Each file is complete and checked, so that no
// reload can fail on it.
type served struct {
	locations
	worker  runningWorker
	standIn *certificate
	// stored holds the certificates on disk, by file. listed is the text of the crt-list that was last written.
	stored map[string]*certificate
	listed string
	// neededAt holds, by path, when the list last named a file.
	neededAt map[string]time.Time
	// refused holds, by file, the content that HAProxy has refused, so that the same content is not sent again.
	refused map[string]refusal
}

type refusal struct {
	pem   string
	cause error
}

// openServed reads our copies in folder. It also returns the client CAs of the stored crt-list, which apply until the routes
// are known.
func openServed(folder string, haproxy HAProxy) (*served, ClientCAs, error) {
	s := &served{locations: locations{folder}, stored: map[string]*certificate{}, neededAt: map[string]time.Time{}, refused: map[string]refusal{}}
	s.worker = runningWorker{haproxy: haproxy, locations: s.locations}
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return nil, nil, err
	}
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		if !ourName.MatchString(entry.Name()) {
			continue
		}
		path := s.certificate(entry.Name())
		if c, readErr := read(path); readErr == nil {
			s.stored[entry.Name()], s.neededAt[path] = c, time.Now()
		} else {
			err = errors.Join(err, os.Remove(path))
		}
	}
	if s.standIn = s.stored[defaultName]; err == nil && (s.standIn == nil || s.standIn.leaf.Subject.CommonName != standInHost) {
		s.standIn, err = standIn()
	}
	return s, s.storedClientCAs(), err
}

// storedClientCAs reads each host's client CAs from the stored crt-list. It leaves out a host whose CA file is missing or
// damaged. The routes of that host which need a client certificate then refuse all clients, until the list is written again.
func (s *served) storedClientCAs() ClientCAs {
	text, _ := os.ReadFile(s.list())
	// An unchanged list is not written again, so that a start works on a full disk.
	s.listed = string(text)
	clientCAs := ClientCAs{}
	for _, entry := range crtlist.Parse(string(text)) {
		var pem []byte
		if file := filepath.Base(entry.ClientCAs); entry.ClientCAs != "" {
			s.neededAt[s.clientCAs(file)] = time.Now()
			if pem, _ = os.ReadFile(s.clientCAs(file)); convention.Digest(string(pem))+".pem" != file {
				s.listed = ""
				continue
			}
		}
		for _, name := range entry.Names {
			clientCAs[name] = string(pem)
		}
	}
	return clientCAs
}

// copies returns the stored certificates whose file names start with prefix, sorted by file name.
func (s *served) copies(prefix string) (found []candidate) {
	for file, c := range s.stored {
		if strings.HasPrefix(file, prefix) {
			found = append(found, candidate{c, file, c.hosts()})
		}
	}
	slices.SortFunc(found, func(a, b candidate) int { return cmp.Compare(a.file, b.file) })
	return found
}

// sync makes the files, and the worker if one runs, serve the best of the candidates. It returns what is served now.
func (s *served) sync(ctx context.Context, candidates []candidate, clientCAs ClientCAs, now time.Time) (arrangement, error) {
	maps.DeleteFunc(s.refused, func(file string, r refusal) bool {
		return !slices.ContainsFunc(candidates, func(c candidate) bool { return c.file == file && c.pem == r.pem })
	})
	// tooLarge holds the certificates that the worker lacks, and that don't fit in a runtime command. The worker serves the
	// next best certificate until its next reload.
	tooLarge := map[string]bool{}

	// Certificates go to the worker before they go to disk, since one that the worker refuses would also fail the next reload.
	faults := []error{s.worker.read(ctx)}
	var running arrangement
	for leftOut := -1; leftOut != len(s.refused)+len(tooLarge); {
		leftOut = len(s.refused) + len(tooLarge)
		sendable := slices.DeleteFunc(s.accepted(candidates), func(c candidate) bool { return tooLarge[c.file] })
		running = arrange(sendable, clientCAs, s.standIn, now)
		faults = append(faults, s.sendCertificates(ctx, running, tooLarge))
	}
	stored := running
	if len(tooLarge) > 0 {
		stored = arrange(s.accepted(candidates), clientCAs, s.standIn, now)
	}
	faults = append(faults, s.store(stored, now), s.worker.setLines(ctx, running))
	return running, errors.Join(faults...)
}

// accepted returns the candidates, with each that HAProxy has refused replaced by its last good version, or dropped if it has
// none.
func (s *served) accepted(candidates []candidate) (accepted []candidate) {
	for _, c := range candidates {
		refusal, isRefused := s.refused[c.file]
		before := s.stored[c.file]
		switch {
		case !isRefused:
			accepted = append(accepted, c)
		case before != nil && before.pem != refusal.pem && s.worker.has(c.file):
			accepted = append(accepted, candidate{before, c.file, before.hosts()})
		}
	}
	return accepted
}

// sendCertificates sends an arrangement's certificates to the worker. It records the files that the worker does not take in
// s.refused or in tooLarge.
func (s *served) sendCertificates(ctx context.Context, a arrangement, tooLarge map[string]bool) (faults error) {
	// The default certificate is sent last. It may be a copy of another one, and is skipped if the worker has refused that.
	for _, file := range slices.Backward(slices.Sorted(maps.Keys(a.certificates))) {
		c := a.certificates[file]
		if file == defaultName && slices.ContainsFunc(slices.Collect(maps.Values(s.refused)), func(r refusal) bool { return r.pem == c.pem }) {
			continue
		}
		hasOtherChain := s.stored[file] != nil && s.stored[file].pem != c.pem
		switch err := s.worker.setCertificate(ctx, file, c, hasOtherChain); {
		case err == nil:
		case errors.Is(err, convention.ErrNeedsReload):
			faults = errors.Join(faults, fmt.Errorf("%s: %w", cmp.Or(c.origin, file), err))
			if !s.worker.has(file) {
				tooLarge[file] = true
			}
		case file == defaultName:
			faults = errors.Join(faults, fmt.Errorf("%s: %w", cmp.Or(c.origin, file), err))
			a.certificates[defaultName] = cmp.Or(s.stored[defaultName], s.standIn)
		default:
			s.refused[file] = refusal{c.pem, err}
		}
	}
	return faults
}

// store writes the files before the list that names them.
func (s *served) store(a arrangement, now time.Time) error {
	for file, c := range a.certificates {
		s.neededAt[s.certificate(file)] = now
		if before := s.stored[file]; before == nil || before.pem != c.pem {
			if err := s.write(file, c); err != nil {
				return err
			}
		}
	}
	var text strings.Builder
	text.WriteString(crtlist.Header)
	for _, line := range a.lines {
		text.WriteString(s.line(line).String() + "\n")
	}
	for file := range a.clientCAs {
		s.neededAt[s.clientCAs(file)] = now
	}
	if text.String() != s.listed {
		if err := s.writeList(text.String(), a.clientCAs); err != nil {
			return err
		}
	}
	return s.removeUnneeded(now)
}

func (s *served) writeList(text string, clientCAs map[string]string) error {
	for file, pem := range clientCAs {
		if err := os.MkdirAll(s.clientCAs(""), 0o700); err != nil {
			return err
		}
		if err := atomicfile.Write(s.clientCAs(file), []byte(pem), 0o600); err != nil {
			return err
		}
	}
	if err := atomicfile.Write(s.list(), []byte(text), 0o600); err != nil {
		return err
	}
	s.listed = text
	return nil
}

func (s *served) removeUnneeded(now time.Time) (err error) {
	for path, at := range s.neededAt {
		if now.Sub(at) < removalDelay {
			continue
		}
		delete(s.neededAt, path)
		delete(s.stored, filepath.Base(path))
		for _, ending := range append(companions(), "") {
			err = errors.Join(err, os.RemoveAll(path+ending))
		}
	}
	return err
}

func (s *served) write(name string, c *certificate) error {
	files := map[string][]byte{name: []byte(c.pem)}
	for _, ending := range companions() {
		if err := os.RemoveAll(s.certificate(name + ending)); err != nil {
			return err
		}
		if data, err := os.ReadFile(c.origin + ending); err == nil && c.origin != "" {
			files[name+ending] = data
		}
	}
	// An HAProxy that loads the whole folder would try to load a temporary file in it.
	staged := s.folder + ".next"
	for file, data := range files {
		if err := atomicfile.Write(staged, data, 0o600); err != nil {
			return err
		}
		if err := os.Rename(staged, s.certificate(file)); err != nil {
			return fmt.Errorf("storing a certificate: %w", err)
		}
	}
	s.stored[name] = c
	return nil
}
