package acme

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/mholt/acmez/v3/acme"

	"github.com/haproxynomad/haproxy-nomad/internal/certs"
)

// Obtain implements certs.Authority.
func (a *authority) Obtain(ctx context.Context, request certs.Request) ([]byte, error) {
	if request.ByDNS && a.solverFault != nil {
		return nil, a.solverFault
	}
	ctx, told := withRetryAfter(ctx)
	account := acme.Account{PrivateKey: a.key, Location: request.AccountURL}
	order, err := a.place(ctx, account, request)
	if isProblem(err, acme.ProblemTypeAccountDoesNotExist) {
		return nil, fmt.Errorf("%w: %w", certs.ErrUnknownAccount, err)
	}
	if err != nil {
		return nil, &certs.Failure{Cause: err, RetryAfter: *told}
	}
	chain, err := a.complete(ctx, account, order, request)
	if err != nil {
		return nil, &certs.Failure{Cause: err, RetryAfter: *told, WasPlaced: true, WasNotReached: errors.Is(err, errNotReached)}
	}
	return chain, nil
}

// place creates an order at the CA. Where it can, it names the certificate that the order replaces, which exempts the order
// from Let's Encrypt's rate limits (RFC 9773).
func (a *authority) place(ctx context.Context, account acme.Account, request certs.Request) (acme.Order, error) {
	order := acme.Order{Identifiers: []acme.Identifier{{Type: "dns", Value: request.Host}}, Profile: a.options.Profile}
	directory, err := a.client.GetDirectory(ctx)
	if err != nil {
		return order, err
	}
	if request.Replaces == nil || directory.RenewalInfo == "" {
		return a.client.NewOrder(ctx, account, order)
	}
	replacing := order
	// Without an identifier, the order replaces nothing.
	replacing.Replaces, _ = acme.ARIUniqueIdentifier(request.Replaces)
	placed, err := a.client.NewOrder(ctx, account, replacing)
	// The CA refuses to replace another account's certificate, such as one from Traefik, or to replace one twice.
	if problem, is := errors.AsType[acme.Problem](err); is && problem.Status != http.StatusTooManyRequests && problem.Status != http.StatusServiceUnavailable {
		return a.client.NewOrder(ctx, account, order)
	}
	return placed, err
}

func (a *authority) complete(ctx context.Context, account acme.Account, order acme.Order, request certs.Request) ([]byte, error) {
	for _, url := range order.Authorizations {
		if err := a.authorize(ctx, account, url, request.ByDNS); err != nil {
			return nil, err
		}
	}
	order, err := a.client.FinalizeOrder(ctx, account, order, request.CSR)
	if err != nil {
		return nil, err
	}
	// The first chain is the CA's own choice.
	chains, err := a.client.GetCertificateChain(ctx, account, order.Certificate)
	if err != nil {
		return nil, err
	}
	return chains[0].ChainPEM, nil
}

var errNotReached = errors.New("the CA's HTTP challenge did not reach us")

// authorize proves our control of one name, unless the CA still has a valid authorization for it.
func (a *authority) authorize(ctx context.Context, account acme.Account, url string, byDNS bool) error {
	authorization, err := a.client.GetAuthorization(ctx, account, url)
	if err != nil || authorization.Status == acme.StatusValid {
		return err
	}
	wanted := acme.ChallengeTypeHTTP01
	if byDNS {
		wanted = acme.ChallengeTypeDNS01
	}
	at := slices.IndexFunc(authorization.Challenges, func(c acme.Challenge) bool { return c.Type == wanted })
	if at < 0 {
		return fmt.Errorf("the CA offers no %s challenge for %s", wanted, authorization.IdentifierValue())
	}
	// An HTTP challenge needs no preparation: HAProxy answers any challenge for this account by itself.
	challenge := authorization.Challenges[at]
	if byDNS {
		remove, err := a.solver.Publish(ctx, challenge.DNS01TXTRecordName()+".", challenge.DNS01KeyAuthorization())
		defer remove()
		if err != nil {
			return err
		}
	}
	if _, err := a.client.InitiateChallenge(ctx, account, challenge); err != nil {
		return err
	}
	authorization, err = a.client.PollAuthorization(ctx, account, authorization)
	if !byDNS && authorization.Status == acme.StatusInvalid && !isProblem(err, acme.ProblemTypeCAA) {
		return fmt.Errorf("%w: %w", errNotReached, err)
	}
	return err
}
