package operator

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/internal/certs"
	"github.com/haproxynomad/haproxy-nomad/internal/sourceclient"
)

// CertificateStorage is a Target whose HAProxy can't read our files, and loads its certificates from a storage of its own.
type CertificateStorage interface {
	// CertificateFolder returns the path of the storage's folder. known is false while the storage is empty.
	CertificateFolder(ctx context.Context) (folder string, known bool, err error)
	// StoreCertificates uploads certificates, given as PEM by file name. It is used as certs.Options.Mirror.
	StoreCertificates(ctx context.Context, certificates map[string]string) error
}

// UseStorage reports whether certificates are to be uploaded to a storage, and sets ServedCerts to the folder that HAProxy
// loads.
//
// CertDir may name a folder of the storage itself, which the operator fills. We assume so if this machine has no such folder,
// or if the folder lies within the storage's. In that case, only the certificates that we order by ACME are uploaded.
func (s *Settings) UseStorage(ctx context.Context, storage CertificateStorage) (uploads bool, err error) {
	s.ServedCerts, s.ServesFolder = s.CertDir, true
	_, err = os.Stat(s.CertDir)
	isWatched := err == nil
	if !isWatched && s.ACMEEmail == "" {
		return false, nil
	}
	folder, _, err := storage.CertificateFolder(ctx)
	if err != nil {
		return false, err
	}
	if !isWatched || strings.HasPrefix(filepath.Clean(s.CertDir)+"/", folder+"/") {
		if s.ACMEEmail == "" {
			return false, nil
		}
		s.CertDir = ""
	}
	s.ServedCerts = folder
	return true, nil
}

// OpenCertificates opens a certificate manager. The caller sets only HAProxy, Mirror and Log in options, and the other fields
// are filled in from the settings.
func (s Settings) OpenCertificates(ctx context.Context, options certs.Options) (*certs.Manager, error) {
	options.Folder, options.Served, options.StateDir = s.CertDir, s.CertCopies, s.StateDir
	resolvers, err := s.resolvers()
	if err != nil {
		return nil, err
	}
	options.ACME = certs.ACME{
		Client: s.Client, Email: s.ACMEEmail, Directory: cmp.Or(s.ACMEDirectory, certs.LetsEncrypt), CAFile: s.ACMECAFile, DNSHook: s.ACMEDNSHook,
		KeyID: s.ACMEKeyID, HMAC: s.ACMEHMAC, Namespace: s.ACMENamespace, Profile: s.ACMEProfile, DNSProvider: string(s.ACMEDNS), Resolvers: resolvers,
	}
	if options.ACME.Nomad, err = s.acmeStoreClient(); err != nil {
		return nil, err
	}
	return certs.Open(ctx, options)
}

// acmeStoreClient returns a client for the first source, or nil unless ACME's records are kept in Nomad.
func (s Settings) acmeStoreClient() (*client.Client, error) {
	if s.ACMEStorage != "nomad" {
		return nil, nil
	}
	_, sources, err := s.Sources()
	if err != nil || len(sources) == 0 {
		return nil, cmp.Or(err, errors.New("--acme-storage nomad uses the first source of the config file, and there is none"))
	}
	return sourceclient.New(sources[0].WithDefaults())
}

// prepareCertificates sets the certificate folders in s. It returns a new manager if the settings need one and the instance has
// none yet, and otherwise nil.
func (in *Instance) prepareCertificates(ctx context.Context, s *Settings) (*certs.Manager, error) {
	if !s.UsesTLS() {
		return nil, nil
	}
	storage, isRemote := in.target.(CertificateStorage)
	if !isRemote {
		s.ServedCerts = s.CertCopies
		if in.certificates != nil {
			return nil, nil
		}
		haproxy, _ := in.target.(certs.HAProxy)
		return s.OpenCertificates(ctx, certs.Options{HAProxy: haproxy, Log: in.log})
	}
	given := *s
	if uploads, err := s.UseStorage(ctx, storage); err != nil || !uploads || in.certificates != nil {
		return nil, err
	}
	manager, err := s.OpenCertificates(ctx, certs.Options{Mirror: storage.StoreCertificates, Log: in.log})
	if err != nil {
		return nil, err
	}
	// An empty storage does not reveal its folder. Opening the manager has uploaded a file, so we ask again.
	*s = given
	if uploads, err := s.UseStorage(ctx, storage); err != nil || !uploads {
		return nil, cmp.Or(err, storage.StoreCertificates(ctx, nil))
	}
	return manager, nil
}
