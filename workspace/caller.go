package workspace

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/store"
	"github.com/glovebox-mcp/glovebox/workspace/storage"
)

// Caller is who makes a call. Nothing in the config has a say in which workspaces are its own.
type Caller struct {
	Authority *capabilities.Authority
	// SelfSigned is set for the token that the server signs for itself. Its grant is the config's, so its
	// workspaces go by the MCP client's name.
	SelfSigned bool
	Client     string
}

const (
	selfSignedPrefix = "self-"
	// earlierSelfSigned owns what the self-signed token stored before clients were told apart. Any client finds it.
	earlierSelfSigned = selfSignedPrefix + "earlier"
	// ServerPrefix starts the name of a wrapped server's workspace. No caller can spell it.
	ServerPrefix = "server:"
)

// Tenant names an issuer and subject, which caps and quotas count against.
func Tenant(a *capabilities.Authority) string { return tenantOf(a.Issuer, a.Subject) }

func tenantOf(issuer, subject string) string {
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(issuer+"\x00"+subject)))
}

// These do not follow tokens.issuer, as editing that must not hide work.
var (
	selfSignedCaller = store.Caller{Issuer: "glovebox", Subject: "local"}
	selfSignedTenant = tenantOf(selfSignedCaller.Issuer, selfSignedCaller.Subject)
)

func (c Caller) storeCaller() store.Caller {
	if c.SelfSigned {
		return selfSignedCaller
	}
	return store.CallerOf(c.Authority)
}

func (c Caller) tenant() string {
	if c.SelfSigned {
		return selfSignedTenant
	}
	return Tenant(c.Authority)
}

// Owner is the same for all tokens that share workspaces. Expiry, limits and budgets play no part.
func (c Caller) Owner() string {
	a := c.Authority
	switch {
	case c.SelfSigned:
		return selfSignedPrefix + storage.Digest(c.Client)
	case a.Grant.Limits == capabilities.Limits{} && a.Grant.Budget == capabilities.Budget{}:
		return a.Owner
	}
	return capabilities.OwnerOf(a.Issuer, a.Subject, a.Holders, c.grant(), a.Conditions)
}

// owners lists whose stored work is the caller's own.
func (c Caller) owners() []string {
	if c.SelfSigned {
		return []string{c.Owner(), earlierSelfSigned}
	}
	return []string{c.Owner()}
}

func (c Caller) grant() capabilities.Grant {
	grant := c.Authority.Grant
	grant.Limits, grant.Budget = capabilities.Limits{}, capabilities.Budget{}
	return grant
}

// sign writes the caller into a workspace's record.
func (c Caller) sign(r *storage.Record) {
	a := c.Authority
	r.Tenant, r.Owner, r.Issuer, r.Subject = c.tenant(), c.Owner(), a.Issuer, a.Subject
	r.SelfSigned = c.SelfSigned
	if c.SelfSigned {
		r.Client = c.Client
	} else {
		r.Holders, r.Grant, r.Conditions = a.Holders, c.grant(), a.Conditions
	}
}

// sees reports whether the caller may list a workspace of its tenant, and copy from it. offered holds the real
// path of each folder that the server offers, and whether it can be written.
func (c Caller) sees(r storage.Record, offered map[string]bool) bool {
	a := c.Authority
	switch {
	case r.Damage != "" || r.SelfSigned != c.SelfSigned || strings.HasPrefix(r.Name, ServerPrefix):
		return false
	case slices.Contains(c.owners(), r.Owner):
		return true
	case c.SelfSigned:
		// Another client's, from the same project, and with nothing from a folder that this server lacks.
		for folder := range r.Folders {
			if _, has := offered[folder]; !has {
				return false
			}
		}
		return r.SharesWritable(offered)
	}
	bindsOnlyCaller := func(condition string) bool { return !slices.Contains(r.Conditions, condition) }
	return r.Owner != "" && r.Issuer == a.Issuer && r.Subject == a.Subject &&
		len(a.Holders) <= len(r.Holders) && slices.Equal(a.Holders, r.Holders[:len(a.Holders)]) &&
		!slices.ContainsFunc(a.Conditions, bindsOnlyCaller) && a.Grant.Covers(r.Grant)
}
