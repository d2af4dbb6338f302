package models

// Explanation describes what happens to a request that arrives at one entrypoint.
type Explanation struct {
	// Served is true if the request meets no error on its way to an instance or a redirect. A policy may still refuse it.
	Served bool `json:"served"`
	// Verdict sums up Replies in one line.
	Verdict string `json:"verdict,omitempty"`
	// Replies are the possible outcomes of a GET without credentials. The first reply whose When holds applies. The last reply
	// has no When.
	Replies []Reply           `json:"replies,omitempty"`
	Steps   []ExplanationStep `json:"steps"`
}

// Reply is one possible outcome of a request. If neither Status nor Instances is set, the outcome can't be predicted.
type Reply struct {
	// When is the condition for this reply, which the URL alone does not decide, such as "for a client outside 192.0.2.0/24".
	When string `json:"when,omitempty"`
	// Status is the HTTP status if HAProxy answers the request itself.
	Status int `json:"status,omitempty"`
	// Instances are the addresses of the instances that may get the request. One of them answers.
	Instances []string `json:"instances,omitempty"`
}

// ExplanationStep is one thing that a request meets.
type ExplanationStep struct {
	// Subject is what the step is about, such as "entrypoint", "route" or "instance".
	Subject string `json:"subject"`
	Detail  string `json:"detail"`
	// Fails marks a step that keeps the request from being served.
	Fails bool `json:"fails,omitempty"`
}
