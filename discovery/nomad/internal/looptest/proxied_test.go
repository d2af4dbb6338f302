package looptest

import (
	"bufio"
	"io"
	"net"
	"strings"
)

// proxiedListener hangs up on a connection that does not start with a PROXY header.
type proxiedListener struct {
	net.Listener
	signature string
}

func (l proxiedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return &proxiedConn{Conn: conn, signature: l.signature}, err
}

type proxiedConn struct {
	net.Conn
	signature string
	rest      *bufio.Reader
}

func (c *proxiedConn) Read(buffer []byte) (int, error) {
	if c.rest == nil {
		c.rest = bufio.NewReader(c.Conn)
		head, err := c.rest.Peek(16)
		switch {
		case err != nil || !strings.HasPrefix(string(head), c.signature):
			c.Close()
			return 0, io.EOF
		case c.signature == "PROXY ":
			_, _ = c.rest.ReadString('\n')
		default:
			_, _ = c.rest.Discard(16 + int(head[14])<<8 + int(head[15]))
		}
	}
	return c.rest.Read(buffer)
}
