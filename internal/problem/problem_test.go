package problem

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestTheManualListsEveryCodeThatIsReported(t *testing.T) {
	read := func(path string) string {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(data)
	}
	manual, codes := read("../../docs/rest.md"), regexp.MustCompile(`Code = "(.*)"`).FindAllStringSubmatch(read("problem.go"), -1)
	if len(codes) == 0 {
		t.Fatal("found no code")
	}
	for _, found := range codes {
		code := Code(found[1])
		if isReported := code != ClosedInMap; isReported != strings.Contains(manual, "`"+found[1]+"`") {
			t.Errorf("%s is reported: %t, and docs/rest.md says otherwise", code, isReported)
		}
	}
}
