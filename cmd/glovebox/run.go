package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/glovebox-mcp/glovebox/gate"
	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/tools"
)

func runCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "run [CODE | -]",
		Short:   "Run code once through the gate, and pass on its output and exit code",
		Args:    cobra.MaximumNArgs(1),
		Example: "  glovebox run 'print(6*7)'\n  glovebox run -l bash --mount ~/exports 'wc -l exports/*'\n  glovebox run - < script.py",
	}
	flags := sandboxFlags(command)
	language := command.Flags().StringP("language", "l", "python", "python, javascript, bash or one from the config")
	timeout := command.Flags().Float64("timeout", 0, "stop it after this many `SECONDS`")
	asJSON := command.Flags().Bool("json", false, "print the whole result as JSON")
	command.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := config.Load(*flags)
		if err != nil {
			return err
		}
		code := strings.Join(args, "")
		if len(args) == 0 || code == "-" {
			content, err := io.ReadAll(io.LimitReader(cmd.InOrStdin(), int64(c.HTTP.MaxBody)+1))
			if err != nil || len(content) > int(c.HTTP.MaxBody) {
				return errors.Join(err, fmt.Errorf("the code must be readable, and at most %s", c.HTTP.MaxBody))
			}
			code = strings.ReplaceAll(strings.TrimPrefix(string(content), "\ufeff"), "\r\n", "\n")
		}
		reply, err := runOnce(cmd.Context(), c, map[string]any{"code": code, "language": *language, "timeout_seconds": *timeout})
		if err != nil {
			return err
		}
		if *asJSON {
			reply.Structured["receipt"] = reply.Receipt
			err = printJSON(cmd.OutOrStdout(), reply.Structured)
		} else {
			passOn(reply, cmd.OutOrStdout(), cmd.ErrOrStderr())
		}
		if err != nil {
			return err
		}
		return exitCodeOf(reply)
	}
	return command
}

func runOnce(ctx context.Context, c *config.Config, arguments map[string]any) (*gate.Reply, error) {
	// One call has no use for a pool, and a terminal can take more than a model.
	c.Sandbox.Pool = 0
	if c.Sandbox.Limits.Output == config.Default().Sandbox.Limits.Output {
		c.Sandbox.Limits.Output = 1 << 20
	}
	s, err := openService(ctx, c, newLogger(zerolog.WarnLevel), false)
	if err != nil {
		return nil, err
	}
	defer s.close()
	token, err := s.localToken()
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(arguments)
	return s.Call(
		ctx,
		gate.Request{Tool: "run_code", Arguments: encoded, Token: token(), Transport: "cli", Client: "glovebox run", Once: true},
	), err
}

func passOn(reply *gate.Reply, stdout, stderr io.Writer) {
	printed, _ := reply.Structured["stdout"].(string)
	complaints, _ := reply.Structured["stderr"].(string)
	io.WriteString(stdout, printed)
	io.WriteString(stderr, complaints)
	if message, ok := reply.Structured["message"]; ok {
		fmt.Fprintf(stderr, "glovebox: %s: %s\n", reply.Status, message)
	}
	notices, _ := reply.Structured["notices"].([]string)
	for _, notice := range notices {
		if !strings.HasPrefix(notice, "the interpreter ended") {
			fmt.Fprintln(stderr, "glovebox:", notice)
		}
	}
	if len(reply.Images) > 0 {
		fmt.Fprintf(stderr, "glovebox: %d images can't be shown here; save them in an rw mount\n", len(reply.Images))
	}
}

func exitCodeOf(reply *gate.Reply) exitCode {
	code, _ := reply.Structured["exit_code"].(int)
	switch {
	case code != 0 || reply.Status == tools.OK:
		return exitCode(code)
	case reply.Status == tools.Invalid:
		return 2
	}
	return 1
}
