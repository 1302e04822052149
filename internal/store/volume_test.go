package store

import (
	"crypto/ed25519"
	"errors"
	"io"
	"io/fs"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/capabilities"
)

func TestVolumeBehavesLikeAFolder(t *testing.T) {
	onBoth(t, func(t *testing.T, d *database) {
		v, other := d.open().AuditVolume(), d.open().AuditVolume()
		w := must(v.Create("a"))
		_, err := other.Create("a")
		is(t, err, fs.ErrExist)
		r := must(other.Open("a"))

		must(io.WriteString(w, "one\n"))
		check(t, errors.Join(w.Sync(), w.Sync()))
		must(io.WriteString(w, "two\ntorn"))
		must(io.WriteString(w, "more"))
		check(t, w.Truncate(8))
		must(io.WriteString(w, "\x00\xff\n"))
		check(t, w.Sync())
		check(t, iotest.TestReader(r, []byte("one\ntwo\n\x00\xff\n")))

		long := strings.Repeat("x", readAhead+1)
		must(r.Seek(0, io.SeekEnd))
		must(io.WriteString(w, long))
		must(io.WriteString(w, "end"))
		equal(t, string(must(io.ReadAll(r))) == long+"end", true)

		equal(t, must(other.List()), []string{"a"})
		check(t, other.Remove("a"))
		is(t, other.Remove("a"), fs.ErrNotExist)
		_, err = other.Open("a")
		is(t, err, fs.ErrNotExist)
		if w.Sync() == nil {
			t.Error("a removed file synced")
		}
	})
}

func TestVolumeNoticesALostWrite(t *testing.T) {
	onBoth(t, func(t *testing.T, d *database) {
		s := d.open()
		w := must(s.AuditVolume().Create("a"))
		for range 3 {
			must(io.WriteString(w, "line\n"))
		}
		check(t, s.exec(ctx, "DELETE FROM audit_parts WHERE start = 5"))
		if _, err := io.ReadAll(must(s.AuditVolume().Open("a"))); err == nil || w.Sync() == nil {
			t.Error("a file with a gap read or synced")
		}
	})
}

func TestReplicasChainsVerifyTogether(t *testing.T) {
	onBoth(t, func(t *testing.T, d *database) {
		public, private, err := ed25519.GenerateKey(nil)
		check(t, err)
		for range 2 {
			s := d.open()
			w := audit.NewWriter(audit.Options{
				Volume: s.AuditVolume(), SegmentBytes: 4 << 10,
				Key:      func() (ed25519.PrivateKey, error) { return private, nil },
				Register: func(chain string) error { return s.RegisterChain(ctx, chain) },
				Anchored: func(chain, checkpoint string) { _ = s.AnchorChain(ctx, chain, checkpoint) },
			})
			race(30, func(int) bool { return must(w.Commit(&audit.Record{Type: "decision", Tool: "run_code"})).Seq > 0 })
			check(t, errors.Join(w.Close(), s.Close()))
		}
		s := d.open()
		options := audit.VerifyOptions{
			Keys:   map[string]ed25519.PublicKey{capabilities.KeyID(public): public},
			Chains: must(s.Chains(ctx)),
		}
		if report := must(audit.Verify(s.AuditVolume(), options)); !report.OK() || report.Chains != 2 || report.Records < 60 {
			t.Fatalf("%+v", report)
		}
		check(
			t,
			s.exec(
				ctx,
				"DELETE FROM audit_parts WHERE (name, start) IN (SELECT name, start FROM audit_parts WHERE start > 0 ORDER BY name, start LIMIT 1)",
			),
		)
		if report, err := audit.Verify(s.AuditVolume(), options); err == nil && report.OK() {
			t.Error("the log verified with a row deleted")
		}
	})
}
