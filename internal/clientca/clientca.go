// Package clientca reads the files of a client_certificate policy.
package clientca

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/haproxynomad/haproxy-nomad/models"
)

const maxFileSize = 1 << 20

// Read returns the CAs in caFile, each with the serial numbers that it has revoked according to crlFile. A CA that is itself
// revoked is left out. crlFile may be empty.
func Read(caFile, crlFile string) ([]models.ClientIssuer, error) {
	authorities, err := readAll(caFile, "CERTIFICATE", x509.ParseCertificate)
	if err == nil {
		err = checkChains(authorities)
	}
	if err != nil {
		return nil, fmt.Errorf("ca_file %s: %w", caFile, err)
	}
	revoked := map[*x509.Certificate][]string{}
	if crlFile != "" {
		if revoked, err = readRevocations(crlFile, authorities); err != nil {
			return nil, fmt.Errorf("crl_file %s: %w", crlFile, err)
		}
	}
	var issuers []models.ClientIssuer
	for _, ca := range authorities {
		if !isRevoked(ca, authorities, revoked, len(authorities)) {
			issuers = append(issuers, models.ClientIssuer{Certificate: ca.Raw, Revoked: revoked[ca]})
		}
	}
	return issuers, nil
}

// readAll parses each block of one type in a PEM file. It also takes a file that holds a single item in DER.
func readAll[T any](path, blockType string, parse func([]byte) (T, error)) (all []T, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxFileSize {
		return nil, errors.New("it is larger than 1 MiB")
	}
	if one, err := parse(data); err == nil {
		return []T{one}, nil
	}
	data = bytes.ReplaceAll(data, []byte("\ufeff"), nil)
	blocks := 0
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		blocks++
		if block.Type != blockType {
			continue
		}
		one, err := parse(block.Bytes)
		if err != nil {
			return nil, err
		}
		all = append(all, one)
	}
	switch {
	case blocks != bytes.Count(data, []byte("-----BEGIN")):
		return nil, errors.New("it is cut short or damaged")
	case len(all) == 0:
		return nil, fmt.Errorf("it holds no PEM block of the type %s", blockType)
	}
	return all, nil
}

func signerOf(ca *x509.Certificate, authorities []*x509.Certificate) *x509.Certificate {
	for _, signer := range authorities {
		// Only names and key ids are compared. The handshake checks the signature, and Go would refuse the SHA-1 signature that
		// an old root may have.
		hasKey := ca.AuthorityKeyId == nil || signer.SubjectKeyId == nil || bytes.Equal(ca.AuthorityKeyId, signer.SubjectKeyId)
		if hasKey && bytes.Equal(ca.RawIssuer, signer.RawSubject) {
			return signer
		}
	}
	return nil
}

func checkChains(authorities []*x509.Certificate) error {
	for _, ca := range authorities {
		if signerOf(ca, authorities) == nil {
			return fmt.Errorf("it has %.100q, but not its issuer %.100q: HAProxy needs each chain up to its root", ca.Subject, ca.Issuer)
		}
	}
	return nil
}

// readRevocations returns the serial numbers that each CA has revoked. A list still counts after its nextUpdate has passed.
func readRevocations(path string, authorities []*x509.Certificate) (map[*x509.Certificate][]string, error) {
	lists, err := readAll(path, "X509 CRL", x509.ParseRevocationList)
	if err != nil {
		return nil, err
	}
	revoked := map[*x509.Certificate][]string{}
	for _, list := range lists {
		at := slices.IndexFunc(authorities, func(ca *x509.Certificate) bool {
			return bytes.Equal(list.RawIssuer, ca.RawSubject) && ca.CheckSignature(list.SignatureAlgorithm, list.RawTBSRevocationList, list.Signature) == nil
		})
		if at < 0 {
			return nil, fmt.Errorf("the list of %.100q is not signed by a CA in ca_file", list.Issuer)
		}
		ca := authorities[at]
		for _, entry := range list.RevokedCertificateEntries {
			revoked[ca] = append(revoked[ca], serialText(entry.SerialNumber.Bytes()))
		}
		// The numbers are sorted, so that a list which is reissued with the same entries does not count as a change.
		revoked[ca] = slices.Compact(slices.Sorted(slices.Values(revoked[ca])))
	}
	return revoked, nil
}

// serialText gives a serial number as HAProxy shows it.
func serialText(magnitude []byte) string {
	if len(magnitude) == 0 {
		return "00"
	}
	return fmt.Sprintf("%X", magnitude)
}

// isRevoked reports whether a CA, or one above it in its chain, has been revoked. depth bounds the recursion, since CAs may
// sign one another.
func isRevoked(ca *x509.Certificate, authorities []*x509.Certificate, revoked map[*x509.Certificate][]string, depth int) bool {
	signer := signerOf(ca, authorities)
	if signer == ca || depth == 0 {
		return false
	}
	return slices.Contains(revoked[signer], serialText(ca.SerialNumber.Bytes())) || isRevoked(signer, authorities, revoked, depth-1)
}
