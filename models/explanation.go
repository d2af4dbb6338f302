package models

// Explanation is the way of a request through one entrypoint.
type Explanation struct {
	// Served is true if the request meets no error on its way to an instance or a redirect. A policy may still refuse it.
	Served bool              `json:"served"`
	Steps  []ExplanationStep `json:"steps"`
}

// ExplanationStep is one thing that a request meets.
type ExplanationStep struct {
	// Subject is such as "entrypoint", "route" or "instance".
	Subject string `json:"subject"`
	Detail  string `json:"detail"`
	// Fails marks what keeps requests from being served.
	Fails bool `json:"fails,omitempty"`
}
