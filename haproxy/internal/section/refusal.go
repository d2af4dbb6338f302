package section

import (
	"strings"

	"github.com/haproxytech/client-native/v5/models"
)

// When client-native validates a text, its error says only that HAProxy has refused it. The error of a failed commit includes
// HAProxy's reasons. So to learn the cause, a Target commits the text with one deliberate fault added. That fault makes sure
// that the commit fails, so that nothing is stored.

// certainFault names a frontend with a TLS listener that has neither a certificate nor the CA that it needs.
// HAProxy checks listeners last, so this fault hides no other.
const certainFault = "nomad-certain-fault"

// WithCertainFault returns a configuration's text with the deliberate fault added, so that HAProxy is sure to refuse it.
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

// CausesIn extracts HAProxy's complaints from the error of a commit with the deliberate fault. It leaves out the complaint
// about that fault, so the result may be empty.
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

// TransactionIn extracts the transaction's id from the error of a failed commit. It returns "" if the error has none.
func TransactionIn(message string) string {
	_, rest, _ := strings.Cut(message, "transactionId=")
	id, _, _ := strings.Cut(rest, " ")
	return id
}
