package clientca

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"math/big"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// read takes the files' contents. An empty crl stands for no file.
func read(t *testing.T, ca, crl string) ([]models.ClientIssuer, error) {
	caFile, crlFile := filepath.Join(t.TempDir(), "ca.pem"), ""
	testbed.WriteFile(t, caFile, ca)
	if crl != "" {
		crlFile = filepath.Join(t.TempDir(), "crl.pem")
		testbed.WriteFile(t, crlFile, crl)
	}
	return Read(caFile, crlFile)
}

func TestFilesAreReadAsPeopleSaveThem(t *testing.T) {
	ca := testbed.NewCA(t)
	clean, list := testbed.ReadFile(t, ca.File), ca.RevocationList(&x509.Certificate{SerialNumber: big.NewInt(0x0ABC)})
	want := []models.ClientIssuer{{Certificate: ca.Certificate().Raw, Revoked: []string{"0ABC"}}}
	windows := func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") }
	for name, files := range map[string][2]string{
		"clean":                {clean, list},
		"from Windows":         {windows(clean), windows(list)},
		"with OpenSSL's text":  {"Bag Attributes\nsubject=CN = test\n\n" + clean + "\n\n", list + list},
		"DER":                  {string(ca.Certificate().Raw), list},
		"one file for the two": {clean + list, clean + list},
	} {
		if got, err := read(t, files[0], files[1]); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestAFaultInAFileIsNamed(t *testing.T) {
	root, stranger := testbed.NewCA(t), testbed.NewCA(t)
	rootPEM := testbed.ReadFile(t, root.File)
	below := testbed.ReadFile(t, root.Subordinate(&x509.Certificate{Subject: pkix.Name{CommonName: "issuing"}}).File)
	for want, files := range map[string][2]string{
		"no PEM block of the type CERTIFICATE": {"hello", ""},
		"no PEM block of the type X509 CRL":    {rootPEM, rootPEM},
		"cut short":                            {rootPEM + below[:len(below)/2], ""},
		"but not its issuer":                   {below, ""},
		"not signed by a CA in ca_file":        {rootPEM, stranger.RevocationList()},
		"larger than 1 MiB":                    {strings.Repeat(rootPEM, 3000), ""},
	} {
		if _, err := read(t, files[0], files[1]); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestARevokedCAIsLeftOutWithThoseUnderIt(t *testing.T) {
	root := testbed.NewCA(t)
	middle := root.Subordinate(&x509.Certificate{Subject: pkix.Name{CommonName: "middle"}})
	lowest := middle.Subordinate(&x509.Certificate{Subject: pkix.Name{CommonName: "lowest"}})
	all := testbed.ReadFile(t, root.File) + testbed.ReadFile(t, middle.File) + testbed.ReadFile(t, lowest.File)
	for left, list := range map[int]string{3: root.RevocationList(), 2: middle.RevocationList(lowest.Certificate()), 1: root.RevocationList(middle.Certificate())} {
		if got, err := read(t, all, list); err != nil || len(got) != left {
			t.Errorf("got %d CAs, %v, want %d", len(got), err, left)
		}
	}
}
