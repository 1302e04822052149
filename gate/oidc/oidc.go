// Package oidc turns an identity provider's tokens into authorities, by the config's CEL.
package oidc

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/MicahParks/keyfunc/v3"
	"github.com/golang-jwt/jwt/v5"
	"golang.org/x/time/rate"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/policies"
)

const (
	longestToken = 16 << 10
	// skew is how far the provider's clock may be ahead. Expiry gets none.
	skew = 30 * time.Second
)

type mapping = func(claims map[string]any) (any, error)

// Provider verifies one provider's tokens. Its keys are fetched when the first token comes.
type Provider struct {
	config                 config.OIDC
	subject, holder, grant mapping
	parser                 *jwt.Parser
	ctx                    context.Context
	stop                   context.CancelFunc

	mu      sync.Mutex
	keys    keyfunc.Keyfunc
	triedAt time.Time
}

// New returns nil when no provider is configured.
func New(c config.OIDC) (*Provider, error) {
	if c.Issuer == "" {
		return nil, nil
	}
	p := &Provider{
		config: c,
		parser: jwt.NewParser(
			jwt.WithIssuer(c.Issuer),
			jwt.WithAudience(c.Audience),
			jwt.WithExpirationRequired(),
			jwt.WithStrictDecoding(),
			jwt.WithIssuedAt(),
			jwt.WithLeeway(skew),
			jwt.WithValidMethods(strings.Fields("RS256 RS384 RS512 PS256 PS384 PS512 ES256 ES384 ES512 EdDSA")),
		),
	}
	for _, field := range []struct {
		key, expression string
		compiled        *mapping
	}{{"subject", c.Subject, &p.subject}, {"holder", cmp.Or(c.Holder, `""`), &p.holder}, {"grant", c.Grant, &p.grant}} {
		var err error
		*field.compiled, err = policies.CompileClaims(field.expression)
		if err != nil {
			return nil, fmt.Errorf("oidc.%s: %w", field.key, err)
		}
	}
	if err := errors.Join(secure(c.Issuer), secure(cmp.Or(c.JWKS, c.Issuer))); err != nil {
		return nil, err
	}
	p.ctx, p.stop = context.WithCancel(context.Background())
	return p, nil
}

// secure refuses keys that would come over a network in the clear.
func secure(address string) error {
	parsed, err := url.Parse(address)
	if err != nil {
		return err
	}
	if ip, _ := netip.ParseAddr(
		parsed.Hostname(),
	); parsed.Scheme != "https" && !ip.IsLoopback() &&
		parsed.Hostname() != "localhost" {
		return fmt.Errorf("oidc: %s must be https", address)
	}
	return nil
}

// Close stops refreshing the keys.
func (p *Provider) Close() {
	if p != nil {
		p.stop()
	}
}

// Outage says that no token can be checked now. Cause is for the operator's log and not for the caller. It is
// nil while the next attempt is not yet due.
type Outage struct{ Cause error }

func (*Outage) Error() string {
	return "the identity provider's keys can't be fetched; try again shortly"
}

var client = &http.Client{CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
	if len(earlier) > 5 {
		return errors.New("too many redirects")
	}
	return secure(next.URL.String())
}}

func (p *Provider) keySet(ctx context.Context) (keyfunc.Keyfunc, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.keys != nil {
		return p.keys, nil
	}
	if time.Since(p.triedAt) < 5*time.Second {
		return nil, &Outage{}
	}
	defer func() { p.triedAt = time.Now() }()
	address, err := p.discover(ctx)
	if err != nil {
		return nil, &Outage{err}
	}
	// An unknown key id asks for the keys again, but a flood of them must not reach the provider or wait for it.
	refreshing, stop := context.WithCancel(p.ctx)
	defer func() {
		if p.keys == nil {
			stop()
		}
	}()
	keys, err := keyfunc.NewDefaultOverrideCtx(refreshing, []string{address}, keyfunc.Override{
		Client: client, NoErrorReturnFirstHTTPReq: new(false),
		HTTPTimeout: 10 * time.Second, RefreshInterval: 10 * time.Minute,
		RefreshUnknownKID: rate.NewLimiter(rate.Every(30*time.Second), 2), RateLimitWaitMax: 5 * time.Second,
	})
	if err != nil {
		return nil, &Outage{err}
	}
	p.keys = keys
	return keys, nil
}

func (p *Provider) discover(ctx context.Context) (string, error) {
	if p.config.JWKS != "" {
		return p.config.JWKS, nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(
		ctx,
		http.MethodGet,
		strings.TrimSuffix(p.config.Issuer, "/")+"/.well-known/openid-configuration",
		nil,
	)
	if err != nil {
		return "", err
	}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	var document struct {
		Issuer string
		JWKS   string `json:"jwks_uri"`
	}
	if json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&document) != nil || document.Issuer != p.config.Issuer {
		return "", errors.New("its discovery document is missing, or names another issuer")
	}
	return document.JWKS, secure(document.JWKS)
}

// Verify checks a token and maps its claims. Errors never quote the token.
func (p *Provider) Verify(ctx context.Context, token string) (*capabilities.Authority, error) {
	if len(token) > longestToken {
		return nil, errors.New("it is longer than 16 KiB")
	}
	keys, err := p.keySet(ctx)
	if err != nil {
		return nil, err
	}
	claims := jwt.MapClaims{}
	if _, err := p.parser.ParseWithClaims(token, claims, keys.KeyfuncCtx(ctx)); errors.Is(err, jwt.ErrTokenExpired) {
		return nil, capabilities.ErrExpired
	} else if err != nil {
		return nil, errors.New("it is not the identity provider's, or not meant for this server")
	}
	a := &capabilities.Authority{Issuer: p.config.Issuer}
	if err := p.mapClaims(a, claims); err != nil {
		return nil, err
	}
	expires, _ := claims.GetExpirationTime()
	a.Expires = expires.Time
	if !time.Now().Before(a.Expires) {
		return nil, capabilities.ErrExpired
	}
	if issued, _ := claims.GetIssuedAt(); issued != nil {
		a.IssuedAt = issued.Time
	}
	id := func(parts ...any) string { return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", parts))) }
	// The budget hangs on the subject and the period, so a refreshed token finds it as it was.
	period := time.Now().Truncate(p.config.BudgetPeriod.D())
	a.Links = []capabilities.Link{
		{
			ID:      id(a.Issuer, a.Subject, period.UTC().String()),
			Budget:  a.Grant.Budget,
			Expires: period.Add(p.config.BudgetPeriod.D()),
		},
		{ID: id(token[:strings.LastIndexByte(token, '.')]), Expires: a.Expires},
	}
	a.Owner = capabilities.OwnerOf(a.Issuer, a.Subject, a.Holders, a.Grant, a.Conditions)
	return a, nil
}

func (p *Provider) mapClaims(a *capabilities.Authority, claims map[string]any) error {
	subject, subjectErr := p.subject(claims)
	holder, holderErr := p.holder(claims)
	grant, grantErr := p.grant(claims)
	if err := errors.Join(subjectErr, holderErr, grantErr); err != nil {
		return fmt.Errorf("its claims don't fit the oidc settings: %w", err)
	}
	name, isName := holder.(string)
	a.Subject, _ = subject.(string)
	if a.Subject == "" || len(a.Subject) > 256 || !isName || len(name) > 256 ||
		strings.ContainsFunc(a.Subject+name, unicode.IsControl) {
		return errors.New("oidc.subject and oidc.holder must give strings of up to 256 bytes, with no control character")
	}
	if name != "" {
		a.Holders = []string{name}
	}
	encoded, err := json.Marshal(grant)
	if err == nil {
		a.Grant, err = capabilities.ParseGrant(encoded)
	}
	if err != nil {
		return fmt.Errorf("oidc.grant: %w", err)
	}
	if a.Grant.When != "" {
		a.Conditions, a.Grant.When = []string{a.Grant.When}, ""
	}
	return nil
}
