package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/glovebox-mcp/glovebox/cmd/glovebox/internal/advisor"
	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/policies"
)

func policyCommand() *cobra.Command {
	cmd := group(
		"policy",
		"Find out what a policy does before it is live",
		policyCheck(),
		policyTest(),
		policyExplain(),
		policyReplay(),
		policySuggest(),
	)
	cmd.Example = "  glovebox policy suggest > policy.yaml\n  glovebox policy test policy.yaml\n  glovebox policy replay policy.yaml"
	return cmd
}

// openPolicy loads the policy that args name, or else the config's.
func openPolicy(flags config.Flags, args []string) (*config.Config, *advisor.Advisor, *policies.Policy, error) {
	cfg, err := config.Load(flags)
	if err != nil {
		return nil, nil, nil, err
	}
	a, err := advisor.New(cfg)
	if err != nil {
		return nil, nil, nil, err
	}
	name := cfg.Policy
	if len(args) > 0 {
		name = args[0]
	}
	policy, err := a.Load(name)
	return cfg, a, policy, err
}

func policyCheck() *cobra.Command {
	cmd := &cobra.Command{
		Use: "check [FILE | PRESET]", Short: "Load a policy, and name the line of its first error", Args: cobra.MaximumNArgs(1),
		Example: "  glovebox policy check policy.yaml\n  glovebox policy check    # the config's",
	}
	flags := configFlag(cmd)
	return jsonFlag(cmd, func(p *printer, args []string) error {
		_, _, policy, err := openPolicy(*flags, args)
		if err != nil && p.json {
			return errors.Join(p.data(map[string]any{"ok": false, "error": err.Error()}), err)
		} else if err != nil {
			return err
		}
		tests := len(policy.Tests())
		return p.done(map[string]any{"ok": true, "policy": policy.Name(), "hash": policy.Hash(), "tests": tests},
			"%s is valid, and has %s. Its hash is %s.", policy.Name(), counted(tests, "test"), policy.Hash())
	})
}

func policyTest() *cobra.Command {
	cmd := &cobra.Command{
		Use: "test [FILE | PRESET]", Short: "Run the tests in a policy", Args: cobra.MaximumNArgs(1),
		Example: "  glovebox policy test policy.yaml\n  glovebox policy test strict --json",
	}
	flags := configFlag(cmd)
	return jsonFlag(cmd, func(p *printer, args []string) error {
		_, a, policy, err := openPolicy(*flags, args)
		if err != nil {
			return err
		}
		results, failed := a.Test(policy), 0
		for _, r := range results {
			if !r.Passed {
				failed++
			}
			switch {
			case r.Passed || p.json:
			case r.Error != "":
				p.line("FAIL %s:%d: %s: the call is invalid: %s", policy.Name(), r.Line, r.Name, r.Error)
			default:
				p.line(
					"FAIL %s:%d: %s: expected %s, got %s",
					policy.Name(),
					r.Line,
					r.Name,
					r.Expect,
					byRule(string(r.Got), r.Rule, r.Reason),
				)
			}
		}
		passed := len(results) - failed
		err = p.done(
			map[string]any{"passed": passed, "failed": failed, "tests": results},
			"%s: %d passed, %d failed.",
			counted(len(results), "test"),
			passed,
			failed,
		)
		if err == nil && failed > 0 {
			return exitCode(1)
		}
		return err
	})
}

func byRule(effect, rule, message string) string {
	if rule != "" {
		effect += " (rule " + rule + ")"
	}
	return strings.TrimSuffix(effect+": "+message, ": ")
}

func policyExplain() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain TOOL [KEY=VALUE... | JSON]",
		Short: "Show the decision for one call, which rules matched and why",
		Args:  cobra.MinimumNArgs(1),
		Example: "  glovebox policy explain run_command command='ls | wc -l' --policy strict\n" +
			"  glovebox policy explain write_file path=app/db/1.sql content=x --subject ci --policy policy.yaml",
	}
	flags := sandboxFlags(cmd)
	var caller policies.Caller
	cmd.Flags().StringVar(&caller.Subject, "subject", "local", "the caller's `NAME`; the self-signed token's by default")
	cmd.Flags().StringArrayVar(&caller.Holders, "holder", nil, "the `NAME` of a holder of its token")
	return jsonFlag(cmd, func(p *printer, args []string) error {
		given, err := callArguments(args[1:])
		if err != nil {
			return err
		}
		cfg, a, policy, err := openPolicy(*flags, nil)
		if err != nil {
			return err
		}
		caller.Issuer = cfg.Tokens.Issuer
		e, err := a.Explain(policy, args[0], given, caller)
		if err != nil {
			return usageError{err}
		}
		if p.json {
			return p.data(e)
		}
		p.line("%s", byRule(string(e.Effect), e.Rule, e.Message))
		if e.Operator {
			p.line("Only the operator can approve it.")
		}
		if e.Refusal != "" {
			p.line("The config refuses the call before the policy is asked: %s", e.Refusal)
		}
		var decoded strings.Builder
		if err := encodeLine(&decoded, e.Input.Args); err != nil {
			return err
		}
		p.line("Arguments as rules see them: %s", strings.TrimSpace(decoded.String()))
		for _, m := range e.Rules {
			p.line(
				"  %-8s %-5s %s (line %d): %s",
				map[bool]string{true: "matched", false: "no match"}[m.Matched],
				m.Effect,
				m.Rule,
				m.Line,
				m.Why,
			)
		}
		return nil
	})
}

// callArguments leaves values as text, which the tool coerces as it does a client's.
func callArguments(words []string) (map[string]any, error) {
	given := map[string]any{}
	if len(words) == 1 && strings.HasPrefix(strings.TrimSpace(words[0]), "{") {
		if err := json.Unmarshal([]byte(words[0]), &given); err != nil {
			return nil, usageError{fmt.Errorf("the arguments are not a JSON object: %w", err)}
		}
		return given, nil
	}
	for _, word := range words {
		key, value, found := strings.Cut(word, "=")
		if _, repeated := given[key]; !found || repeated {
			return nil, wrongUse("%.40q: give each argument once, as KEY=VALUE", word)
		}
		given[key] = value
	}
	return given, nil
}
