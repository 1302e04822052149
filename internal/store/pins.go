package store

import "context"

// A Pin holds the accepted definition of another MCP server's tool, and the one that the server
// offers now if that differs.
type Pin struct {
	Server     string `json:"server"`
	Tool       string `json:"tool"`
	Definition string `json:"definition"`
	Proposed   string `json:"proposed,omitempty"`
}

// PinTool accepts a tool's first definition and that one alone. Another is kept as Proposed.
func (s *Store) PinTool(ctx context.Context, server, tool, definition string) (accepted bool, err error) {
	return one(ctx, s.writer, scalar[bool], `INSERT INTO pins VALUES ($1, $2, $3, $4)
		ON CONFLICT (server, tool) DO UPDATE SET proposed = CASE WHEN pins.definition = $3 THEN $4 ELSE $3 END
		RETURNING definition = $3`, server, tool, []byte(definition), []byte{})
}

// Pins lists all pins by server and tool.
func (s *Store) Pins(ctx context.Context) ([]Pin, error) {
	return all(ctx, s.reader, func(p *Pin) []any { return []any{&p.Server, &p.Tool, &p.Definition, &p.Proposed} },
		`SELECT server, tool, definition, proposed FROM pins ORDER BY server, tool`)
}

// AcceptPin takes the text that the operator read, and returns ErrNotFound unless that is still
// what is proposed.
func (s *Store) AcceptPin(ctx context.Context, server, tool, proposed string) error {
	return s.change(
		ctx,
		`UPDATE pins SET definition = proposed, proposed = $1 WHERE server = $2 AND tool = $3 AND proposed = $4 AND proposed <> $1`,
		[]byte{},
		server,
		tool,
		[]byte(proposed),
	)
}
