package native

import (
	configparser "github.com/haproxytech/client-native/v5/config-parser"
	"github.com/haproxytech/client-native/v5/configuration"
)

type parser = configparser.Parser

// transact runs edit in a transaction, and commits it if edit says so. It leaves no transaction open.
func transact(client configuration.Configuration, version int64, edit func(parser) (commit bool, err error)) error {
	transaction, err := client.StartTransaction(version)
	if err != nil {
		return err
	}
	commit := false
	parsed, err := client.GetParser(transaction.ID)
	if err == nil {
		commit, err = edit(parsed)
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
