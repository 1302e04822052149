package store

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"
)

func save(s *Store, name string, data io.Reader, quota int64) error {
	_, err := s.SaveCheckpoint(
		ctx,
		Checkpoint{Owner: "owner", Caller: Caller{Issuer: "i", Subject: "ann"}, Name: name},
		data,
		quota,
	)
	return err
}

func content(t *testing.T, s *Store, name string) string {
	t.Helper()
	_, r, err := s.OpenCheckpoint(ctx, "owner", name)
	check(t, err)
	return string(must(io.ReadAll(r)))
}

func noise(n int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), n) }

// A pause runs a function when a reader gets to it.
type pause func()

func (p pause) Read([]byte) (int, error) {
	p()
	return 0, io.EOF
}

func TestCheckpointRoundTrip(t *testing.T) {
	onBoth(t, func(t *testing.T, d *database) {
		s := d.open()
		for _, size := range []int64{0, chunkBytes, 2*chunkBytes + 1} {
			data := must(io.ReadAll(noise(size)))
			want := Checkpoint{
				"owner",
				Caller{Issuer: "i", Subject: "ann"},
				"a",
				[]string{"sensitive"},
				size,
				d.now(),
				d.now().Add(time.Hour),
			}
			equal(t, must(s.SaveCheckpoint(ctx, want, bytes.NewReader(data), size)), want)
			want.Caller = Caller{}
			equal(t, must(s.Checkpoints(ctx, Caller{Issuer: "i", Subject: "ann"})), []Checkpoint{want})
			equal(t, content(t, s, "a") == string(data), true)
			equal(t, must(s.StoredBytes(ctx, Caller{Issuer: "i", Subject: "ann"})), size)
		}
		equal(t, rowsIn(s, "chunks"), 3)
		_, _, err := s.OpenCheckpoint(ctx, "other", "a")
		is(t, err, ErrNotFound)

		_, late, err := s.OpenCheckpoint(ctx, "owner", "a")
		check(t, err)
		d.advance(time.Hour)
		equal(t, must(s.Checkpoints(ctx, Caller{Issuer: "i", Subject: "ann"})), []Checkpoint{})
		check(t, s.Sweep(ctx))
		equal(t, rowsIn(s, "chunks")+rowsIn(s, "checkpoints"), 0)
		if _, err := io.ReadAll(late); err == nil {
			t.Error("a checkpoint that vanished read as complete")
		}
	})
}

func TestFailedSaveKeepsTheOldCheckpoint(t *testing.T) {
	onBoth(t, func(t *testing.T, d *database) {
		s := d.open()
		check(t, save(s, "a", strings.NewReader("old"), 3))
		is(t, save(s, "b", strings.NewReader("x"), 3), ErrQuota)
		is(t, save(s, "a", noise(chunkBytes+1), chunkBytes), ErrQuota)

		midway := pause(func() {
			equal(t, content(t, s, "a"), "old")
			is(t, save(s, "b", noise(chunkBytes), 2*chunkBytes), ErrQuota) // the unfinished one counts, and holds no lock
		})
		broken := io.MultiReader(noise(chunkBytes), midway, iotest.ErrReader(io.ErrUnexpectedEOF))
		is(t, save(s, "a", broken, 1<<30), io.ErrUnexpectedEOF)

		stall := pause(func() {
			d.advance(stalled)
			check(t, s.Sweep(ctx))
		})
		if save(s, "a", io.MultiReader(noise(chunkBytes), stall), 1<<30) == nil {
			t.Error("a save that was swept away midway succeeded")
		}
		equal(t, content(t, s, "a"), "old")
		equal(t, []int{rowsIn(s, "checkpoints"), rowsIn(s, "chunks")}, []int{1, 1})
	})
}

func TestConcurrentSaves(t *testing.T) {
	onBoth(t, func(t *testing.T, d *database) {
		stores := []*Store{d.open(), d.open()}
		equal(t, race(6, func(i int) bool { return save(stores[i%2], "same", noise(10), 100) == nil }), 6)
		equal(t, race(12, func(i int) bool { return save(stores[i%2], fmt.Sprint(i), noise(10), 55) == nil }), 4)
		equal(t, must(stores[0].StoredBytes(ctx, Caller{Issuer: "i", Subject: "ann"})), 50)
	})
}

func TestOutputs(t *testing.T) {
	onBoth(t, func(t *testing.T, d *database) {
		s, other := d.open(), d.open()
		s.KeepOutput("one", Caller{Issuer: "i", Subject: "ann"}, "marker\x00\xff", d.now().Add(time.Hour))
		for end := time.Now().Add(time.Minute); rowsIn(other, "outputs") == 0; time.Sleep(10 * time.Millisecond) {
			if time.Now().After(end) {
				t.Fatal("the batch was never written")
			}
		}
		s.KeepOutput("two", Caller{Issuer: "i", Subject: "ann"}, "", time.Time{})
		equal(t, must(s.Output(ctx, "two")), "")
		equal(t, s.outputs.timer, nil)
		s.KeepOutput("three", Caller{Issuer: "i", Subject: "bob"}, "last", time.Time{})
		check(t, s.Close())
		equal(t, must(other.Output(ctx, "one"))+must(other.Output(ctx, "three")), "marker\x00\xfflast")
		equal(t, must(other.StoredBytes(ctx, Caller{Issuer: "i", Subject: "ann"})), 9)

		d.advance(time.Hour)
		_, err := other.Output(ctx, "one")
		is(t, err, ErrNotFound)
		check(t, other.Sweep(ctx))
		equal(t, rowsIn(other, "outputs"), 2)
		check(t, other.Close())
		for _, name := range must(filepath.Glob(filepath.Join(d.home, "*"))) {
			equal(t, bytes.Contains(must(os.ReadFile(name)), []byte("marker")), false)
		}
	})
}

func TestOutputsAreBounded(t *testing.T) {
	onBoth(t, func(t *testing.T, d *database) {
		s := d.open()
		check(t, s.writeOutputs("bob", []output{{call: "bob's", text: "1234"}}, 10))
		for _, call := range []string{"a", "b", "c"} {
			check(t, s.writeOutputs(Caller{Issuer: "i", Subject: "ann"}.key(), []output{{call: call, text: "1234"}}, 10))
		}
		equal(
			t,
			must(all(ctx, s.reader, scalar[string], "SELECT call FROM outputs ORDER BY subject, start")),
			[]string{"b", "c", "bob's"},
		)
		equal(t, must(s.StoredBytes(ctx, Caller{Issuer: "i", Subject: "ann"})), 8)
		s.KeepOutput("huge", Caller{Issuer: "i", Subject: "ann"}, string(make([]byte, maxQueuedBytes+1)), time.Time{})
		if s.Close() == nil {
			t.Error("dropped output went unreported")
		}
	})
}
