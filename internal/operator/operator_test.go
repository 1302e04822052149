package operator

import (
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/store"
)

var key = ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func is(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

// open returns a desk, and a function that lists what it recorded. onStart runs when the log begins.
func open(t *testing.T, onStart func()) (*Desk, func() []*audit.Record) {
	volume := audit.Dir(t.TempDir())
	d := &Desk{Store: must(store.Open(t.Context(), t.TempDir(), "")), By: "olga"}
	d.Log = audit.NewWriter(audit.Options{Volume: volume, Key: func() (ed25519.PrivateKey, error) { return key, nil },
		Register: func(string) error {
			if onStart != nil {
				onStart()
			}
			return nil
		}})
	t.Cleanup(func() {
		d.Log.Close()
		d.Store.Close()
	})
	return d, func() (acts []*audit.Record) {
		for r, err := range audit.Read(volume, audit.Filter{}) {
			if must(r, err).Type == "approval" || r.Type == "lifecycle" {
				acts = append(acts, r)
			}
		}
		return acts
	}
}

func ask(t *testing.T, d *Desk, key string) string {
	a, _, err := d.Store.Ask(
		t.Context(),
		store.Approval{Owner: "o", Subject: "ann", Key: key, Tool: "run_code", Rule: "careful"},
		time.Minute,
	)
	return must(a, err).ID
}

func redeems(t *testing.T, d *Desk, key string) bool {
	_, ok, err := d.Store.Redeem(t.Context(), "o", key)
	return must(ok, err)
}

func mint() string {
	return must(
		capabilities.Mint(key, capabilities.Claims{Issuer: "i", Subject: "ann", Audience: "a", TTL: time.Hour, Delegable: true}),
	)
}

func TestDecide(t *testing.T) {
	d, acts := open(t, nil)
	for i, effect := range []string{"allow", "deny"} {
		id, allow := ask(t, d, effect), effect == "allow"
		if a := must(d.Decide(t.Context(), id, allow)); a.By != "olga" || redeems(t, d, effect) != allow {
			t.Errorf("after %s: %+v", effect, a)
		}
		_, err := d.Decide(t.Context(), id, true)
		is(t, err, store.ErrNotFound)
		all := acts()
		if r := all[i]; len(all) != i+1 || r.Type != "approval" || r.Effect != effect || r.Rule != "careful" ||
			r.Approvals[0] != (audit.Approval{ID: id, By: "olga"}) {
			t.Errorf("recorded %+v among %d", r, len(all))
		}
	}
}

func TestAnAllowThatLosesARaceIsTakenBack(t *testing.T) {
	var d *Desk
	var id string
	d, acts := open(t, func() { must(d.Store.Decide(t.Context(), id, false, "someone else")) })
	id = ask(t, d, "k")
	_, err := d.Decide(t.Context(), id, true)
	is(t, err, store.ErrNotFound)
	if all := acts(); len(all) != 2 || all[1].Status != "failed" || redeems(t, d, "k") {
		t.Errorf("recorded %+v", all)
	}
}

func TestRevokeEndsTheLastLinkAndRecordsNoToken(t *testing.T) {
	d, acts := open(t, nil)
	ctx, parent := t.Context(), mint()
	child := must(capabilities.Narrow(parent, capabilities.Narrowing{Holder: "reader", Delegable: true}))
	links := must(capabilities.Inspect(child)).Links

	if id := must(d.Revoke(ctx, " Bearer "+child+"\n")); id != links[1].ID {
		t.Fatalf("revoked %s, want %s", id, links[1].ID)
	}
	is(t, d.Store.Standing(ctx, issuedTo("ann", time.Now(), []string{links[1].ID})), store.ErrRevoked)
	is(t, d.Store.Standing(ctx, issuedTo("ann", time.Now(), []string{links[0].ID})), nil)
	must(d.Revoke(ctx, strings.ToUpper(links[0].ID)))
	is(t, d.Store.Standing(ctx, issuedTo("ann", time.Now(), []string{links[0].ID})), store.ErrRevoked)

	revoke := func(text string) error { _, err := d.Revoke(ctx, text); return err }
	for _, err := range []error{
		revoke(""), revoke(links[0].ID[:12]), revoke(child[:len(child)-5]), revoke("x" + child),
		d.RevokeSubject(ctx, child), d.RevokeSubject(ctx, " "), d.Lift(ctx, child), d.Lift(ctx, strings.Repeat("a", 2000)),
	} {
		is(t, err, ErrInvalid)
		if strings.Contains(err.Error(), "eyJ") {
			t.Errorf("the error echoes a token: %v", err)
		}
	}
	all := acts()
	if len(all) != 2 || all[0].Text != links[1].ID || all[0].Caller.Subject != "ann" {
		t.Errorf("recorded %+v", all)
	}
	for _, part := range strings.FieldsFunc(child, func(c rune) bool { return c == '.' || c == '~' }) {
		if strings.Contains(string(must(json.Marshal(all))), part) {
			t.Error("part of the token is in the log")
		}
	}
}

func TestSubjectsAndSandboxes(t *testing.T) {
	d, acts := open(t, nil)
	ctx, issued := t.Context(), time.Now()
	must(d.Store.Violation(ctx, store.Caller{Issuer: "i", Subject: "ann"}, 1))
	is(t, d.Lift(ctx, "ann"), nil)
	is(t, d.Store.Standing(ctx, issuedTo("ann", issued, nil)), nil)
	is(t, d.RevokeSubject(ctx, "ann"), nil)
	is(t, d.Store.Standing(ctx, issuedTo("ann", issued, nil)), store.ErrRevoked)

	must(
		d.Store.Publish(
			ctx,
			"server",
			[]store.Live{{ID: "box", Name: "default", Subject: "ann", Expires: time.Now().Add(time.Hour)}},
		),
	)
	is(t, d.Stop(ctx, "other"), store.ErrNotFound)
	is(t, d.Stop(ctx, "box"), nil)
	if ids := must(d.Store.StopRequests(ctx, "server")); len(ids) != 1 {
		t.Errorf("stop requests: %v", ids)
	}
	var got []string
	for _, r := range acts() {
		if r.Type == "lifecycle" && strings.HasSuffix(r.Reason, "by olga") {
			got = append(got, r.Name+" "+r.Caller.Subject)
		}
	}
	if strings.Join(got, ", ") != "lift ann, revoke_subject ann, stop ann" {
		t.Errorf("recorded %v", got)
	}
}

func TestWithoutALogOnlyTakingAwayWorks(t *testing.T) {
	d, _ := open(t, nil)
	ctx, issued := t.Context(), time.Now()
	must(d.Store.Violation(ctx, store.Caller{Issuer: "i", Subject: "bob"}, 1))
	is(t, d.Log.Close(), nil)

	if _, err := d.Decide(ctx, ask(t, d, "k"), true); err == nil || redeems(t, d, "k") {
		t.Errorf("allowed without a record: %v", err)
	}
	if d.Lift(ctx, "bob") == nil {
		t.Error("lifted without a record")
	}
	is(t, d.Store.Standing(ctx, issuedTo("bob", issued, nil)), store.ErrSuspended)
	if err := d.RevokeSubject(ctx, "ann"); err == nil || !strings.Contains(err.Error(), "took effect") {
		t.Errorf("an unrecorded revocation said %v", err)
	}
	is(t, d.Store.Standing(ctx, issuedTo("ann", issued, nil)), store.ErrRevoked)
}

func issuedTo(subject string, at time.Time, links []string) *capabilities.Authority {
	a := &capabilities.Authority{Issuer: "i", Subject: subject, IssuedAt: at}
	for _, id := range links {
		a.Links = append(a.Links, capabilities.Link{ID: id})
	}
	return a
}
