package store

import (
	"io"
	"strings"
	"testing"
)

func TestRekeyCheckpoints(t *testing.T) {
	onBoth(t, func(t *testing.T, d *database) {
		s := d.open()
		for _, text := range []string{"first", "saved again by an earlier server"} {
			check(t, save(s, "name", strings.NewReader(text), 100))
			equal(t, len(must(s.EarlierOwners(ctx))), 0)
			check(t, s.exec(ctx, `UPDATE checkpoints SET subject = 'ann'`))
			equal(t, must(s.EarlierOwners(ctx)), []EarlierOwner{{"owner", "ann"}})

			equal(t, race(4, func(int) bool { return s.RekeyCheckpoints(ctx, "owner", "heir") == nil }), 4)
			equal(t, len(must(s.EarlierOwners(ctx))), 0)
			equal(t, len(must(s.Checkpoints(ctx, Caller{Issuer: "i", Subject: "ann"}))), 1)
			_, r, err := s.OpenCheckpoint(ctx, "heir/owner", "name")
			check(t, err)
			equal(t, string(must(io.ReadAll(r))), text)
		}
	})
}
