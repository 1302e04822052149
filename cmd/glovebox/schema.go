package main

import (
	"github.com/spf13/cobra"

	"github.com/glovebox-mcp/glovebox/cmd/glovebox/internal/starter"
)

func schemaCommand() *cobra.Command {
	return jsonFlag(&cobra.Command{
		Use: "schema config | policy", Short: "Print the JSON Schema of a config or policy file, for editors",
		Example:   "  glovebox schema policy > policy.schema.json",
		ValidArgs: []string{"config", "policy"}, Args: cobra.ExactArgs(1),
	}, func(p *printer, args []string) error {
		schema, known := starter.Schemas()[args[0]]
		if !known {
			return wrongUse("there is no schema %q; choose config or policy", args[0])
		}
		_, err := p.Write(schema)
		return err
	})
}
