package native_test

import (
	"bufio"
	"io"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/haproxy/native"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// lastWords relays a master socket, and ends HAProxy just before the reply to one command arrives.
func lastWords(t *testing.T, h *testbed.HAProxy, command string) (socket string) {
	socket = filepath.Join(testbed.Dir(t), "relay.sock")
	listener, err := net.Listen("unix", socket)
	testbed.Must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			line, _ := bufio.NewReader(conn).ReadString('\n')
			reply, _ := h.Master(strings.TrimSpace(line))
			if strings.Contains(line, command) {
				h.Stop()
			}
			_, _ = io.WriteString(conn, reply)
			conn.Close()
		}
	}()
	return socket
}

func TestTheDescriptorLimitOutlastsAnHAProxyThatEndsWhileItIsMeasured(t *testing.T) {
	t.Parallel()
	h := testbed.NewHAProxy(t)
	testbed.WriteFile(t, h.ConfigFile, testbed.BaseConfig+"frontend own\n  bind "+testbed.Loopback(testbed.Port(t))+"\n")
	h.Start()
	options := optionsFor(t, h)
	reopen := reopener(t, func() (*native.Target, error) { return native.New(options) })
	limitAfterARestart := func() int {
		surroundings, err := reopen().Surroundings(t.Context())
		if testbed.Must(t, err); surroundings.CheckLimit == nil {
			t.Fatal("there is no limit")
		}
		return *surroundings.CheckLimit
	}
	want := limitAfterARestart()

	options.MasterSocket = lastWords(t, h, "show servers state")
	for _, when := range []string{"as HAProxy ends", "while it is down"} {
		if got := limitAfterARestart(); got != want {
			t.Errorf("%s, the limit is %d, want %d", when, got, want)
		}
	}
}
