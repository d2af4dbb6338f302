package rig

import (
	"bufio"
	"io"
	"net"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// Greeting is what the server of StartGreeter sends.
const Greeting = "220 not HTTP\n"

// StartGreeter runs a server that speaks first, as no HTTP server does.
func (s *Rig) StartGreeter() (address string) {
	listener, err := net.Listen("tcp", testbed.Loopback(testbed.Port(s)))
	testbed.Must(s, err)
	s.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = io.WriteString(conn, Greeting)
			conn.Close()
		}
	}()
	return listener.Addr().String()
}

// ReadGreeting gives the first line that a server sends, or the error.
func ReadGreeting(address string) string {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err.Error()
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
	line, _ := bufio.NewReader(conn).ReadString('\n')
	return line
}
