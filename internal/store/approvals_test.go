package store

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

var request = Approval{
	Owner:   "owner",
	Subject: "ann",
	Key:     "key",
	Tool:    "run_command",
	Rule:    "ask",
	Summary: "rm x",
	Detail:  "a\x00\xff",
}

func ask(t *testing.T, s *Store, a Approval) (Approval, string) {
	t.Helper()
	asked, secret, err := s.Ask(ctx, a, 5*time.Minute)
	check(t, err)
	return asked, secret
}

func redeems(s *Store, owner, key string) bool {
	_, ok, err := s.Redeem(ctx, owner, key)
	return must(ok, err)
}

func TestAnswerCoversOneThingOnce(t *testing.T) {
	onBoth(t, func(t *testing.T, d *database) {
		a, b := d.open(), d.open()
		claimed := request
		claimed.State, claimed.By = "allowed", "the agent"
		first, stale := ask(t, a, claimed)
		again, secret := ask(t, b, request)
		want := request
		want.ID, want.State, want.Created, want.Expires = first.ID, "pending", d.now(), d.now().Add(5*time.Minute)
		equal(t, again, want)
		equal(t, must(a.Approvals(ctx, false)), []Approval{want})
		equal(t, must(one(ctx, a.reader, scalar[string], "SELECT secret FROM approvals")), hashSecret(secret))
		equal(t, redeems(a, "owner", "key"), false)

		for _, wrong := range []string{"", stale, first.ID, hashSecret(secret)} {
			is(t, a.Answer(ctx, "owner", wrong, true, "user"), ErrNotFound)
		}
		is(t, a.Answer(ctx, "other", secret, true, "user"), ErrNotFound)
		check(t, a.Answer(ctx, "owner", secret, true, "user"))
		equal(t, redeems(a, "other", "key") || redeems(a, "owner", "other"), false)
		equal(t, race(8, func(i int) bool { return redeems([]*Store{a, b}[i%2], "owner", "key") }), 1)
		is(t, a.Answer(ctx, "owner", secret, true, "user"), ErrNotFound)

		want.State, want.By = "used", "user"
		equal(t, must(a.Approvals(ctx, true)), []Approval{want})
		equal(t, must(a.Approvals(ctx, false)), []Approval{})
	})
}

func TestOperatorsApproval(t *testing.T) {
	onBoth(t, func(t *testing.T, d *database) {
		s := d.open()
		_, earlier := ask(t, s, request)
		strict := request
		strict.Operator = true
		ask(t, s, strict)
		asked, secret := ask(t, s, request)
		equal(t, secret, "")
		is(t, s.Answer(ctx, "owner", earlier, true, "user"), ErrNotFound)

		equal(t, must(s.Decide(ctx, asked.ID, true, "root")).By, "root")
		d.advance(afterDecide - time.Second)
		equal(t, redeems(s, "owner", "key"), true)
		_, err := s.Decide(ctx, asked.ID, true, "root")
		is(t, err, ErrNotFound)
	})
}

func TestDenialAndSilenceMeanNo(t *testing.T) {
	onBoth(t, func(t *testing.T, d *database) {
		s := d.open()
		_, secret := ask(t, s, request)
		check(t, s.Answer(ctx, "owner", secret, false, "user"))
		denied, secret := ask(t, s, request)
		equal(t, []any{denied.State, secret, redeems(s, "owner", "key")}, []any{"denied", "", false})

		d.advance(5 * time.Minute)
		ignored, secret := ask(t, s, request)
		equal(t, ignored.State, "pending")
		d.advance(5 * time.Minute)
		is(t, s.Answer(ctx, "owner", secret, true, "user"), ErrNotFound)
		_, err := s.Decide(ctx, ignored.ID, true, "root")
		is(t, err, ErrNotFound)

		unused, _ := ask(t, s, request)
		must(s.Decide(ctx, unused.ID, true, "root"))
		d.advance(afterDecide)
		equal(t, redeems(s, "owner", "key"), false)
		check(t, s.Sweep(ctx))
		equal(t, rowsIn(s, "approvals"), 0)
	})
}

func TestRequestsAreBounded(t *testing.T) {
	onBoth(t, func(t *testing.T, d *database) {
		s := d.open()
		try := func(a Approval) error {
			_, _, err := s.Ask(ctx, a, time.Minute)
			return err
		}
		equal(
			t,
			race(maxPending+10, func(i int) bool { return try(Approval{Owner: fmt.Sprint(i), Subject: "ann"}) == nil }),
			maxPending,
		)
		is(t, try(request), ErrTooManyPending)
		check(t, try(Approval{Owner: "bob's", Subject: "bob"}))
		if try(Approval{Subject: "bob", Detail: strings.Repeat("x", maxApprovalBytes+1)}) == nil {
			t.Error("an oversized request was stored")
		}
	})
}
