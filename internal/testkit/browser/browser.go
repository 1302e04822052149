// Package browser drives the console's page in headless Chromium, for tests.
package browser

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

// A Tab is a page in headless Chromium.
type Tab struct {
	t   *testing.T
	ctx context.Context
}

// Start starts a browser that ends with the test.
func Start(t *testing.T) context.Context {
	path := testkit.Program(t, "chromium")
	options := []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(path),
		chromedp.WindowSize(1280, 800),
		chromedp.WSURLReadTimeout(3 * time.Minute),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0),
	}
	for _, flag := range []string{
		"headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking",
		"disable-component-update", "disable-sync", "disable-dev-shm-usage", "hide-scrollbars",
	} {
		options = append(options, chromedp.Flag(flag, true))
	}
	// Chromium's own services must not look for anything beyond the test's listeners.
	options = append(
		options,
		chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"),
	)
	ctx, stopAllocator := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stopAllocator)
	ctx, stop := chromedp.NewContext(ctx)
	t.Cleanup(stop)
	testkit.Check(t, chromedp.Do(ctx))
	return ctx
}

// NewTab fails the test on any exception that the page leaves uncaught.
func NewTab(t *testing.T, browser context.Context, url string) *Tab {
	ctx, closeTab := chromedp.NewContext(browser)
	ctx, stop := context.WithTimeout(ctx, 10*time.Minute)
	t.Cleanup(closeTab)
	t.Cleanup(stop)
	p := &Tab{t, ctx}
	p.Do(chromedp.EmulateViewport(1280, 800), chromedp.Navigate(url))
	p.Eval(
		`window.thrown = []; for (const name of ["error", "unhandledrejection"]) addEventListener(name, (e) => thrown.push(String(e.message ?? e.reason)))`,
	)
	t.Cleanup(func() {
		if thrown := p.Eval(`window.thrown?.join()`); thrown != "" {
			t.Error("the page threw", thrown)
		}
	})
	return p
}

// Do ends the test if a step fails.
func (p *Tab) Do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	if err := chromedp.Do(p.ctx, steps...); err != nil {
		p.t.Fatal(err)
	}
}

// Eval returns a script's value as a string.
func (p *Tab) Eval(script string) string {
	p.t.Helper()
	value, err := chromedp.Run(p.ctx, chromedp.Evaluate[any](script+` ?? ""`, chromedp.EvalAwaitPromise))
	if err != nil {
		p.t.Fatalf("%s: %v", script, err)
	}
	return fmt.Sprint(value)
}

// Until asks for a pulse each time, which spares the test the wait for the next.
func (p *Tab) Until(condition string) {
	p.t.Helper()
	for deadline := time.Now().Add(3 * time.Minute); p.Eval(`Boolean(`+condition+`)`) != "true"; time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			p.t.Fatalf("%s never held on:\n%s", condition, p.Eval(`document.body.innerText`))
		}
		p.Eval(`dispatchEvent(new Event("refresh"))`)
	}
}

// Shows waits for text to be on the page.
func (p *Tab) Shows(text string) {
	p.t.Helper()
	p.Until(fmt.Sprintf(`document.body.innerText.includes(%q)`, text))
}

// Visit goes to a view, and waits for text.
func (p *Tab) Visit(view, text string) {
	p.t.Helper()
	p.Eval(fmt.Sprintf(`new Promise((done) => { addEventListener("hashchange", () => done(1)); location.hash = %q })`, "#/"+view))
	p.Shows(text)
}

// Press focuses an element and sends it keys, as someone without a mouse would.
func (p *Tab) Press(selector, keys string) {
	p.t.Helper()
	p.Until(fmt.Sprintf(`document.querySelector(%q)`, selector))
	p.Eval(fmt.Sprintf(`document.querySelector(%q).focus()`, selector))
	p.Do(chromedp.KeyEvent(keys))
}

// Capture saves the view in both themes, if GLOVEBOX_TEST_SCREENSHOTS names a folder.
func (p *Tab) Capture(name string) {
	dir := os.Getenv("GLOVEBOX_TEST_SCREENSHOTS")
	if dir == "" {
		return
	}
	testkit.Check(p.t, os.MkdirAll(dir, 0o755))
	for _, theme := range []string{"dark", "light"} {
		_, err := chromedp.Call(p.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: theme}},
		})
		testkit.Check(p.t, err)
		picture, err := chromedp.Run(p.ctx, chromedp.CaptureScreenshot())
		testkit.Check(p.t, err)
		testkit.Check(p.t, os.WriteFile(filepath.Join(dir, name+"-"+theme+".png"), picture, 0o644))
	}
}
