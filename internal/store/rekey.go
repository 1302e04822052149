package store

import "context"

// In version 1 a token's exact grant owned its checkpoints, and their subject named no issuer.
const earlierCheckpoint = `whole AND owner NOT LIKE '%/%' AND subject NOT LIKE $1`

const namesIssuer = "%" + issuerFollows + "%"

// An EarlierOwner has checkpoints that are still keyed as in version 1.
type EarlierOwner struct{ Owner, Subject string }

// EarlierOwners lists them.
func (s *Store) EarlierOwners(ctx context.Context) ([]EarlierOwner, error) {
	return all(
		ctx,
		s.reader,
		func(o *EarlierOwner) []any { return []any{&o.Owner, &o.Subject} },
		`SELECT DISTINCT owner, subject FROM checkpoints WHERE `+earlierCheckpoint+` AND expires > $2`,
		namesIssuer,
		s.now().UnixMicro(),
	)
}

// RekeyCheckpoints gives an earlier owner's checkpoints to the owner "HEIR/EARLIER". One that an earlier server has
// saved since the last time replaces that of its name.
func (s *Store) RekeyCheckpoints(ctx context.Context, earlier, heir string) error {
	return s.write(ctx, func(t *tx) error {
		t.lock("rekey " + earlier)
		t.exec(`UPDATE checkpoints SET whole = FALSE, expires = 0 WHERE whole AND owner = $3
			AND name IN (SELECT name FROM checkpoints WHERE `+earlierCheckpoint+` AND owner = $2)`, namesIssuer, earlier, heir+"/"+earlier)
		t.exec(
			`UPDATE checkpoints SET owner = $3 WHERE `+earlierCheckpoint+` AND owner = $2`,
			namesIssuer,
			earlier,
			heir+"/"+earlier,
		)
		return nil
	})
}
