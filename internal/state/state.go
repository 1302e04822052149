// Package state opens what the servers of one home share: keys, the store and the audit log.
package state

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/internal/keyring"
	"github.com/glovebox-mcp/glovebox/internal/store"
)

// State is an open home.
type State struct {
	Config               *config.Config
	Store                *store.Store
	TokenKeys, AuditKeys *keyring.Ring
	Volume               audit.Volume
	Log                  *audit.Writer
}

// Open makes the home if need be. failed hears of each write that fails with no caller waiting for it.
func Open(ctx context.Context, c *config.Config, failed func(what string, err error)) (*State, error) {
	if err := os.MkdirAll(c.Home, 0o700); err != nil {
		return nil, fmt.Errorf("making Glovebox's home (set GLOVEBOX_HOME to a folder that you can write): %w", err)
	}
	s := &State{Config: c, Volume: audit.Dir(filepath.Join(c.Home, "audit"))}
	var err error
	if s.TokenKeys, err = keyring.Open(c.Home, "token"); err != nil {
		return nil, err
	}
	if s.AuditKeys, err = keyring.Open(c.Home, "audit"); err != nil {
		return nil, err
	}
	dsn := os.Getenv(c.Storage.DatabaseEnv)
	if c.Storage.DatabaseEnv != "" && dsn == "" {
		return nil, fmt.Errorf("storage.database_from_env names %s, which is not set", c.Storage.DatabaseEnv)
	}
	if s.Store, err = store.Open(ctx, c.Home, dsn); err != nil {
		return nil, err
	}
	s.Store.Failed = failed
	if s.Store.Shared() {
		s.Volume = s.Store.AuditVolume()
	}
	s.Log = audit.NewWriter(audit.Options{
		Volume: s.Volume, Key: s.AuditKeys.Signer, SegmentBytes: int64(c.Audit.SegmentSize), Retain: c.Audit.Retain.D(),
		Register: func(chain string) error {
			return briefly(func(ctx context.Context) error { return s.Store.RegisterChain(ctx, chain) })
		},
		// A missed anchor is made good by the next.
		Anchored: func(chain, checkpoint string) {
			if err := briefly(
				func(ctx context.Context) error { return s.Store.AnchorChain(ctx, chain, checkpoint) },
			); err != nil {
				failed("anchoring the audit log in the store", err)
			}
		},
		Failed: func(err error) { failed("a write to the audit log failed", err) },
	})
	return s, nil
}

func briefly(work func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return work(ctx)
}

// Verifier accepts tokens signed by the home's keys, or by those under tokens.trust.
func (s *State) Verifier() (*capabilities.Verifier, error) {
	trusted := map[string]ed25519.PublicKey{}
	for _, file := range s.Config.Tokens.Trust {
		content, err := os.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("tokens.trust: %w", err)
		}
		keys, err := keyring.ParseJWKS(content)
		if err != nil {
			return nil, fmt.Errorf("tokens.trust: %s: %w", file, err)
		}
		maps.Copy(trusted, keys)
	}
	return capabilities.NewVerifier(s.Config.Tokens.Issuer, s.Config.Tokens.Audience, func(kid string) (ed25519.PublicKey, bool) {
		if key, ok := trusted[kid]; ok {
			return key, true
		}
		return s.TokenKeys.Public(kid)
	}), nil
}

// VerifyOptions are the home's audit keys and its register of chains.
func (s *State) VerifyOptions(ctx context.Context) (audit.VerifyOptions, error) {
	keys, keysErr := s.AuditKeys.Keys()
	chains, chainsErr := s.Store.Chains(ctx)
	return audit.VerifyOptions{Keys: keys, Chains: chains}, errors.Join(keysErr, chainsErr)
}

// Close seals the log and closes the store.
func (s *State) Close() error { return errors.Join(s.Log.Close(), s.Store.Close()) }
