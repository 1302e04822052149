package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/server"
)

type httpFlags struct {
	address, metrics, certificate, key string
	plain                              bool
}

func serveCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "serve",
		Short:   "Serve MCP over stdio, or over HTTP",
		Args:    cobra.NoArgs,
		Example: "  glovebox serve --mount ~/src/app:review\n  glovebox serve --http 0.0.0.0:8443 --tls-cert cert.pem --tls-key key.pem",
	}
	flags, web := sandboxFlags(command), &httpFlags{}
	command.Flags().StringVar(&web.address, "http", "", "serve /mcp and /sse on `ADDR`; on loopback unless it names a host")
	command.Flags().StringVar(&web.certificate, "tls-cert", "", "the certificate's PEM `FILE`")
	command.Flags().StringVar(&web.key, "tls-key", "", "its key's PEM `FILE`")
	command.Flags().BoolVar(&web.plain, "plain-http", false, "allow HTTP without TLS off loopback, behind a proxy that adds it")
	command.Flags().StringVar(&web.metrics, "metrics", "", "serve Prometheus metrics on `ADDR`")
	command.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	command.RunE = func(cmd *cobra.Command, _ []string) error {
		c, err := config.Load(*flags)
		if err != nil {
			return err
		}
		if web.metrics != "" {
			c.Telemetry.Metrics = web.metrics
		}
		return serve(cmd.Context(), c, web)
	}
	return command
}

func serve(ctx context.Context, c *config.Config, web *httpFlags) error {
	// A client that has gone must not end the server before it has cleared up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	s, err := openService(ctx, c, newLogger(zerolog.InfoLevel), web.address != "")
	if err != nil {
		return err
	}
	defer s.close()
	if len(c.Sandbox.Require) > 0 {
		if err := s.Workspaces.Prove(ctx); err != nil {
			return err
		}
	}
	if err := s.serveMetrics(); err != nil {
		return err
	}
	if web.address != "" {
		return s.serveRemote(ctx, web)
	}
	token, err := s.localToken()
	if err != nil {
		return err
	}
	if err := s.Prepare(ctx, token()); err != nil {
		s.Log.Error().Err(err).Msg("every call will be refused")
	}
	return server.New(s.Gate, version()).ServeStdio(ctx, os.Stdin, os.Stdout, token)
}

func (s *service) serveMetrics() error {
	if s.Config.Telemetry.Metrics == "" {
		return nil
	}
	listener, err := s.listen(s.Config.Telemetry.Metrics)
	if err != nil {
		return fmt.Errorf("listening for metrics: %w", err)
	}
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", s.Telemetry.Handler())
	web := &http.Server{Handler: routes, ReadTimeout: 5 * time.Second, WriteTimeout: 30 * time.Second}
	go func() { _ = web.Serve(listener) }()
	s.undo = append(s.undo, func() { web.Close() })
	s.Log.Info().Str("metrics", listener.Addr().String()).Send()
	return nil
}

func (s *service) serveRemote(ctx context.Context, web *httpFlags) error {
	var certificate *tls.Certificate
	if web.certificate != "" {
		pair, err := tls.LoadX509KeyPair(web.certificate, web.key)
		if err != nil {
			return err
		}
		certificate = &pair
	}
	wanted, err := net.ResolveTCPAddr("tcp", withHost(web.address))
	if err != nil {
		return usageError{fmt.Errorf("--http: %w", err)}
	}
	if certificate == nil && !web.plain && !wanted.IP.IsLoopback() {
		return usageError{
			errors.New(
				"off loopback, tokens would cross the network in the clear; give --tls-cert and --tls-key, or --plain-http behind a proxy that adds TLS",
			),
		}
	}
	listener, err := s.listen(wanted.String())
	if err != nil {
		return err
	}
	defer listener.Close()
	if _, err := s.Workspaces.Describe(ctx); err != nil {
		return err
	}
	if s.State.Store.Shared() {
		address := listener.Addr().(*net.TCPAddr)
		host := cmp.Or(s.Config.Sandbox.Kubernetes.Address, os.Getenv("POD_IP"), address.IP.String())
		if net.ParseIP(host).IsUnspecified() {
			return usageError{
				errors.New("replicas must be able to reach each other; listen on one address, or set POD_IP to this server's"),
			}
		}
		s.Workspaces.Join(net.JoinHostPort(host, strconv.Itoa(address.Port)))
	}
	s.PrepareFor(capabilities.Grant{})
	s.Log.Info().Str("listening", listener.Addr().String()).Send()
	return server.New(s.Gate, version()).ServeRemote(ctx, listener, certificate)
}
