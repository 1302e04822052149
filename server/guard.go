package server

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/gate"
	"github.com/glovebox-mcp/glovebox/gate/oidc"
	"github.com/glovebox-mcp/glovebox/internal/store"
	"github.com/glovebox-mcp/glovebox/workspace"
)

func hostOnly(hostPort string) string {
	if host, _, err := net.SplitHostPort(hostPort); err == nil {
		return strings.ToLower(host)
	}
	return strings.ToLower(strings.Trim(hostPort, "[]"))
}

// knownHost stops DNS rebinding. An address can't be rebound, so any is taken where the listener is public.
func (t *site) knownHost(header string) bool {
	host := hostOnly(header)
	if address, err := netip.ParseAddr(host); err == nil && (address.IsLoopback() || !t.loopback) || host == "localhost" {
		return true
	}
	own, _ := url.Parse(t.url)
	return slices.ContainsFunc(
		append([]string{own.Host}, t.config.Hosts...),
		func(known string) bool { return hostOnly(known) == host },
	)
}

// sameSite refuses a foreign Host or Origin, and answers the preflights of the origins that are listed.
func (t *site) sameSite(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !t.knownHost(r.Host) {
			refuse(w, http.StatusForbidden, "forbidden", "this Host is not known here; the operator can add it to http.hosts")
			return
		}
		if origin := r.Header.Get("Origin"); origin != "" && origin != "http://"+r.Host && origin != "https://"+r.Host {
			if !slices.ContainsFunc(
				t.config.Origins,
				func(listed string) bool { return strings.EqualFold(strings.TrimSuffix(listed, "/"), origin) },
			) {
				refuse(
					w,
					http.StatusForbidden,
					"forbidden",
					"this Origin is not allowed; the operator can add it to http.origins",
				)
				return
			}
			w.Header().Set("Vary", "Origin")
			w.Header().Set("Access-Control-Allow-Origin", origin)
			w.Header().Set("Access-Control-Expose-Headers", "Mcp-Session-Id, WWW-Authenticate, Glovebox-Receipt")
			if r.Method == http.MethodOptions {
				w.Header().Set("Access-Control-Allow-Methods", "GET, POST, PUT, DELETE")
				w.Header().Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
				w.WriteHeader(http.StatusNoContent)
				return
			}
		}
		next.ServeHTTP(w, r)
	})
}

// caller is who sent an HTTP request.
type caller struct {
	*capabilities.Authority
	token, tenant string
}

// urlFor is the server's address as this client knows it. The Host has passed sameSite.
func (t *site) urlFor(r *http.Request) string {
	if t.config.URL != "" {
		return t.url
	}
	return t.peers.scheme + "://" + r.Host
}

func (t *site) challenge(w http.ResponseWriter, r *http.Request, status int, code, description string) {
	resource := "/mcp"
	if r.URL.Path == "/sse" || r.URL.Path == "/message" {
		resource = "/sse"
	}
	value := fmt.Sprintf("Bearer resource_metadata=%q", t.urlFor(r)+metadataPath+resource)
	if code != "" {
		value += fmt.Sprintf(", error=%q", code)
	}
	w.Header().Set("WWW-Authenticate", value)
	if code == "" {
		code = "unauthorized"
	}
	refuse(w, status, code, description)
}

func (t *site) authenticated(transport string, next func(http.ResponseWriter, *http.Request, caller)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		token = strings.TrimSpace(token)
		if !strings.EqualFold(scheme, "Bearer") {
			token = ""
		}
		a, err := t.gate.Authenticate(r.Context(), token, transport)
		outage, keyless := errors.AsType[*oidc.Outage](err)
		if keyless && outage.Cause != nil {
			t.gate.Log.Error().Err(outage.Cause).Msg("the identity provider's keys can't be fetched")
		}
		switch {
		case err == nil && len(a.Grant.Tools) > 0:
			w.Header().Del("Connection")
			next(w, r, caller{a, token, workspace.Tenant(a)})
		case err == nil:
			t.challenge(w, r, http.StatusForbidden, "insufficient_scope", "the token grants no tool")
		case errors.Is(err, store.ErrSuspended):
			t.challenge(w, r, http.StatusForbidden, "insufficient_scope", err.Error())
		case token == "":
			t.challenge(w, r, http.StatusUnauthorized, "", "send a token as `Authorization: Bearer TOKEN`")
		case errors.Is(err, gate.ErrUnauthenticated) && !keyless:
			t.challenge(w, r, http.StatusUnauthorized, "invalid_token", err.Error())
		default:
			w.Header().Set("Retry-After", "5")
			refuse(w, http.StatusServiceUnavailable, "unavailable", "the token can't be checked now")
		}
	})
}

func (t *site) metadata(w http.ResponseWriter, r *http.Request) {
	resource := r.PathValue("resource")
	if !slices.Contains([]string{"", "mcp", "sse"}, resource) {
		http.NotFound(w, r)
		return
	}
	document := map[string]any{
		"resource":                 strings.TrimSuffix(t.urlFor(r)+"/"+resource, "/"),
		"resource_name":            "Glovebox",
		"bearer_methods_supported": []string{"header"},
	}
	if issuer := t.gate.Config.OIDC.Issuer; issuer != "" {
		document["authorization_servers"] = []string{issuer}
	}
	writeJSON(w, http.StatusOK, document)
}
