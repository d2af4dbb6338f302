package section

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/haproxytech/client-native/v5/configuration"
	clientoptions "github.com/haproxytech/client-native/v5/configuration/options"
)

// Transact runs edit in a transaction, and commits it if edit says so. It leaves no transaction open.
func Transact(client configuration.Configuration, version int64, edit func(Parser) (commit bool, err error)) error {
	transaction, err := client.StartTransaction(version)
	if err != nil {
		return err
	}
	commit := false
	parser, err := client.GetParser(transaction.ID)
	if err == nil {
		commit, err = edit(parser)
	}
	if err == nil && commit {
		if _, err = client.CommitTransaction(transaction.ID); err == nil {
			return nil
		}
	}
	// A failed commit may have removed it already.
	_ = client.DeleteTransaction(transaction.ID)
	return err
}

// NewCommittingPrinter returns a printer that gets each text by committing a client-native transaction to a scratch file in
// dir. It first deletes everything in dir, such as the files of an earlier process.
func NewCommittingPrinter(dir string) (*Printer, error) {
	scratch := filepath.Join(dir, "sections.cfg")
	if err := os.RemoveAll(dir); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	if err := os.WriteFile(scratch, nil, 0o600); err != nil {
		return nil, err
	}
	client, err := configuration.New(context.Background(),
		clientoptions.ConfigurationFile(scratch), clientoptions.TransactionsDir(dir),
		// client-native would run `haproxy -v` with our environment, secrets included. It does not need the result here.
		clientoptions.HAProxyBin("true"),
		// HAProxy can validate a section only as part of the whole.
		clientoptions.SkipConfigurationFileValidation, clientoptions.SkipFailedTransactions)
	if err != nil {
		return nil, err
	}
	return newPrinter(func(fill func(Parser) error) (string, error) { return commitInScratch(client, scratch, fill) }), nil
}

func commitInScratch(client configuration.Configuration, scratch string, fill func(Parser) error) (string, error) {
	version, err := client.GetVersion("")
	if err != nil {
		return "", err
	}
	// Empty the file first, so that client-native need not parse the sections of the last transaction.
	if err := os.WriteFile(scratch, fmt.Appendf(nil, "# _version=%d\n", version), 0o600); err != nil {
		return "", err
	}
	if err := Transact(client, version, func(parser Parser) (bool, error) { return true, fill(parser) }); err != nil {
		return "", fmt.Errorf("client-native transaction: %w", err)
	}
	written, err := os.ReadFile(scratch)
	return string(written), err
}
