package console

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/internal/store"
	"github.com/glovebox-mcp/glovebox/internal/testkit/browser"
)

func TestBrowser(t *testing.T) {
	chromium := browser.Start(t)
	for name, test := range map[string]func(*testing.T, context.Context){
		"approving": testApproving, "markup": testMarkup, "cross-site": testCrossSite, "views": testViews,
	} {
		t.Run(name, func(t *testing.T) { test(t, chromium) })
	}
}

func testApproving(t *testing.T, chromium context.Context) {
	h := newHome(t)
	p := browser.NewTab(t, chromium, h.URL())
	p.Shows("No calls yet")
	equal(t, p.Eval(`location.hash`), "#/calls")
	p.Capture("empty-calls")
	for view, text := range map[string]string{"sandboxes": "No sandbox is running", "charts": "No calls in this period", "audit": "The log was empty", "call?id=x": "No such call"} {
		p.Visit(view, text)
	}
	p.Visit("approvals", "Nothing is waiting")

	card := func(summary string) string { return `[data-id="` + h.ask(store.Approval{Summary: summary}) + `"]` }
	elsewhere, yes, no := h.ask(store.Approval{Summary: "elsewhere"}), card("yes"), card("no")
	p.Until(`document.title.startsWith("(3)") && document.querySelectorAll("article").length === 3`)
	top := fmt.Sprintf(`document.querySelector(%q).offsetTop`, yes)
	before := p.Eval(top)
	must(h.store.Decide(t.Context(), elsewhere, false, "cli"))
	p.Shows("No longer waiting")
	equal(t, p.Eval(top), before)

	p.Do(chromedp.Click(chromedp.CSS(yes + " .primary")))
	p.Shows("Allowed.")
	p.Press(no+" .danger", kb.Enter)
	p.Shows("Denied.")
	for key, want := range map[string]bool{"yes": true, "no": false} {
		_, allowed, err := h.store.Redeem(t.Context(), "owner", key)
		equal(t, must(allowed, err), want)
	}

	// The timeline follows with no prompting, and the focus stays on its row.
	p.Visit("calls", "No calls yet")
	write(h.agent, decision("c1", "ann", "run_code", nil))
	p.Do(chromedp.WaitVisible(chromedp.CSS(`[data-key="c1"]`)))
	p.Press(`[data-key="c1"]`, kb.ArrowDown)
	write(h.agent, outcome("c1", "ok", 12), decision("c2", "bob", "read_file", nil))
	p.Shows("12 ms")
	p.Do(chromedp.KeyEvent(kb.ArrowUp + kb.Enter))
	p.Shows("No outcome yet")
	p.Visit("calls", "2 of 2 calls")
	p.Do(chromedp.KeyEvent("/" + kb.Backspace + "c1")) // chromedp types the slash even though the page takes it
	p.Shows("1 found")
	p.Shows("verified")
}

func testMarkup(t *testing.T, chromium context.Context) {
	const markup = `"><img id=planted src=x onerror=alert(1)><b id=planted>`
	h, list := newHome(t), []string{markup}
	d, o := decision(
		markup,
		markup,
		markup,
		map[string]any{"code": markup + "\u202e\x1b", markup: markup},
	), outcome(
		markup,
		"ok",
		1,
	)
	d.Rule, d.Reason, d.Sandbox = markup, markup, &audit.Sandbox{Name: markup, Labels: list}
	o.Hosts, o.Reported = list, &audit.Reported{Effects: &audit.Effects{Created: list, Programs: list}}
	write(h.agent, d, o, audit.Record{Type: "change", Call: markup, Files: []audit.File{{Path: markup}}})
	h.store.KeepOutput(markup, store.Caller{Issuer: "i", Subject: markup}, "printed "+markup, time.Now().Add(time.Hour))
	h.ask(store.Approval{Subject: markup, Summary: markup, Detail: "@@ -1 +1 @@\n-" + markup + "\n+++ " + markup + "\n"})
	must(
		h.store.Publish(
			t.Context(),
			"s",
			[]store.Live{{ID: markup, Name: markup, Subject: markup, Labels: list, Expires: time.Now().Add(time.Hour)}},
		),
	)
	must(h.store.Violation(t.Context(), store.Caller{Issuer: "i", Subject: markup}, 1))

	p := browser.NewTab(t, chromium, h.URL())
	plain := func() {
		t.Helper()
		equal(t, p.Eval(`document.querySelectorAll("#planted").length`), "0")
	}
	p.Shows(markup + "⟨U+202E⟩⟨U+001B⟩")
	plain()
	p.Press("tbody a", kb.Enter)
	p.Shows("printed " + markup)
	plain()
	for _, view := range []string{"tokens", "sandboxes", "approvals"} {
		p.Visit(view, markup)
		plain()
	}
	equal(t, p.Eval(`document.querySelector("pre > .good").textContent`), "+++ "+markup+"\n")
	equal(t, p.Eval(`(() => { try { document.body.innerHTML = "<b>" } catch (e) { return e.name } })()`), "TypeError")
}

// The other site is a server of the test's own, and even knows the key.
func testCrossSite(t *testing.T, chromium context.Context) {
	h := newHome(t)
	id := h.ask(store.Approval{Summary: "x"})
	other := httptest.NewServer(
		http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, "<!doctype html><body>other") }),
	)
	t.Cleanup(other.Close)

	p := browser.NewTab(t, chromium, other.URL)
	for _, origin := range []string{other.URL, strings.Replace(other.URL, "127.0.0.1", "localhost", 1)} {
		p.Do(chromedp.Navigate(origin))
		equal(t, p.Eval(fmt.Sprintf(`Promise.allSettled([
			fetch("%[1]s/api/approvals", {headers: {%[2]q: %[3]q}}),
			fetch("%[1]s/api/allow", {method: "POST", headers: {%[2]q: %[3]q}, body: '{"target":%[4]q}'}),
			fetch("%[1]s/api/allow", {method: "POST", mode: "no-cors", body: '{"target":%[4]q}'}),
			import("%[1]s/api.js"),
		]).then((all) => all.map((one) => one.status).join())`, h.address, keyHeader, h.key, id)), "rejected,rejected,rejected,rejected")
	}
	equal(t, h.pending(), 1)

	p.Do(chromedp.Navigate(h.address))
	p.Shows("needs the console's key")
	p.Capture("locked")
	p.Eval(fmt.Sprintf(`location.href = %q`, h.URL()))
	p.Shows("No calls yet")
}
