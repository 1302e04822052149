package store

import (
	"errors"
	"fmt"
	"testing"
	"time"
)

func TestPublishKeepsStopRequests(t *testing.T) {
	onBoth(t, func(t *testing.T, d *database) {
		s := d.open()
		var rows []Live
		for i := range rowsPerInsert + 1 {
			rows = append(
				rows,
				Live{
					Owner:   "owner",
					Name:    fmt.Sprintf("%03d", i),
					ID:      fmt.Sprint("id", i),
					Labels:  []string{"x"},
					Calls:   7,
					Expires: d.now().Add(time.Minute),
				},
			)
		}
		equal(t, must(s.Publish(ctx, "a", rows)), []string{})
		must(s.Publish(ctx, "b", rows[1:2]))
		equal(t, len(must(s.LiveSandboxes(ctx))), len(rows)+1)

		is(t, s.RequestStop(ctx, "unknown"), ErrNotFound)
		check(t, errors.Join(s.RequestStop(ctx, "id0"), s.RequestStop(ctx, "id0"), s.Sweep(ctx)))
		equal(t, must(s.StopRequests(ctx, "b")), []string{})
		equal(t, must(s.Publish(ctx, "a", rows[:1])), []string{"id0"})
		mine, theirs := rows[0], rows[1]
		mine.Server, mine.Stop, theirs.Server = "a", true, "b"
		equal(t, must(s.LiveSandboxes(ctx)), []Live{mine, theirs})

		rows[0].ID = "a new sandbox of the same name"
		equal(t, must(s.Publish(ctx, "a", rows[:1])), []string{})
		check(t, s.RequestStop(ctx, "id1"))
		d.advance(time.Minute)
		equal(t, must(s.LiveSandboxes(ctx)), []Live{})
		check(t, s.Sweep(ctx))
		equal(t, rowsIn(s, "live")+rowsIn(s, "stops"), 0)
	})
}

func TestLeaseHasOneHolder(t *testing.T) {
	onBoth(t, func(t *testing.T, d *database) {
		stores := []*Store{d.open(), d.open()}
		for _, from := range []string{"", "dead"} {
			key := "taken from " + from
			if from != "" {
				must(stores[0].Acquire(ctx, key, from, "", time.Minute, ""))
			}
			equal(t, race(8, func(i int) bool {
				return must(stores[i%2].Acquire(ctx, key, fmt.Sprint(i), "", time.Minute, from)).Server == fmt.Sprint(i)
			}), 1)
		}
	})
}

func TestLeaseChangesHands(t *testing.T) {
	onBoth(t, func(t *testing.T, d *database) {
		s := d.open()
		acquire := func(server string) Lease { return must(s.Acquire(ctx, "key", server, server+".test", time.Minute, "")) }
		acquire("a")
		check(t, s.SetHandle(ctx, "key", "a", "pod"))
		d.advance(59 * time.Second)
		equal(t, must(s.Renew(ctx, "a", time.Minute)), []string{"key"})
		d.advance(59 * time.Second)
		equal(t, acquire("b").Server, "a")

		d.advance(time.Second)
		check(t, s.Sweep(ctx))
		want := Lease{"key", "b", "b.test", "pod", d.now().Add(time.Minute)}
		equal(t, acquire("b"), want)
		equal(t, must(s.Renew(ctx, "a", time.Minute)), []string{})
		is(t, s.SetHandle(ctx, "key", "a", "other"), ErrNotFound)
		check(t, s.Release(ctx, "key", "a"))
		equal(t, must(s.Leases(ctx)), []Lease{want})

		check(t, s.Release(ctx, "key", "b"))
		equal(t, acquire("a").Handle, "")
		d.advance(time.Minute + grace)
		check(t, s.Sweep(ctx))
		equal(t, must(s.Leases(ctx)), []Lease{})
	})
}
