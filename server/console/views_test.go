package console

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/internal/store"
	"github.com/glovebox-mcp/glovebox/internal/testkit/browser"
)

const (
	sampleLink = "9f2c41d07be3a85566f0c1d2e4a7b9083c5d6e7f8091a2b3c4d5e6f708192a3b"
	sampleCode = "import pandas as pd\n\norders = pd.read_csv(\"data/orders.csv\")\ntotals = orders.groupby(\"region\").amount.sum()\ntotals.to_csv(\"totals.csv\")\nprint(totals)"
	sampleDiff = `--- a/billing/tax.py
+++ b/billing/tax.py
@@ -12,4 +12,5 @@
 def tax(amount, region):
-    rate = RATES[region]
-    return amount * rate
+    rate = RATES.get(region, DEFAULT_RATE)
+    # Round once, at the end.
+    return round(amount * rate, 2)
 
`
)

// sample fills a home with something for each view.
func sample(h *home) {
	ctx, now := h.t.Context(), time.Now()
	write(
		h.agent,
		audit.Record{
			Type:   "policy",
			Policy: "p1",
			Text:   "default: deny\nrules:\n  - name: analysis\n    tools: [run_code]\n    effect: allow\n",
		},
	)
	for i, c := range []struct {
		subject, tool, arg, value, status, reason string
		ms                                        float64
	}{
		{"analyst", "list_files", "path", "data", "ok", "", 1.4},
		{"analyst", "read_file", "path", "data/orders.csv", "ok", "", 2.1},
		{"ide-agent", "search_files", "pattern", `def tax\(`, "ok", "", 18},
		{"ide-agent", "run_command", "command", "pytest -q tests/test_tax.py", "failed", "", 1840},
		{"ide-agent", "edit_file", "path", "app/billing/tax.py", "ok", "", 1.9},
		{"ide-agent", "write_file", "path", "app/migrations/0007_rates.sql", "denied", "Migrations are append-only.", 0},
		{"ide-agent", "run_command", "command", "pytest -q", "ok", "", 4210},
		{"nightly", "run_code", "code", "while not done():\n    poll()", "timeout", "", 300e3},
		{"analyst", "fetch_url", "url", "https://files.example.org/rates.json", "denied", "The token does not grant files.example.org.", 0},
		{"ide-agent", "run_command", "command", "npm run dev", "running", "", 41},
		{"ide-agent", "review_changes", "mount", "app", "ok", "", 12},
	} {
		id := fmt.Sprint("call-", i)
		if d := decision(id, c.subject, c.tool, map[string]any{c.arg: c.value}); c.reason != "" {
			write(h.agent, refusal(d, c.status, c.reason))
		} else {
			write(h.agent, d, outcome(id, c.status, c.ms))
		}
	}
	d, o := decision(
		"totals",
		"analyst",
		"run_code",
		map[string]any{"code": sampleCode, "language": "python"},
	), outcome(
		"totals",
		"ok",
		412,
	)
	d.Rule, d.Policy, d.Transport, d.Caller.Links, d.Caller.Grant = "analysis", "p1", "stdio", []string{
		sampleLink,
	}, []byte(
		`{"tools":["*"]}`,
	)
	d.Sandbox = &audit.Sandbox{Name: "default", Backend: "docker", Mounts: map[string]string{"data": "ro"}}
	o.Hosts, o.Reported = []string{"api.example.com:443"}, &audit.Reported{
		ExitCode: new(0), Resources: &audit.Resources{CPUMS: 380, MemoryBytes: 92 << 20},
		Effects: &audit.Effects{Created: []string{"totals.csv"}, Opened: []string{"data/orders.csv"}},
	}
	write(
		h.agent,
		d,
		audit.Record{
			Type:   "egress",
			Call:   "totals",
			Effect: "allow",
			Egress: &audit.Egress{Host: "api.example.com", Port: 443, Sent: 512, Received: 48211},
		},
		o,
	)
	h.store.KeepOutput(
		"totals",
		store.Caller{Issuer: "i", Subject: "analyst"},
		"region\neast     48210.50\nnorth    31877.25\nwest     52904.00\n",
		now.Add(time.Hour),
	)
	h.ask(
		store.Approval{
			Subject: "ide-agent",
			Tool:    "apply_changes",
			Rule:    "review-app",
			Summary: "Apply 1 changed file to app",
			Detail:  sampleDiff,
		},
	)
	h.ask(
		store.Approval{
			Subject:  "analyst",
			Tool:     "request_access",
			Summary:  "Reach files.example.org",
			Detail:   "To download this month's exchange rates.",
			Operator: true,
		},
	)
	live := func(id, name, subject string, age time.Duration, calls int64) store.Live {
		return store.Live{
			ID:          id,
			Owner:       subject,
			Name:        name,
			Subject:     subject,
			Backend:     "docker",
			Started:     now.Add(-age),
			LastUsed:    now.Add(-age / 9),
			Expires:     now.Add(time.Hour),
			Calls:       calls,
			CPUMillis:   calls * 310,
			MemoryBytes: calls * 7 << 20,
		}
	}
	must(
		h.store.Publish(
			ctx,
			"s",
			[]store.Live{
				live("5be1c09a77d2", "default", "analyst", 8*time.Minute, 13),
				live("e40a9c31f6b8", "tax-fix", "ide-agent", 47*time.Minute, 61),
			},
		),
	)
	must(h.store.Violation(ctx, store.Caller{Issuer: "i", Subject: "nightly"}, 1))
}

// lastHour adds calls for the charts, and leaves a log that doesn't verify.
func lastHour(h *home) {
	log, random := backdate(h.t, audit.Dir(h.dir), 1), rand.New(rand.NewPCG(5, 6))
	for minute := range 59 {
		for i := range 12 + int(9*math.Sin(float64(minute)/6)) + random.IntN(8) {
			id, at := fmt.Sprint(minute, "-", i), time.Now().Add(time.Duration(minute-59)*time.Minute)
			if d := decision(id, "nightly", "run_code", nil); random.IntN(14) == 0 {
				log.write(at, refusal(d, "denied", ""))
			} else {
				log.write(at, d, outcome(id, []string{"failed", "ok"}[min(1, random.IntN(10))], 20+60*random.ExpFloat64()))
			}
		}
	}
}

func testViews(t *testing.T, chromium context.Context) {
	h := newHome(t)
	sample(h)
	ctx, issued := t.Context(), time.Now()
	p := browser.NewTab(t, chromium, h.URL())
	confirm := func(done string) {
		t.Helper()
		p.Until(`document.activeElement.textContent === "Cancel"`)
		p.Do(chromedp.KeyEvent(kb.Tab + kb.Enter))
		p.Shows(done)
	}
	p.Shows("12 of 12 calls")
	p.Shows("verified")
	p.Capture("calls")
	p.Visit("calls?status=refused&subject=ide-agent", "1 of 1 call")
	p.Visit("approvals", "return round(amount * rate, 2)")
	p.Capture("approvals")
	p.Visit("audit", "The log is intact")
	p.Capture("audit")
	p.Visit("tokens", "nightly")
	p.Capture("tokens")
	p.Visit("sandboxes", "427 MiB")
	p.Capture("sandboxes")

	p.Visit("call?id=totals", "52904.00")
	p.Shows("totals.csv")
	p.Capture("call")
	p.Press("summary", kb.Enter)
	equal(t, strings.TrimSpace(p.Eval(`document.querySelector("details[open] .warn").textContent`)), "- name: analysis")
	p.Press(`[data-key="revoke"]`, kb.Enter)
	p.Capture("confirm")
	confirm("The token is revoked")
	equal(t, h.store.Standing(ctx, issuedTo("analyst", issued, []string{sampleLink})), store.ErrRevoked)

	p.Visit("sandboxes", "tax-fix")
	p.Press(`[data-key="stop 5be1c09a77d2"]`, kb.Enter+kb.Enter) // Cancel has the focus
	p.Press(`[data-key="stop e40a9c31f6b8"]`, kb.Enter)
	confirm("stopping")
	equal(t, must(h.store.StopRequests(ctx, "s")), []string{"e40a9c31f6b8"})

	p.Visit("tokens", "nightly")
	p.Press(`[data-key="lift nightly"]`, kb.Enter)
	confirm("The suspension is lifted")
	equal(t, h.store.Standing(ctx, issuedTo("nightly", issued, nil)), nil)
	p.Press("#token", "x"+kb.Enter)
	confirm("64 hex digits")
	p.Press("#subject", "nightly"+kb.Enter)
	confirm("The subject's tokens are revoked")
	equal(t, h.store.Standing(ctx, issuedTo("nightly", issued, nil)), store.ErrRevoked)

	lastHour(h)
	p.Visit("audit", "The log is intact")
	p.Press("main button", kb.Enter)
	p.Shows("broken")
	p.Capture("audit-broken")
	p.Visit("charts", "Median latency")
	p.Capture("charts")
	p.Do(chromedp.EmulateViewport(420, 800))
	p.Visit("calls", "Older")
	p.Capture("narrow")
	equal(t, p.Eval(`document.documentElement.scrollWidth`), "420")
}
