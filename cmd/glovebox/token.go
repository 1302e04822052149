package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/internal/keyring"
	"github.com/glovebox-mcp/glovebox/internal/state"
	"github.com/glovebox-mcp/glovebox/internal/yamlfile"
)

func tokenCommand() *cobra.Command {
	cmd := group(
		"token",
		"Mint, narrow, inspect and revoke tokens",
		tokenMint(),
		tokenNarrow(),
		tokenInspect(),
		tokenRevoke(),
		tokenLift(),
	)
	cmd.Example = "  glovebox token mint --subject ci --tool run_command --mount app:review | glovebox token inspect -"
	return cmd
}

func tokenMint() *cobra.Command {
	cmd := &cobra.Command{
		Use: "mint", Short: "Sign a new token, which grants only what its flags name", Args: cobra.ExactArgs(0),
		Example: "  glovebox token mint --subject analyst --ttl 8h --tool '*' --mount data\n" +
			"  glovebox token mint --subject ci --tool run_command --host api.example.com --max-calls 200 --delegable",
	}
	subject := cmd.Flags().String("subject", "agent", "the caller's `NAME`; caps and quotas count against it")
	flags := addGrantFlags(cmd, "1h")
	return jsonFlag(cmd, func(p *printer, _ []string) error {
		grant, err := flags.grant()
		if err != nil {
			return err
		}
		cfg, err := config.Load(*flags.config)
		if err != nil {
			return err
		}
		ring, err := keyring.Open(cfg.Home, "token")
		if err != nil {
			return err
		}
		key, err := ring.Signer()
		if err != nil {
			return err
		}
		token, err := capabilities.Mint(key, capabilities.Claims{
			Issuer:    cfg.Tokens.Issuer,
			Subject:   *subject,
			Audience:  cfg.Tokens.Audience,
			TTL:       flags.lifetime(time.Hour),
			Grant:     grant,
			Delegable: flags.delegable,
		})
		if err != nil {
			return usageError{err}
		}
		return printToken(p, token)
	})
}

func tokenNarrow() *cobra.Command {
	cmd := &cobra.Command{
		Use: "narrow TOKEN", Short: "Make a token that grants less than a delegable one, offline", Args: cobra.ExactArgs(1),
		Long: "Make a token that grants less than a delegable one, with no server and no key.\n\n" +
			"What no flag names is inherited. A flag replaces its whole list, and '' leaves the list empty.\nWith - for TOKEN, it is read from the input.",
		Example: "  glovebox token narrow \"$TOKEN\" --holder reviewer --ttl 30m --tool read_file --mount app:ro\n" +
			"  glovebox token narrow - --holder offline --host '' --askable '' < token.txt",
	}
	holder := cmd.Flags().String("holder", "", "the `NAME` of who gets it; holders have separate sandboxes")
	flags := addGrantFlags(cmd, "")
	return jsonFlag(cmd, func(p *printer, args []string) error {
		grant, err := flags.grant()
		if err != nil {
			return err
		}
		token, err := tokenArgument(cmd, args[0])
		if err != nil {
			return err
		}
		if token, err = capabilities.Narrow(
			token,
			capabilities.Narrowing{Holder: *holder, TTL: flags.lifetime(0), Grant: grant, Delegable: flags.delegable},
		); err != nil {
			return err
		}
		return printToken(p, token)
	})
}

// printToken goes round the sanitizer, which would mask it.
func printToken(p *printer, token string) error {
	if !p.json {
		_, err := fmt.Fprintln(p, token)
		return err
	}
	a, err := capabilities.Inspect(token)
	if err != nil {
		return err
	}
	return printJSON(p, map[string]any{"token": token, "id": a.Links[len(a.Links)-1].ID, "expires": a.Expires})
}

// tokenArgument reads "-" from the input, which keeps a token out of the list of processes.
func tokenArgument(cmd *cobra.Command, argument string) (string, error) {
	if argument == "-" {
		data, err := io.ReadAll(io.LimitReader(cmd.InOrStdin(), yamlfile.MaxBytes+1))
		if err != nil {
			return "", err
		}
		if argument, err = yamlfile.Text("the input", data); err != nil {
			return "", err
		}
	}
	return strings.TrimPrefix(strings.TrimSpace(argument), "Bearer "), nil
}

func tokenInspect() *cobra.Command {
	cmd := &cobra.Command{
		Use: "inspect TOKEN", Short: "Show what a token grants, and whether this home's keys accept it", Args: cobra.ExactArgs(1),
		Example: "  glovebox token inspect \"$TOKEN\"\n  glovebox token inspect - --json < token.txt",
	}
	flags := configFlag(cmd)
	return jsonFlag(cmd, func(p *printer, args []string) error {
		token, err := tokenArgument(cmd, args[0])
		if err != nil {
			return err
		}
		a, err := capabilities.Inspect(token)
		if err != nil {
			return err
		}
		verdict, problem := "yes (revocation is not checked)", ""
		if err := verifyHere(*flags, token); err != nil {
			verdict, problem = "no: "+err.Error(), err.Error()
		}
		if p.json {
			return p.data(struct {
				*capabilities.Authority
				Verified bool   `json:"verified"`
				Problem  string `json:"problem,omitempty"`
			}{a, problem == "", problem})
		}
		p.line("Token of %s, from %s", a.Subject, a.Issuer)
		p.field("verifies", verdict)
		p.field("issued", localTime(a.IssuedAt))
		p.field("expires", localTime(a.Expires))
		p.field("owner", a.Owner)
		p.field("delegable", fmt.Sprint(a.Delegable))
		printGrant(p, a.Grant)
		for _, when := range a.Conditions {
			p.field("when", when)
		}
		for i, link := range a.Links {
			p.line("Link %d: %s", i+1, link.ID)
			if i > 0 {
				p.field("holder", a.Holders[i-1])
			}
			p.field("budget", amounts(link.Budget)...)
		}
		return nil
	})
}

// verifyHere reads the home's public keys, and creates nothing.
func verifyHere(flags config.Flags, token string) error {
	cfg, err := config.Load(flags)
	if err != nil {
		return err
	}
	ring, err := keyring.Open(cfg.Home, "token")
	if err != nil {
		return err
	}
	verifier, err := (&state.State{Config: cfg, TokenKeys: ring}).Verifier()
	if err != nil {
		return err
	}
	_, err = verifier.Verify(token)
	return err
}

func printGrant(p *printer, g capabilities.Grant) {
	if len(g.Tools) == 0 {
		g.Tools = []string{"(none)"}
	}
	p.field("tools", g.Tools...)
	p.field("mounts", pairs(g.Mounts, ":")...)
	p.field("hosts", g.Hosts...)
	p.field("secrets", g.Secrets...)
	p.field("askable", g.Askable...)
	p.field("limits", amounts(g.Limits)...)
}

func pairs[V any](m map[string]V, separator string) []string {
	var list []string
	for _, name := range slices.Sorted(maps.Keys(m)) {
		list = append(list, fmt.Sprintf("%s%s%v", name, separator, m[name]))
	}
	return list
}

// amounts lists a struct of numbers by their JSON names.
func amounts(numbers any) []string {
	var byName map[string]json.Number
	text, _ := json.Marshal(numbers)
	_ = json.Unmarshal(text, &byName)
	return pairs(byName, "=")
}

func tokenRevoke() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "revoke TOKEN | ID | --subject NAME",
		Short:   "End a token and all that were narrowed from it",
		Args:    cobra.MaximumNArgs(1),
		Example: "  glovebox token revoke \"$TOKEN\"\n  glovebox token revoke --subject ci",
	}
	subject := cmd.Flags().String("subject", "", "revoke all tokens issued to this `NAME` so far")
	return homeCommand(cmd, func(p *printer, s *state.State, args []string) error {
		if cmd.Flags().Changed("subject") == (len(args) == 1) {
			return wrongUse("give one of a token, a link's id and --subject")
		}
		if len(args) == 0 {
			if err := deskOf(s).RevokeSubject(cmd.Context(), *subject); err != nil {
				return err
			}
			return p.done(map[string]any{"subject": *subject}, "Revoked all tokens issued to %s so far.", *subject)
		}
		token, err := tokenArgument(cmd, args[0])
		if err != nil {
			return err
		}
		id, err := deskOf(s).Revoke(cmd.Context(), token)
		if err != nil {
			return err
		}
		return p.done(map[string]any{"id": id}, "Revoked %s and all tokens narrowed from it.", id)
	})
}

func tokenLift() *cobra.Command {
	cmd := &cobra.Command{
		Use: "lift SUBJECT", Short: "End a subject's suspension, and forget its violations", Args: cobra.ExactArgs(1),
		Example: "  glovebox token lift ci",
	}
	return homeCommand(cmd, func(p *printer, s *state.State, args []string) error {
		suspended, err := s.Store.Suspended(cmd.Context())
		if err = errors.Join(err, deskOf(s).Lift(cmd.Context(), args[0])); err != nil {
			return err
		}
		was, message := slices.Contains(suspended, args[0]), "%s was not suspended. Its violations are forgotten."
		if was {
			message = "%s is no longer suspended."
		}
		return p.done(map[string]any{"subject": args[0], "was_suspended": was}, message, args[0])
	})
}
