package capabilities_test

import (
	"crypto/ed25519"
	"fmt"
	"log"
	"time"

	"github.com/glovebox-mcp/glovebox/capabilities"
)

func ExampleNarrow() {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		log.Fatal(err)
	}

	// The operator gives an orchestrator a token that it may pass on.
	token, err := capabilities.Mint(private, capabilities.Claims{
		Issuer: "glovebox", Audience: "glovebox", Subject: "orchestrator", TTL: time.Hour, Delegable: true,
		Grant: capabilities.Grant{
			Tools:  []string{"*"},
			Mounts: map[string]capabilities.Mode{"app": capabilities.ReadWrite},
			Hosts:  []string{"api.example.com"},
		},
	})
	if err != nil {
		log.Fatal(err)
	}

	// The orchestrator needs nothing but that token to give a sub-agent less.
	narrowed, err := capabilities.Narrow(token, capabilities.Narrowing{
		Holder: "reviewer", TTL: 10 * time.Minute,
		Grant: capabilities.Grant{
			Tools:  []string{"read_file", "search_files"},
			Mounts: map[string]capabilities.Mode{"app": capabilities.ReadOnly},
			Hosts:  []string{}, // none; nil would inherit
			Budget: capabilities.Budget{Calls: 50},
		},
	})
	if err != nil {
		log.Fatal(err)
	}

	// A server needs only the public key.
	verifier := capabilities.NewVerifier("glovebox", "glovebox", func(kid string) (ed25519.PublicKey, bool) {
		return public, kid == capabilities.KeyID(public)
	})
	a, err := verifier.Verify(narrowed)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(a.Subject, a.Holders, a.Grant.Tools, a.Grant.Mounts, a.Grant.Hosts, a.Grant.Budget.Calls)
	// Output: orchestrator [reviewer] [read_file search_files] map[app:ro] [] 50
}
