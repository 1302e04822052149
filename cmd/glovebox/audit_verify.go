package main

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/internal/keyring"
	"github.com/glovebox-mcp/glovebox/internal/state"
	"github.com/glovebox-mcp/glovebox/internal/yamlfile"
)

func auditVerify() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "verify",
		Short:   "Check that no record was changed, removed or added",
		Args:    cobra.ExactArgs(0),
		Example: "  glovebox audit verify\n  glovebox audit verify --checkpoint checkpoints.txt\n  glovebox audit verify --bundle march.zip --keys audit-keys.json",
	}
	flags, set := configFlag(cmd), cmd.Flags()
	keysFile := set.String("keys", "", "a `JWKS` file of the public keys to trust, in place of this home's")
	checkpoints := set.StringArray("checkpoint", nil, "a `CHECKPOINT` that the log must agree with, or a file of them")
	receipts := set.StringArray("receipt", nil, "a `RECEIPT` that the log must agree with, or a file of them")
	dir := set.String("dir", "", "check the copy of a log in this `DIR`")
	bundle := set.String("bundle", "", "check an export, in this `ZIP` file")
	return jsonFlag(cmd, func(p *printer, _ []string) (err error) {
		if set.Changed("dir") && set.Changed("bundle") {
			return wrongUse("give only one of --dir and --bundle")
		}
		var given audit.VerifyOptions
		if given.Anchors, err = readAnchors(append(*checkpoints, *receipts...)); err != nil {
			return err
		}
		if set.Changed("keys") {
			if given.Keys, err = readJWKS(*keysFile); err != nil {
				return err
			}
		}
		var report *audit.Report
		switch {
		case set.Changed("bundle"):
			report, err = verifyBundle(*bundle, given)
		case set.Changed("dir"):
			report, err = verifyDir(*dir, given)
		default:
			err = inHome(cmd, *flags, p, func(s *state.State) error {
				options, err := s.VerifyOptions(cmd.Context())
				if err != nil {
					return err
				}
				options.Anchors = given.Anchors
				if given.Keys != nil {
					options.Keys = given.Keys
				}
				report, err = audit.Verify(s.Volume, options)
				return err
			})
		}
		if err != nil {
			return err
		}
		return printVerification(p, report)
	})
}

var statementPattern = regexp.MustCompile(`gba1\.[^\s",]*`)

// readAnchors takes statements, and files that hold them in any layout.
func readAnchors(values []string) (anchors []string, err error) {
	for _, value := range values {
		text := value
		if !strings.HasPrefix(strings.TrimSpace(value), "gba1.") {
			data, err := os.ReadFile(value)
			if err != nil {
				return nil, fmt.Errorf("a checkpoint or receipt starts with gba1., or is in a file: %w", err)
			}
			if text, err = yamlfile.Text(value, data); err != nil { // which reads UTF-16, but only up to 1 MiB
				text = string(data)
			}
		}
		found := statementPattern.FindAllString(text, -1)
		if len(found) == 0 {
			return nil, fmt.Errorf("%s holds no checkpoint or receipt; `glovebox audit checkpoint` prints them", value)
		}
		anchors = append(anchors, found...)
	}
	return anchors, nil
}

func readJWKS(file string) (map[string]ed25519.PublicKey, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("--keys: %w", err)
	}
	text, err := yamlfile.Text(file, []byte(strings.ReplaceAll(string(data), "\t", " ")))
	if err != nil {
		return nil, err
	}
	keys, err := keyring.ParseJWKS([]byte(text))
	if err == nil && len(keys) == 0 {
		err = errors.New("it has no key")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w; `glovebox keys jwks --audit` prints the keys", file, err)
	}
	return keys, nil
}

func verifyBundle(path string, options audit.VerifyOptions) (*audit.Report, error) {
	volume, jwks, err := audit.OpenExport(path)
	if err != nil {
		return nil, err
	}
	defer volume.(io.Closer).Close()
	var warnings []audit.Finding
	if options.Keys == nil {
		if options.Keys, err = keyring.ParseJWKS(jwks); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		warnings = append(
			warnings,
			audit.Finding{
				Message: "the keys are the bundle's own, which shows only that it is consistent; to know who wrote it, pass --keys",
			},
		)
	}
	report, err := audit.Verify(volume, options)
	if err != nil {
		return nil, err
	}
	report.Warnings = append(report.Warnings, warnings...)
	return report, nil
}

func verifyDir(dir string, options audit.VerifyOptions) (*audit.Report, error) {
	if options.Keys == nil {
		home, err := config.Home()
		if err != nil {
			return nil, err
		}
		ring, err := keyring.Open(home, "audit")
		if err != nil {
			return nil, err
		}
		if !ring.Exists() {
			return nil, wrongUse(
				"this home has no audit key; pass --keys with what `glovebox keys jwks --audit` prints where the log was written",
			)
		}
		if options.Keys, err = ring.Keys(); err != nil {
			return nil, err
		}
	}
	report, err := audit.Verify(audit.Dir(dir), options)
	if err == nil && report.Chains == 0 {
		return nil, fmt.Errorf("%s holds no audit log; give the folder with the .jsonl files", dir)
	}
	return report, err
}

// printVerification fails the command if the report has a problem.
func printVerification(p *printer, report *audit.Report) error {
	if !p.json {
		for _, finding := range report.Problems {
			p.line("problem: %s", finding)
		}
		for _, finding := range report.Warnings {
			p.line("warning: %s", finding)
		}
	}
	verdict, pruned := "OK", ""
	if !report.OK() {
		verdict = "FAILED"
	}
	if report.Pruned > 0 {
		pruned = fmt.Sprintf(", %d pruned", report.Pruned)
	}
	err := p.done(struct {
		OK bool `json:"ok"`
		*audit.Report
	}{report.OK(), report}, "%s: %s in %s%s, %s, %s.", verdict, counted(report.Records, "record"), counted(report.Chains, "chain"), pruned,
		counted(len(report.Problems), "problem"), counted(len(report.Warnings), "warning"))
	if err == nil && !report.OK() {
		return exitCode(1)
	}
	return err
}

func auditCheckpoint() *cobra.Command {
	return homeCommand(&cobra.Command{
		Use: "checkpoint", Short: "Print each chain's latest signed checkpoint, to keep elsewhere", Args: cobra.ExactArgs(0),
		Example: "  glovebox audit checkpoint > checkpoints.txt\n  glovebox audit verify --checkpoint checkpoints.txt",
	}, func(p *printer, s *state.State, _ []string) error {
		checkpoints, err := audit.Checkpoints(s.Volume)
		switch {
		case err != nil:
			return err
		case len(checkpoints) == 0:
			return errors.New("the log is empty, so there is no checkpoint yet")
		case p.json:
			return printJSON(p, checkpoints)
		}
		// They parsed as base64url, so there is nothing to sanitize.
		_, err = fmt.Fprintln(p, strings.Join(checkpoints, "\n"))
		return err
	})
}

func auditExport() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "export FILE",
		Short:   "Write a period's records, the public keys and a report of gaps to a zip",
		Args:    cobra.ExactArgs(1),
		Example: "  glovebox audit export --since 2026-03-01 --until 2026-04-01 march.zip",
	}
	var period audit.Filter
	periodFlags(cmd, &period)
	return homeCommand(cmd, func(p *printer, s *state.State, args []string) error {
		options, err := s.VerifyOptions(cmd.Context())
		if err != nil {
			return err
		}
		file, err := os.OpenFile(args[0], os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return fmt.Errorf("%w; name a new file", err)
		}
		report, err := audit.Export(file, s.Volume, period.Since, period.Until, options, keyring.JWKS(options.Keys))
		if err = errors.Join(err, file.Close()); err != nil {
			os.Remove(args[0])
			return err
		}
		if !p.json {
			p.line("Wrote %s. Its report is of the whole log:", args[0])
		}
		return printVerification(p, report)
	})
}
