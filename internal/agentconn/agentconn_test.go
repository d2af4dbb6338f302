package agentconn

import (
	"io"
	"net/http"
	"strings"
	"testing"
)

func TestNoPartOfASecretIsQuotedWhereverTheTextIsCut(t *testing.T) {
	token, password := strings.Repeat("T", 36), strings.Repeat("P", 100)
	for padding := range MaxQuoteSize + 1 {
		body := strings.Repeat("x", padding) + password + token + password
		text := ErrorText(&http.Response{Body: io.NopCloser(strings.NewReader(body))}, token, password)
		if strings.ContainsAny(text, "TP") {
			t.Fatalf("after %d bytes: %s", padding, text[padding:])
		}
	}
}
