package runtime

import (
	"slices"
	"strings"
	"testing"
)

// This is what 3.4 lists after a failed reload.
const failedReload = `#<PID>          <type>          <reloads>       <uptime>        <version>
8481            master          2 [failed: 1]   0d00h00m06s     3.4.0
# workers
# old workers
8800            worker          2               0d00h00m04s     3.4.0
8834            worker          1               0d00h00m02s     3.4.0
`

func TestTheServingWorkerMayBeListedAsOld(t *testing.T) {
	if got := parseProcesses(failedReload); got != (Processes{Master: 8481, Reloads: 2, Failed: true, Worker: "8834"}) {
		t.Errorf("got %+v", got)
	}
}

func FuzzReplies(f *testing.F) {
	f.Add(failedReload)
	f.Add("\nNo such server.\n\n\ncut")
	f.Add("1\n# be_id\n2 nomad-backend-a 1 SRV_00001 ::1 0 4 4 128 0 1 0 0 6 0 0 0 - 98 - 0 0 - - 0\n\n")
	f.Fuzz(func(t *testing.T, text string) {
		replies, rest := splitReplies(text)
		if slices.ContainsFunc(replies, func(reply string) bool { return strings.Contains(reply, "\n\n") }) || !strings.HasSuffix(text, rest) {
			t.Errorf("got %q and %q", replies, rest)
		}
		if worker := parseProcesses(text).Worker; strings.Trim(string(worker), "-0123456789") != "" {
			t.Errorf("worker %q would go into a command", worker)
		}
		if backends, checks, err := parseServers(text); err == nil && len(backends) == 0 && checks > 0 {
			t.Errorf("%d checks without a server", checks)
		}
	})
}
