package store

import "context"

// RegisterChain notes that an audit chain exists, so that its loss shows.
func (s *Store) RegisterChain(ctx context.Context, id string) error {
	return s.exec(ctx, `INSERT INTO chains VALUES ($1, '') ON CONFLICT DO NOTHING`, id)
}

// AnchorChain keeps a chain's latest signed checkpoint, so that the loss of its end shows.
func (s *Store) AnchorChain(ctx context.Context, id, checkpoint string) error {
	return s.exec(
		ctx,
		`INSERT INTO chains VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET checkpoint = excluded.checkpoint`,
		id,
		checkpoint,
	)
}

// Chains maps each chain's id to its latest checkpoint, or to "" if it has none.
func (s *Store) Chains(ctx context.Context) (map[string]string, error) {
	rows, err := all(
		ctx,
		s.reader,
		func(row *[2]string) []any { return []any{&row[0], &row[1]} },
		`SELECT id, checkpoint FROM chains`,
	)
	if err != nil {
		return nil, err
	}
	chains := make(map[string]string, len(rows))
	for _, row := range rows {
		chains[row[0]] = row[1]
	}
	return chains, nil
}
