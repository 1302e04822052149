package main

import (
	"crypto/ed25519"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/internal/keyring"
	"github.com/glovebox-mcp/glovebox/internal/units"
)

func keysCommand() *cobra.Command {
	cmd := group("keys", "Manage the keys that sign tokens and the audit log", keysGenerate(), keysRotate(), keysJWKS())
	cmd.Example = "  glovebox keys rotate --overlap 24h\n  glovebox keys jwks --audit > audit-keys.json"
	return cmd
}

// keyCommand gives run the ring that --audit chooses.
func keyCommand(cmd *cobra.Command, run func(p *printer, ring *keyring.Ring, purpose string) error) *cobra.Command {
	cmd.Args = cobra.ExactArgs(0)
	forAudit := cmd.Flags().Bool("audit", false, "work on the key that signs the audit log, not tokens")
	return jsonFlag(cmd, func(p *printer, _ []string) error {
		purpose := "token"
		if *forAudit {
			purpose = "audit"
		}
		home, err := config.Home()
		if err != nil {
			return err
		}
		ring, err := keyring.Open(home, purpose)
		if err != nil {
			return err
		}
		return run(p, ring, purpose)
	})
}

func keysGenerate() *cobra.Command {
	return keyCommand(&cobra.Command{
		Use: "generate", Short: "Make the signing key, unless there is one",
		Example: "  glovebox keys generate\n  glovebox keys generate --audit",
	}, func(p *printer, ring *keyring.Ring, purpose string) error {
		existed := ring.Exists()
		key, err := ring.Signer()
		if err != nil {
			return err
		}
		kid := capabilities.KeyID(key.Public().(ed25519.PublicKey))
		switch {
		case p.json:
			return printJSON(p, map[string]any{"purpose": purpose, "kid": kid, "created": !existed})
		case existed:
			fmt.Fprintf(p, "The %s key %s exists already; `glovebox keys rotate` replaces it.\n", purpose, kid)
		default:
			fmt.Fprintf(p, "Made the %s key %s.\n", purpose, kid)
		}
		return nil
	})
}

func keysRotate() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "rotate",
		Short:   "Sign with a new key, and delete the old private one",
		Example: "  glovebox keys rotate --overlap 8h\n  glovebox keys rotate --overlap 0    # after a leak\n  glovebox keys rotate --audit",
	}
	overlap := units.Duration(24 * time.Hour)
	cmd.Flags().Var(&parsedFlag{"DURATION", "24h", func(text string) error { return overlap.UnmarshalText([]byte(text)) }},
		"overlap", "how long the old key's tokens still verify")
	return keyCommand(cmd, func(p *printer, ring *keyring.Ring, purpose string) error {
		lasts, old := overlap.D(), "The old key's tokens verify for "+overlap.String()+"."
		switch {
		case purpose == "audit" && cmd.Flags().Changed("overlap"):
			return wrongUse("--overlap does not go with --audit: old audit keys are kept, so that old records verify")
		case purpose == "audit":
			lasts, old = -1, "Old records still verify."
		case lasts == 0:
			old = "The tokens of all earlier keys are refused."
		}
		kid, err := ring.Rotate(lasts)
		if err != nil {
			return err
		}
		if p.json {
			return printJSON(p, map[string]any{"purpose": purpose, "kid": kid})
		}
		fmt.Fprintf(p, "The %s key is now %s. %s\n", purpose, kid, old)
		return nil
	})
}

func keysJWKS() *cobra.Command {
	return keyCommand(&cobra.Command{
		Use: "jwks", Short: "Print the public keys as a JSON Web Key Set",
		Example: "  glovebox keys jwks > token-keys.json\n  glovebox keys jwks --audit > audit-keys.json",
	}, func(p *printer, ring *keyring.Ring, _ string) error {
		if !ring.Exists() {
			if _, err := ring.Signer(); err != nil {
				return err
			}
		}
		keys, err := ring.Keys()
		if err != nil {
			return err
		}
		_, err = p.Write(keyring.JWKS(keys))
		return err
	})
}
