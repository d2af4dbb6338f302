package policy

import "net/http"

// Block answers every request with 418, as Traefik's service noop@internal does.
type Block struct{}

// Check implements Kind.
func (Block) Check() error { return nil }

// Traits implements Kind.
func (Block) Traits() Traits {
	return Traits{Key: "block", Summary: "answers 418", Effect: KeepsOut, Public: true}
}

// Render implements Kind.
func (Block) Render(b *Builder) { b.Answer(http.StatusTeapot, b.When) }
