package plan

import "context"

// The interfaces in this file are optional. The provider uses those that its Target has.

// Differ is a Target that can show what storing a config would change.
type Differ interface {
	// Diff changes nothing. It does not overlap Check, Save or Reload.
	Diff(ctx context.Context, config Config) ([]Difference, error)
}

// Difference is a section whose stored text is not the planned one. One of the two may be empty.
type Difference struct {
	// Section is its kind and name, as in "backend web".
	Section         string
	Stored, Planned string
	// Drifted means that the stored lines were edited, or written by another
	// release, so that only a reload brings HAProxy in line.
	Drifted bool
}
