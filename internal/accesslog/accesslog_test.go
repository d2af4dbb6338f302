package accesslog

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/haproxynomad/haproxy-nomad/models"
)

func TestALineNamesWhoHadTheAddressWhenTheRequestWasSent(t *testing.T) {
	var out strings.Builder
	log := New(&out)
	note := func(second int64, servers ...models.ServerStatus) {
		log.Note(models.ServiceStatus{Namespace: "shop", Service: "web", Backend: "b", Servers: servers}, time.Unix(second, 0))
	}
	note(100, models.ServerStatus{Address: "192.0.2.1:80", Job: "j", Allocation: "first"})
	note(110)
	note(120, models.ServerStatus{Address: "192.0.2.1:80", Job: "j", Allocation: "second"})
	for second, want := range map[int]string{105: "first", 115: "first", 125: "second", 20: ""} {
		out.Reset()
		log.Follow(strings.NewReader(fmt.Sprintf("request %d 000 0 0 0 0 30000 ::1 f b SRV_00001 192.0.2.1 80 200 9 -- 2269 612E74657374 GET /a \"b\n", second)), nil)
		var got entry
		if err := json.Unmarshal([]byte(out.String()), &got); err != nil || got.Allocation != want || got.Service != "web" || got.ID != `"i` || got.Path != `/a "b` {
			t.Errorf("a request at %d gives %s (%v), want the allocation %q", second, &out, err, want)
		}
	}
}

func TestOtherLinesAreTold(t *testing.T) {
	var out strings.Builder
	var told []string
	New(&out).Follow(strings.NewReader("[NOTICE] New worker\nrequest cut short\n"), func(line string) { told = append(told, line) })
	if len(told) != 2 || out.Len() > 0 {
		t.Errorf("it tells %q, and writes %q", told, &out)
	}
}

// fullOnce fails its first write.
type fullOnce struct {
	hasFailed bool
	written   strings.Builder
}

func (f *fullOnce) Write(p []byte) (int, error) {
	if !f.hasFailed {
		f.hasFailed = true
		return 0, syscall.ENOSPC
	}
	return f.written.Write(p)
}

func TestTheLogGoesOnAfterAFailedWrite(t *testing.T) {
	line := "request" + strings.Repeat(" 1", 20) + "\n"
	var out fullOnce
	New(&out).Follow(io.MultiReader(strings.NewReader(line), strings.NewReader(line)), func(string) {})
	if got := out.written.String(); strings.Count(got, "\n") != 1 {
		t.Errorf("got %q", got)
	}
}
