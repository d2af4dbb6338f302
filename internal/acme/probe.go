package acme

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"io"
	mathrand "math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"syscall"
	"time"
)

const probeTimeout = 5 * time.Second

// IsReached implements certs.Authority.
func (a *authority) IsReached(ctx context.Context, host string) bool {
	token := rand.Text()
	// The dot keeps the resolver from trying its search domains.
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		_, port, _ := net.SplitHostPort(address)
		dialer := net.Dialer{Resolver: resolverOf(a.options.Resolvers), Control: refuseLinkLocal}
		return dialer.DialContext(ctx, network, net.JoinHostPort(host+".", port))
	}
	client := http.Client{
		Timeout: probeTimeout,
		// A CA follows a redirect to HTTPS too, and can't expect a valid certificate there.
		Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}, //nolint:gosec // See above.
		CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
			isSameOverTLS := strings.Replace(next.URL.String(), ":443/", "/", 1) == "https://"+host+earlier[0].URL.Path
			if len(earlier) > 1 || !isSameOverTLS {
				return http.ErrUseLastResponse
			}
			return nil
		},
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+net.JoinHostPort(host, a.probePort)+"/.well-known/acme-challenge/"+token, nil)
	if err != nil {
		return false
	}
	request.Host = host
	request.Header.Set("User-Agent", userAgent)
	reply, err := client.Do(request)
	if err != nil {
		return false
	}
	defer reply.Body.Close()
	answer := token + "." + a.thumbprint
	body, err := io.ReadAll(io.LimitReader(reply.Body, int64(2*len(answer))))
	return err == nil && strings.TrimSpace(string(body)) == answer
}

// refuseLinkLocal keeps a job's host name from leading a probe to a cloud's metadata service.
func refuseLinkLocal(_, address string, _ syscall.RawConn) error {
	if to, err := netip.ParseAddrPort(address); err != nil || to.Addr().Unmap().IsLinkLocalUnicast() {
		return errors.New("no CA would reach this address")
	}
	return nil
}

// resolverOf returns a resolver that asks the given servers, or the system's resolver if there are none.
func resolverOf(servers []netip.AddrPort) *net.Resolver {
	if len(servers) == 0 {
		return net.DefaultResolver
	}
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		// The resolver dials anew for each of its attempts, so one server that is down fails only some look-ups.
		return new(net.Dialer).DialContext(ctx, network, servers[mathrand.IntN(len(servers))].String()) //nolint:gosec // No secret depends on it.
	}}
}
