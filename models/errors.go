package models

import "errors"

var (
	// ErrNotFound means that no source has the given id.
	ErrNotFound = errors.New("no such source")
	// ErrConflict means that a change clashes with another source, or that the
	// source belongs to the config file.
	ErrConflict = errors.New("conflict")
	// ErrInvalid means that a source cannot be used as it is.
	ErrInvalid = errors.New("invalid source")
)
