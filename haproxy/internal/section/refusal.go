package section

import (
	"strings"

	"github.com/haproxytech/client-native/v5/models"
)

// client-native's validation of a text tells only that HAProxy has refused it. A commit that fails tells why. So to learn the
// cause, a Target commits the text with one more fault, which keeps it from being stored.

// certainFault names a frontend with a TLS listener that has neither a certificate nor the CA that it needs.
// HAProxy checks listeners last, so this fault hides no other.
const certainFault = "nomad-certain-fault"

// WithCertainFault gives a configuration that HAProxy refuses, whatever text holds.
func WithCertainFault(text string) string {
	return text + "\nfrontend " + certainFault + "\n  bind abns@" + certainFault + " ssl verify required\n"
}

// CertainFault is the section that WithCertainFault adds.
func CertainFault() *Section {
	return &Section{
		ID:       ID{Frontends, certainFault},
		Frontend: &models.Frontend{Name: certainFault},
		Binds:    []*models.Bind{{Address: "abns@" + certainFault, BindParams: models.BindParams{Ssl: true, Verify: "required"}}},
	}
}

// CausesIn gives HAProxy's complaints in the error of such a commit, without that about the certain fault. It may be empty.
func CausesIn(message string) string {
	var causes []string
	for _, complaint := range strings.Split(message, `msg="`)[1:] {
		complaint = complaint[:max(0, strings.LastIndexByte(complaint, '"'))]
		if !strings.Contains(complaint, certainFault) && !strings.Contains(complaint, "Fatal errors found") && !strings.Contains(complaint, "Error(s) found") {
			causes = append(causes, strings.Join(strings.Fields(complaint), " "))
		}
	}
	return strings.Join(causes, "; ")
}

// TransactionIn gives the id of the failed transaction in the error of such a commit, or "".
func TransactionIn(message string) string {
	_, rest, _ := strings.Cut(message, "transactionId=")
	id, _, _ := strings.Cut(rest, " ")
	return id
}
