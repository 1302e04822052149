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
)

func TestBrowser(t *testing.T) {
	browser := startBrowser(t)
	for name, test := range map[string]func(*testing.T, context.Context){
		"approving": testApproving, "markup": testMarkup, "cross-site": testCrossSite, "views": testViews,
	} {
		t.Run(name, func(t *testing.T) { test(t, browser) })
	}
}

func testApproving(t *testing.T, browser context.Context) {
	h := newHome(t)
	p := newTab(t, browser, h.URL())
	p.shows("No calls yet")
	equal(t, p.eval(`location.hash`), "#/calls")
	p.capture("empty-calls")
	for view, text := range map[string]string{"sandboxes": "No sandbox is running", "charts": "No calls in this period", "audit": "The log was empty", "call?id=x": "No such call"} {
		p.visit(view, text)
	}
	p.visit("approvals", "Nothing is waiting")

	card := func(summary string) string { return `[data-id="` + h.ask(store.Approval{Summary: summary}) + `"]` }
	elsewhere, yes, no := h.ask(store.Approval{Summary: "elsewhere"}), card("yes"), card("no")
	p.until(`document.title.startsWith("(3)") && document.querySelectorAll("article").length === 3`)
	top := fmt.Sprintf(`document.querySelector(%q).offsetTop`, yes)
	before := p.eval(top)
	must(h.store.Decide(t.Context(), elsewhere, false, "cli"))
	p.shows("No longer waiting")
	equal(t, p.eval(top), before)

	p.do(chromedp.Click(chromedp.CSS(yes + " .primary")))
	p.shows("Allowed.")
	p.press(no+" .danger", kb.Enter)
	p.shows("Denied.")
	for key, want := range map[string]bool{"yes": true, "no": false} {
		_, allowed, err := h.store.Redeem(t.Context(), "owner", key)
		equal(t, must(allowed, err), want)
	}

	// The timeline follows with no prompting, and the focus stays on its row.
	p.visit("calls", "No calls yet")
	write(h.agent, decision("c1", "ann", "run_code", nil))
	p.do(chromedp.WaitVisible(chromedp.CSS(`[data-key="c1"]`)))
	p.press(`[data-key="c1"]`, kb.ArrowDown)
	write(h.agent, outcome("c1", "ok", 12), decision("c2", "bob", "read_file", nil))
	p.shows("12 ms")
	p.do(chromedp.KeyEvent(kb.ArrowUp + kb.Enter))
	p.shows("No outcome yet")
	p.visit("calls", "2 of 2 calls")
	p.do(chromedp.KeyEvent("/" + kb.Backspace + "c1")) // chromedp types the slash even though the page takes it
	p.shows("1 found")
	p.shows("verified")
}

func testMarkup(t *testing.T, browser context.Context) {
	const markup = `"><img id=planted src=x onerror=alert(1)><b id=planted>`
	h, list := newHome(t), []string{markup}
	d, o := decision(markup, markup, markup, map[string]any{"code": markup + "\u202e\x1b", markup: markup}), outcome(markup, "ok", 1)
	d.Rule, d.Reason, d.Sandbox = markup, markup, &audit.Sandbox{Name: markup, Labels: list}
	o.Hosts, o.Reported = list, &audit.Reported{Effects: &audit.Effects{Created: list, Programs: list}}
	write(h.agent, d, o, audit.Record{Type: "change", Call: markup, Files: []audit.File{{Path: markup}}})
	h.store.KeepOutput(markup, markup, "printed "+markup, time.Now().Add(time.Hour))
	h.ask(store.Approval{Subject: markup, Summary: markup, Detail: "@@ -1 +1 @@\n-" + markup + "\n+++ " + markup + "\n"})
	must(h.store.Publish(t.Context(), "s", []store.Live{{ID: markup, Name: markup, Subject: markup, Labels: list, Expires: time.Now().Add(time.Hour)}}))
	must(h.store.Violation(t.Context(), markup, 1))

	p := newTab(t, browser, h.URL())
	plain := func() {
		t.Helper()
		equal(t, p.eval(`document.querySelectorAll("#planted").length`), "0")
	}
	p.shows(markup + "⟨U+202E⟩⟨U+001B⟩")
	plain()
	p.press("tbody a", kb.Enter)
	p.shows("printed " + markup)
	plain()
	for _, view := range []string{"tokens", "sandboxes", "approvals"} {
		p.visit(view, markup)
		plain()
	}
	equal(t, p.eval(`document.querySelector("pre > .good").textContent`), "+++ "+markup+"\n")
	equal(t, p.eval(`(() => { try { document.body.innerHTML = "<b>" } catch (e) { return e.name } })()`), "TypeError")
}

// The other site is a server of the test's own, and even knows the key.
func testCrossSite(t *testing.T, browser context.Context) {
	h := newHome(t)
	id := h.ask(store.Approval{Summary: "x"})
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, "<!doctype html><body>other") }))
	t.Cleanup(other.Close)

	p := newTab(t, browser, other.URL)
	for _, origin := range []string{other.URL, strings.Replace(other.URL, "127.0.0.1", "localhost", 1)} {
		p.do(chromedp.Navigate(origin))
		equal(t, p.eval(fmt.Sprintf(`Promise.allSettled([
			fetch("%[1]s/api/approvals", {headers: {%[2]q: %[3]q}}),
			fetch("%[1]s/api/allow", {method: "POST", headers: {%[2]q: %[3]q}, body: '{"target":%[4]q}'}),
			fetch("%[1]s/api/allow", {method: "POST", mode: "no-cors", body: '{"target":%[4]q}'}),
			import("%[1]s/api.js"),
		]).then((all) => all.map((one) => one.status).join())`, h.address, keyHeader, h.key, id)), "rejected,rejected,rejected,rejected")
	}
	equal(t, h.pending(), 1)

	p.do(chromedp.Navigate(h.address))
	p.shows("needs the console's key")
	p.capture("locked")
	p.eval(fmt.Sprintf(`location.href = %q`, h.URL()))
	p.shows("No calls yet")
}
