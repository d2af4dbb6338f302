package rig

import (
	"bytes"
	"net"
)

// AfterProxyHeader is a listener that serves only connections which start with a PROXY line.
type AfterProxyHeader struct{ net.Listener }

// Accept implements net.Listener.
func (l AfterProxyHeader) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		var line []byte
		for next := make([]byte, 1); err == nil && !bytes.HasSuffix(line, []byte("\n")); line = append(line, next[0]) {
			_, err = conn.Read(next)
		}
		if bytes.HasPrefix(line, []byte("PROXY ")) {
			return conn, nil
		}
		conn.Close()
	}
}
