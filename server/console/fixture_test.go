package console

import (
	"context"
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/internal/operator"
	"github.com/glovebox-mcp/glovebox/internal/store"
)

var signer = ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

func newWriter(t testing.TB, v audit.Volume) *audit.Writer {
	w := audit.NewWriter(audit.Options{Volume: v, Key: func() (ed25519.PrivateKey, error) { return signer, nil }})
	t.Cleanup(func() { w.Close() })
	return w
}

// A home is a console over a real store and log. agent writes as a server would.
type home struct {
	*Console
	t            *testing.T
	dir, address string
	store        *store.Store
	agent        *audit.Writer
}

func newHome(t *testing.T) *home {
	h := &home{t: t, dir: t.TempDir(), store: must(store.Open(t.Context(), t.TempDir(), ""))}
	t.Cleanup(func() { h.store.Close() })
	volume := audit.Dir(h.dir)
	h.agent = newWriter(t, volume)
	h.Console = must(Listen("127.0.0.1:0", Options{
		Desk:   &operator.Desk{Store: h.store, Log: newWriter(t, volume), By: "olga"},
		Volume: volume,
		Verify: func(context.Context) (*audit.Report, error) {
			return audit.Verify(
				volume,
				audit.VerifyOptions{Keys: map[string]ed25519.PublicKey{"k": signer.Public().(ed25519.PublicKey)}},
			)
		},
	}))
	h.address, _, _ = strings.Cut(h.URL(), "/#")
	served := make(chan error)
	go func() { served <- h.Serve(t.Context()) }()
	t.Cleanup(func() { equal(t, <-served, nil) })
	return h
}

// send returns the status and body. headers are pairs, and replace the key that is sent otherwise.
func (h *home) send(method, path, body string, headers ...string) (int, string) {
	r := must(http.NewRequest(method, h.address+path, strings.NewReader(body)))
	r.Header.Set(keyHeader, h.key)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	r.Host, r.Close = r.Header.Get("Host"), true
	response := must(http.DefaultClient.Do(r))
	defer response.Body.Close()
	return response.StatusCode, string(must(io.ReadAll(response.Body)))
}

func (h *home) ask(a store.Approval) string {
	a.Owner, a.Key = "owner", a.Summary
	asked, _, err := h.store.Ask(h.t.Context(), a, 10*time.Minute)
	return must(asked, err).ID
}

func (h *home) pending() int { return len(must(h.store.Approvals(h.t.Context(), false))) }

func decision(call, subject, tool string, args map[string]any) audit.Record {
	return audit.Record{
		Type:   "decision",
		Call:   call,
		Caller: &audit.Caller{Subject: subject},
		Tool:   tool,
		Args:   must(json.Marshal(args)),
		Effect: "allow",
	}
}

func refusal(r audit.Record, status, reason string) audit.Record {
	r.Effect, r.Status, r.Reason = "deny", status, reason
	return r
}

func outcome(call, status string, ms float64) audit.Record {
	return audit.Record{Type: "outcome", Call: call, Status: status, DurationMS: ms}
}

func write(w *audit.Writer, records ...audit.Record) {
	for _, r := range records {
		must(w.Append(&r))
	}
}

// A backdated chain has records at times of the test's choosing, which no Writer allows. They are
// well formed, but don't verify.
type backdated struct {
	audit.Segment
	chain string
	seq   uint64
}

func backdate(t testing.TB, v audit.Volume, number int) *backdated {
	chain := fmt.Sprintf("20200101T000000Z-%012x", number)
	b := &backdated{Segment: must(v.Create(chain + "-000001.jsonl")), chain: chain}
	t.Cleanup(func() { b.Close() })
	return b
}

func (b *backdated) write(at time.Time, records ...audit.Record) {
	for _, r := range records {
		b.seq++
		r.Prev, r.Hash = strings.Repeat("0", 64), strings.Repeat("0", 64)
		must(
			fmt.Fprintf(
				b,
				`{"v":1,"chain":%q,"seq":%d,"time":%q,%s`+"\n",
				b.chain,
				b.seq,
				at.UTC().Format("2006-01-02T15:04:05.000000Z"),
				must(json.Marshal(r))[1:],
			),
		)
	}
}
