package explain

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/models"
)

// This file turns what a request meets into its possible replies, and those into a verdict.

// end records a possible reply. One without a When applies to every request that gets this far, so later replies are ignored.
func (w *way) end(reply models.Reply) {
	if !w.hasEnded {
		w.replies, w.hasEnded = append(w.replies, reply), reply.When == ""
	}
}

func (w *way) answer(status int) { w.end(models.Reply{Status: status}) }

// mayAnswer records a reply that only some requests get. Status 0 means that the reply's status can't be foreseen.
func (w *way) mayAnswer(status int, format string, args ...any) {
	w.end(models.Reply{Status: status, When: fmt.Sprintf(format, args...)})
}

// refuse adds a failing step, and records status as the reply. If an earlier reply already ends the request, it only adds the
// step as information.
func (w *way) refuse(status int, subject, format string, args ...any) {
	if w.hasEnded {
		w.tell(subject, format, args...)
		return
	}
	w.fail(subject, format, args...)
	w.answer(status)
}

func (w *way) result() models.Explanation {
	w.end(models.Reply{})
	served := !slices.ContainsFunc(w.steps, func(s models.ExplanationStep) bool { return s.Fails })
	verdict := verdictOf(served, w.replies)
	if w.hasErrors && verdict == "Served" {
		verdict += ", but its last requests have all failed, perhaps on other paths"
	}
	return models.Explanation{Steps: w.steps, Served: served, Replies: w.replies, Verdict: verdict}
}

func verdictOf(served bool, replies []models.Reply) string {
	last := replies[len(replies)-1]
	verdict := "Served"
	switch {
	case !served:
		verdict = "Not served"
	case last.Status == 0 && len(last.Instances) == 0:
		verdict = "Not known"
	}
	if last.Status != 0 {
		verdict += fmt.Sprintf(": %d %s", last.Status, http.StatusText(last.Status))
	}
	var exceptions []string
	for _, reply := range replies[:len(replies)-1] {
		exceptions = append(exceptions, cmp.Or(strings.TrimPrefix(fmt.Sprint(reply.Status), "0"), "another reply")+" "+reply.When)
	}
	if len(exceptions) > 0 {
		verdict += ", but " + strings.Join(exceptions, ", and ")
	}
	return verdict
}
