package models

// Explanation is the way of a request through one entrypoint.
type Explanation struct {
	// Served is true if the request meets no error on its way to an instance or a redirect. A policy may still refuse it.
	Served bool `json:"served"`
	// Verdict says in a line what Replies do.
	Verdict string `json:"verdict,omitempty"`
	// Replies are what a GET with no credentials may get: the first whose When holds. The last has no When.
	Replies []Reply           `json:"replies,omitempty"`
	Steps   []ExplanationStep `json:"steps"`
}

// Reply is one end of a request. With neither Status nor Instances, it is one that can't be foreseen.
type Reply struct {
	// When is what the URL does not show, such as "for a client outside 192.0.2.0/24".
	When string `json:"when,omitempty"`
	// Status is one that HAProxy gives by itself.
	Status int `json:"status,omitempty"`
	// Instances are the addresses of those, one of which answers.
	Instances []string `json:"instances,omitempty"`
}

// ExplanationStep is one thing that a request meets.
type ExplanationStep struct {
	// Subject is such as "entrypoint", "route" or "instance".
	Subject string `json:"subject"`
	Detail  string `json:"detail"`
	// Fails marks what keeps requests from being served.
	Fails bool `json:"fails,omitempty"`
}
