package runtime

import (
	"bufio"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// laggingWorker has one slot, whose new port shows only after some reads. A
// real HAProxy 3 lags like this only when the machine is busy.
type laggingWorker struct {
	mu                 sync.Mutex
	staleReads         int
	port, acceptedPort string
	enabledAt          []string
}

func (w *laggingWorker) answer(command string) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch words := strings.Fields(command); {
	case words[0] == "show":
		if w.staleReads--; w.staleReads < 0 {
			w.port = w.acceptedPort
		}
		return "1\n3 nomad-backend-web 1 SRV_00001 127.0.0.1 0 1 1 1 0 1 0 0 0 0 0 0 - " + w.port + " - 0 0 - - 0\n\n"
	case words[3] == "addr":
		w.acceptedPort = words[6]
		return "port changed from\n\n"
	case strings.HasSuffix(command, "state ready"):
		w.enabledAt = append(w.enabledAt, w.port)
	}
	return "\n"
}

// admitAtPort81 takes a free slot at port 80 through Held to Serving, and tells at which ports it was enabled.
func admitAtPort81(t *testing.T, staleReads int) ([]string, error) {
	worker := &laggingWorker{staleReads: staleReads, port: "80"}
	socket := &Socket{Path: filepath.Join(testbed.Dir(t), "stats.sock")}
	socket.direct.Store(true)
	listener, err := net.Listen("unix", socket.Path)
	testbed.Must(t, err)
	defer listener.Close()
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			line, _ := bufio.NewReader(conn).ReadString('\n')
			for command := range strings.SplitSeq(strings.TrimSpace(line), ";") {
				fmt.Fprint(conn, worker.answer(command))
			}
			conn.Close()
		}
	}()

	address := netip.MustParseAddrPort("127.0.0.1:81")
	held, serving := plan.Slot{State: plan.Held, Address: address}, plan.Slot{State: plan.Serving, Address: address}
	err = socket.Apply(t.Context(), "1", []plan.Change{
		{Backend: "nomad-backend-web", To: held}, {Backend: "nomad-backend-web", From: held, To: serving},
	})
	worker.mu.Lock()
	defer worker.mu.Unlock()
	return worker.enabledAt, err
}

func TestASlotIsEnabledOnlyOnceItsAddressShows(t *testing.T) {
	if ports, err := admitAtPort81(t, 2); err != nil || !slices.Equal(ports, []string{"81"}) {
		t.Errorf("enabled at ports %v, with error %v", ports, err)
	}
}

func TestASlotWhoseAddressNeverShowsStaysOut(t *testing.T) {
	ports, err := admitAtPort81(t, math.MaxInt)
	if _, refused := errors.AsType[plan.Refusals](err); !refused || len(ports) > 0 {
		t.Errorf("enabled at ports %v, with error %v", ports, err)
	}
}

func TestCommands(t *testing.T) {
	address := netip.MustParseAddrPort("[::1]:81")
	slot := func(state plan.SlotState, weight int) plan.Slot {
		if state == plan.Free {
			return plan.Slot{Weight: weight}
		}
		return plan.Slot{State: state, Address: address, Weight: weight}
	}
	for name, c := range map[string]struct {
		from, to plan.Slot
		want     string
	}{
		"a healthy newcomer": {slot(plan.Free, 1), slot(plan.Serving, 2), "weight 2;state ready;health up"},
		"a sick newcomer":    {slot(plan.Free, 1), slot(plan.Checking, 1), "state drain;health down;state ready"},
		"a leaver":           {slot(plan.Serving, 2), slot(plan.Free, 1), "state maint;weight 1"},
		"a drained weight":   {slot(plan.Drained, 2), slot(plan.Drained, 1), "weight 1"},
	} {
		commands := commandsFor(plan.Change{Backend: "b", Index: 1, From: c.from, To: c.to})
		if got := strings.ReplaceAll(strings.Join(commands, ";"), "set server b/SRV_00002 ", ""); got != c.want {
			t.Errorf("%s: got %s", name, got)
		}
	}
	if got := addressCommand(plan.Change{Backend: "b", Index: 1, To: slot(plan.Serving, 1)}); got != "set server b/SRV_00002 addr ::1 port 81" {
		t.Errorf("a newcomer's address: got %s", got)
	}
}
