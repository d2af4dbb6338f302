// Package probe makes one health check as HAProxy would, so that a healthy
// instance need not wait for HAProxy's next one.
package probe

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/slots"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
)

const maxReplyHead = 64 << 10

// Run checks an instance once. It returns nil if the check passes, slots.ErrRedirected if it passes only with a redirect, and
// otherwise the reason for the failure.
func Run(ctx context.Context, p slots.Probe) (result error) {
	for _, request := range options.RequestsOf(p.Check) {
		err := runOne(ctx, p, request)
		if err != nil && !errors.Is(err, slots.ErrRedirected) {
			return err
		}
		result = cmp.Or(result, err)
	}
	return result
}

func runOne(ctx context.Context, p slots.Probe, request options.CheckRequest) error {
	ctx, cancel := context.WithTimeout(ctx, p.Check.Timeout)
	defer cancel()
	link := p.Link
	if p.Check.Direct || p.Address != p.Member {
		link = plan.Link{TLS: p.Check.TLS, CAFile: link.CAFile}
	}
	if request.Host == "" && p.Check.OwnHost != "" {
		request.Host = p.Address.String()
	}
	conn, err := (&net.Dialer{KeepAlive: -1}).DialContext(ctx, "tcp", p.Address.String())
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	err = speak(ctx, conn, link, p.Check.Kind, request)
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("no answer to its check within %s", p.Check.Timeout)
	}
	return err
}

func speak(ctx context.Context, conn net.Conn, link plan.Link, kind plan.CheckKind, check options.CheckRequest) error {
	if link.ProxyProtocol != 0 {
		if _, err := io.WriteString(conn, proxyHeader(link.ProxyProtocol, conn)); err != nil {
			return err
		}
	}
	if link.TLS {
		secure := tls.Client(conn, tlsConfig(link))
		if err := secure.HandshakeContext(ctx); err != nil {
			return err
		}
		conn = secure
	}
	if kind != plan.CheckHTTP {
		return nil
	}
	host := cmp.Or(check.Host, convention.DefaultCheckHost)
	request, err := http.NewRequestWithContext(ctx, check.Method, "http://"+host+check.Path, strings.NewReader(check.Body))
	if err != nil {
		return err
	}
	for _, header := range check.Header {
		request.Header.Add(header[0], header[1])
	}
	request.Header.Set("User-Agent", cmp.Or(request.UserAgent(), convention.CheckAgent))
	exchange := http1
	if link.H2 {
		exchange = http2
	}
	status, err := exchange(conn, request)
	if err == nil && slots.IsInconclusive(status) {
		return slots.ErrRedirected
	}
	if err == nil && status/100 != 2 {
		return slots.StatusError{Method: check.Method, Path: check.Path, Status: status}
	}
	return err
}

func http1(conn net.Conn, request *http.Request) (int, error) {
	request.Close = true
	if err := request.Write(conn); err != nil {
		return 0, err
	}
	reply, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, maxReplyHead)), request)
	if err != nil {
		return 0, err
	}
	// Close the connection first, or closing the body would wait until the whole body has arrived.
	conn.Close()
	reply.Body.Close()
	return reply.StatusCode, nil
}

func http2(conn net.Conn, request *http.Request) (int, error) {
	transport := &http.Transport{
		// The wrapper hides from net/http that the connection may be TLS already.
		DialContext: func(context.Context, string, string) (net.Conn, error) { return struct{ net.Conn }{conn}, nil },
		Protocols:   new(http.Protocols),
	}
	transport.Protocols.SetUnencryptedHTTP2(true)
	defer transport.CloseIdleConnections()
	reply, err := transport.RoundTrip(request)
	if err != nil {
		return 0, err
	}
	reply.Body.Close()
	return reply.StatusCode, nil
}

func proxyHeader(version int, conn net.Conn) string {
	if version == 2 {
		// The signature, then the LOCAL command, which is meant for health checks.
		return "\r\n\r\n\x00\r\nQUIT\n\x20\x00\x00\x00"
	}
	from, to := conn.LocalAddr().(*net.TCPAddr), conn.RemoteAddr().(*net.TCPAddr)
	family := "TCP6"
	if to.IP.To4() != nil {
		family = "TCP4"
	}
	return fmt.Sprintf("PROXY %s %s %s %d %d\r\n", family, from.IP, to.IP, from.Port, to.Port)
}

// tlsConfig returns a config that verifies a certificate as HAProxy does for a server without SNI: the chain, but not the name.
// Without a CAFile, it accepts any certificate.
func tlsConfig(link plan.Link) *tls.Config {
	config := &tls.Config{InsecureSkipVerify: true, MinVersion: tls.VersionTLS12}
	if link.H2 {
		config.NextProtos = []string{"h2"}
	}
	if link.CAFile == "" {
		return config
	}
	config.VerifyConnection = func(state tls.ConnectionState) error {
		pem, err := os.ReadFile(link.CAFile)
		if err != nil {
			return err
		}
		options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
		options.Roots.AppendCertsFromPEM(pem)
		for _, certificate := range state.PeerCertificates[1:] {
			options.Intermediates.AddCert(certificate)
		}
		_, err = state.PeerCertificates[0].Verify(options)
		return err
	}
	return config
}

// Limit returns how many probes may run at once. Each probe holds a file descriptor, so the limit leaves most of the process's
// descriptors for other work.
func Limit() int {
	const most = 2048
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) != nil {
		return most
	}
	return int(min(most, max(files.Cur/4, 16)))
}
