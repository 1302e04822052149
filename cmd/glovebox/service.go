package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/glovebox-mcp/glovebox/gate"
	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/internal/presence"
	"github.com/glovebox-mcp/glovebox/internal/state"
	"github.com/glovebox-mcp/glovebox/internal/telemetry"
	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/server/console"
)

// service is a gate with all that it stands on.
type service struct {
	*gate.Gate
	undo []func()

	mu        sync.Mutex
	listeners []netip.AddrPort
}

func newLogger(level zerolog.Level) zerolog.Logger {
	if chosen, err := zerolog.ParseLevel(os.Getenv("GLOVEBOX_LOG")); err == nil && chosen != zerolog.NoLevel {
		level = chosen
	}
	return zerolog.New(os.Stderr).Level(level).With().Timestamp().Logger()
}

func logFailures(log zerolog.Logger) func(string, error) {
	return func(what string, err error) { log.Error().Err(err).Msg(what) }
}

func openService(ctx context.Context, c *config.Config, log zerolog.Logger, remote bool) (_ *service, err error) {
	s := &service{listeners: []netip.AddrPort{netip.MustParseAddrPort(console.DefaultAddress)}}
	defer func() {
		if err != nil {
			s.close()
		}
	}()
	home, err := state.Open(ctx, c, logFailures(log))
	if err != nil {
		return nil, err
	}
	s.undo = append(s.undo, func() {
		if err := home.Close(); err != nil {
			log.Error().Err(err).Msg("closing the home")
		}
	})
	migrate(ctx, home, log)
	here, err := presence.Claim(c.Home)
	if err != nil {
		return nil, err
	}
	s.undo = append(s.undo, here.Release)
	measures, err := telemetry.New(ctx, c.Telemetry.Traces)
	if err != nil {
		return nil, err
	}
	cleaner := &cleaner{home: c.Home}
	s.undo = append(s.undo, measures.Close, cleaner.stop)
	s.Gate, err = gate.New(
		gate.Options{State: home, Log: log, Telemetry: measures, Server: here.ID, Remote: remote, Listeners: s.ownAddresses,
			Backend: func(ctx context.Context) (sandbox.Backend, error) {
				// The back end comes first: on cgroup v2 it needs the server to be alone in its cgroup.
				defer cleaner.start()
				return backends{c, here.ID}.open(ctx, c.Sandbox.Backend)
			}},
	)
	if err != nil {
		return nil, err
	}
	s.undo = append(s.undo, s.Gate.Close)
	return s, nil
}

func (s *service) close() {
	for _, undo := range slices.Backward(s.undo) {
		undo()
	}
}

func (s *service) ownAddresses() []netip.AddrPort {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.listeners)
}

// withHost puts an address that names no host on loopback.
func withHost(address string) string {
	if !strings.Contains(address, ":") {
		address = ":" + address
	}
	if address[0] == ':' {
		address = "127.0.0.1" + address
	}
	return address
}

// listen opens a listener that no sandbox may reach.
func (s *service) listen(address string) (net.Listener, error) {
	listener, err := net.Listen("tcp", withHost(address))
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listeners = append(s.listeners, listener.Addr().(*net.TCPAddr).AddrPort())
	return listener, nil
}

// localToken gives the token of a caller on this machine: the one that it was given, or else the server's own.
// A token file is read again while it may have been renewed.
func (s *service) localToken() (func() string, error) {
	tidy := func(token string) string { return strings.TrimSpace(strings.TrimPrefix(token, "\ufeff")) }
	given, hasToken := os.LookupEnv("GLOVEBOX_TOKEN")
	file, hasFile := os.LookupEnv("GLOVEBOX_TOKEN_FILE")
	read := s.OwnToken
	switch {
	case hasToken && hasFile:
		return nil, usageError{errors.New("set GLOVEBOX_TOKEN or GLOVEBOX_TOKEN_FILE, not both")}
	case hasToken:
		read = func() (string, error) { return tidy(given), nil }
	case hasFile:
		read = func() (string, error) {
			content, err := os.ReadFile(file)
			if err == nil && len(content) == 0 {
				time.Sleep(20 * time.Millisecond) // it may be in the middle of being rewritten
				content, err = os.ReadFile(file)
			}
			return tidy(string(content)), err
		}
	}
	if token, err := read(); err != nil {
		return nil, fmt.Errorf("getting the token: %w", err)
	} else if token == "" {
		return nil, errors.New("the token that was given is empty; give one from `glovebox token mint`, or unset the variable")
	}
	return func() string {
		token, _ := read()
		return token
	}, nil
}
