// Package console serves the operator's web page, over all servers that share a store and a log.
//
// The invariants:
//
//   - It listens on loopback only, and answers only under a loopback name.
//   - All data and every act need a key made for this run. It travels in a header, never in a
//     cookie or a request's URL, and no token stands in for it.
//   - What a browser marks as coming from another origin is refused, key or no key.
//   - The page loads nothing from elsewhere and never parses data as markup. Its content security
//     policy makes the browser enforce both.
//   - It changes nothing except through the Desk, which records each act.
package console

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/internal/operator"
)

// DefaultAddress is where the console listens unless told otherwise.
const DefaultAddress = "127.0.0.1:7469"

// Options says what a Console shows and acts on. All are required.
type Options struct {
	Desk   *operator.Desk
	Volume audit.Volume
	Verify func(context.Context) (*audit.Report, error)
}

// A Console is bound to its address from Listen until Serve returns.
type Console struct {
	listener net.Listener
	key      string
	desk     *operator.Desk
	index    *index
	verifier *verifier
}

// Listen binds a loopback address, or DefaultAddress if addr is empty. Port 0 picks a free port.
func Listen(addr string, o Options) (*Console, error) {
	if o.Desk == nil || o.Volume == nil || o.Verify == nil {
		return nil, errors.New("the console needs a Desk, a Volume and a Verify function")
	}
	addr = cmp.Or(addr, DefaultAddress)
	host, port, err := net.SplitHostPort(addr)
	if err != nil || !isLoopback(host) {
		return nil, fmt.Errorf(
			"the console listens on loopback only, not on %q; give an address like %s, and use an SSH tunnel from elsewhere",
			addr,
			DefaultAddress,
		)
	}
	if strings.EqualFold(host, "localhost") {
		host = "127.0.0.1" // a hosts file could say otherwise
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(host, port))
	if err != nil {
		return nil, fmt.Errorf("start the console: %w; choose another address with --listen", err)
	}
	return &Console{
		listener: listener, key: rand.Text(), desk: o.Desk,
		index: newIndex(o.Volume, maxCalls), verifier: &verifier{verify: o.Verify},
	}, nil
}

// URL is the address to open. Its fragment holds the key, so it is a secret while the console runs.
func (c *Console) URL() string { return "http://" + c.listener.Addr().String() + "/#key=" + c.key }

// Serve answers until ctx ends, lets acts in progress finish, and then returns nil.
func (c *Console) Serve(ctx context.Context) error {
	server := &http.Server{
		Handler:           c.routes(ctx),
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       30 * time.Second,
		IdleTimeout:       time.Minute,
		MaxHeaderBytes:    64 << 10,
	}
	c.index.follow()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(c.listener) }()
	select {
	case err := <-failed:
		return fmt.Errorf("serve the console: %w", err)
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	if server.Shutdown(grace) != nil {
		server.Close()
	}
	<-failed
	return nil
}
