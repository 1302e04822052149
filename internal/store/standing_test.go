package store

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/capabilities"
)

func TestRevocationReachesAnotherStore(t *testing.T) {
	onBoth(t, func(t *testing.T, d *database) {
		cli, server, issued := d.open(), d.open(), d.now()
		chain := []string{"root", "child", "grandchild"}
		check(
			t,
			errors.Join(cli.Standing(ctx, issuedTo("ann", issued, chain)), server.Standing(ctx, issuedTo("ann", issued, chain))),
		)

		check(t, cli.Revoke(ctx, "child"))
		is(t, cli.Standing(ctx, issuedTo("ann", issued, chain)), ErrRevoked)
		check(t, server.Standing(ctx, issuedTo("ann", issued, chain))) // from its cache
		d.advance(maxAge)
		is(t, server.Standing(ctx, issuedTo("ann", issued, chain)), ErrRevoked)
		check(t, server.Standing(ctx, issuedTo("ann", issued, []string{"root", "sibling"})))

		revoked := d.now()
		check(t, cli.RevokeSubject(ctx, "ann"))
		cli.now = func() time.Time { return issued.Add(-time.Hour) }
		check(t, errors.Join(cli.RevokeSubject(ctx, "ann"), cli.Revoke(ctx, "by a slow clock")))
		d.advance(1000 * time.Hour)
		check(t, server.Sweep(ctx))
		for _, s := range []*Store{server, d.open()} {
			is(t, s.Standing(ctx, issuedTo("ann", revoked, nil)), ErrRevoked)
			is(t, s.Standing(ctx, issuedTo("bob", issued, []string{"by a slow clock"})), ErrRevoked)
			check(t, s.Standing(ctx, issuedTo("ann", revoked.Add(time.Microsecond), nil)))
			check(t, s.Standing(ctx, issuedTo("bob", issued, nil)))
		}
	})
}

func TestStandingFailsClosedAndRecovers(t *testing.T) {
	onBoth(t, func(t *testing.T, d *database) {
		s := d.open()
		cancelled, cancel := context.WithCancel(ctx)
		cancel()
		check(t, s.Standing(cancelled, issuedTo("ann", d.now(), nil)))
		check(t, s.exec(ctx, "ALTER TABLE marks RENAME TO away"))
		d.advance(maxAge)
		for range 2 {
			if _, err := s.Accesses(ctx, "owner"); err == nil || s.Standing(ctx, issuedTo("ann", d.now(), nil)) == nil {
				t.Fatal("a store that can't be read gave an answer")
			}
		}
		check(t, s.exec(ctx, "ALTER TABLE away RENAME TO marks"))
		d.advance(maxAge)
		check(t, s.Standing(ctx, issuedTo("ann", d.now(), nil)))
	})
}

func TestSuspension(t *testing.T) {
	onBoth(t, func(t *testing.T, d *database) {
		a, b := d.open(), d.open()
		equal(t, must(a.Violation(ctx, Caller{Issuer: "i", Subject: "bob"}, 0)), false)
		equal(t, race(5, func(i int) bool {
			return must([]*Store{a, b}[i%2].Violation(ctx, Caller{Issuer: "i", Subject: "ann"}, 3))
		}), 3)
		is(t, b.Standing(ctx, issuedTo("ann", d.now().Add(time.Hour), nil)), ErrSuspended)
		equal(t, must(b.Suspended(ctx)), []string{"ann"})

		check(t, a.Lift(ctx, "ann"))
		d.advance(maxAge)
		check(t, b.Standing(ctx, issuedTo("ann", d.now(), nil)))
		equal(t, must(b.Violation(ctx, Caller{Issuer: "i", Subject: "ann"}, 3)), false)
		equal(t, must(b.Suspended(ctx)), []string{})
	})
}

func TestAccess(t *testing.T) {
	onBoth(t, func(t *testing.T, d *database) {
		a, b := d.open(), d.open()
		host, mount := Access{"host", "a.test:22", d.now().Add(time.Minute)}, Access{"mount", "app:rw", d.now().Add(time.Hour)}
		equal(t, must(a.Accesses(ctx, "owner")), nil)
		check(t, errors.Join(a.GrantAccess(ctx, "owner", mount), a.GrantAccess(ctx, "owner", host)))
		equal(t, must(a.Accesses(ctx, "owner")), []Access{host, mount})
		equal(t, must(b.Accesses(ctx, "owner")), []Access{host, mount})
		equal(t, must(b.Accesses(ctx, "other")), nil)
		d.advance(time.Minute)
		equal(t, must(b.Accesses(ctx, "owner")), []Access{mount})
		check(t, b.Sweep(ctx))
		equal(t, rowsIn(b, "marks"), 1)
	})
}

func issuedTo(subject string, at time.Time, links []string) *capabilities.Authority {
	a := &capabilities.Authority{Issuer: "i", Subject: subject, IssuedAt: at}
	for _, id := range links {
		a.Links = append(a.Links, capabilities.Link{ID: id})
	}
	return a
}

func TestTwoIssuersOfOneSubjectShareNoSuspensionOrQuota(t *testing.T) {
	onBoth(t, func(t *testing.T, d *database) {
		s := d.open()
		ours, theirs := issuedTo("ann", d.now(), nil), issuedTo("ann", d.now(), nil)
		theirs.Issuer = "another"
		equal(t, must(s.Violation(ctx, CallerOf(ours), 2)), false)
		equal(t, must(s.Violation(ctx, CallerOf(theirs), 2)), false)
		equal(t, must(s.Violation(ctx, CallerOf(theirs), 2)), true)
		is(t, s.Standing(ctx, theirs), ErrSuspended)
		check(t, s.Standing(ctx, ours))
		equal(t, must(s.Suspended(ctx)), []string{"ann"})
		check(t, s.Lift(ctx, "ann"))
		check(t, s.Standing(ctx, theirs))

		must(s.SaveCheckpoint(ctx, Checkpoint{Owner: "theirs", Caller: CallerOf(theirs), Name: "a"}, noise(10), 10))
		must(s.SaveCheckpoint(ctx, Checkpoint{Owner: "ours", Caller: CallerOf(ours), Name: "a"}, noise(7), 10))
		equal(t, must(s.StoredBytes(ctx, CallerOf(ours))), 7)
	})
}

func TestAChargeThatFailedIsReportedAndOwed(t *testing.T) {
	onBoth(t, func(t *testing.T, d *database) {
		s, failures := d.open(), 0
		s.Failed = func(string, error) { failures++ }
		links := []capabilities.Link{{ID: "link", Budget: capabilities.Budget{CPUSeconds: 5}}}
		check(t, s.exec(ctx, `ALTER TABLE budgets RENAME TO away`))
		equal(t, s.Charge(ctx, links, 6*time.Second, 0) != nil, true)
		equal(t, failures, 1)
		check(t, s.exec(ctx, `ALTER TABLE away RENAME TO budgets`))
		_, spent := errors.AsType[*Exhausted](s.SpendCall(ctx, links))
		equal(t, spent, true)
		equal(t, must(s.Usage(ctx, "link")).CPU, 6*time.Second)
	})
}
