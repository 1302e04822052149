package console

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
)

// A tab is a page in headless Chromium.
type tab struct {
	t   *testing.T
	ctx context.Context
}

func startBrowser(t *testing.T) context.Context {
	path, err := exec.LookPath("chromium")
	if err != nil && os.Getenv("GLOVEBOX_TEST_REQUIRE") == "all" {
		t.Fatal("chromium is required, and is not on PATH")
	} else if err != nil {
		t.Skip("chromium is not on PATH")
	}
	options := []chromedp.ExecAllocatorOption{chromedp.ExecPath(path), chromedp.WindowSize(1280, 800), chromedp.Flag("no-sandbox", os.Geteuid() == 0)}
	for _, flag := range []string{
		"headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking",
		"disable-component-update", "disable-sync", "disable-dev-shm-usage", "hide-scrollbars",
	} {
		options = append(options, chromedp.Flag(flag, true))
	}
	ctx, stopAllocator := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stopAllocator)
	ctx, stop := chromedp.NewContext(ctx)
	t.Cleanup(stop)
	equal(t, chromedp.Do(ctx), nil)
	return ctx
}

// newTab fails the test on any exception that the page leaves uncaught.
func newTab(t *testing.T, browser context.Context, url string) *tab {
	ctx, closeTab := chromedp.NewContext(browser)
	ctx, stop := context.WithTimeout(ctx, 3*time.Minute)
	t.Cleanup(closeTab)
	t.Cleanup(stop)
	p := &tab{t, ctx}
	p.do(chromedp.EmulateViewport(1280, 800), chromedp.Navigate(url))
	p.eval(`window.thrown = []; for (const name of ["error", "unhandledrejection"]) addEventListener(name, (e) => thrown.push(String(e.message ?? e.reason)))`)
	t.Cleanup(func() { equal(t, p.eval(`window.thrown?.join() ?? ""`), "") })
	return p
}

func (p *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	if err := chromedp.Do(p.ctx, steps...); err != nil {
		p.t.Fatal(err)
	}
}

// eval returns a script's value as a string.
func (p *tab) eval(script string) string {
	p.t.Helper()
	value, err := chromedp.Run(p.ctx, chromedp.Evaluate[any](script+` ?? ""`, chromedp.EvalAwaitPromise))
	if err != nil {
		p.t.Fatalf("%s: %v", script, err)
	}
	return fmt.Sprint(value)
}

// until asks for a pulse each time, which spares the test the wait for the next.
func (p *tab) until(condition string) {
	p.t.Helper()
	for deadline := time.Now().Add(time.Minute); p.eval(`Boolean(`+condition+`)`) != "true"; time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			p.t.Fatalf("%s never held on:\n%s", condition, p.eval(`document.body.innerText`))
		}
		p.eval(`dispatchEvent(new Event("refresh"))`)
	}
}

func (p *tab) shows(text string) {
	p.t.Helper()
	p.until(fmt.Sprintf(`document.body.innerText.includes(%q)`, text))
}

func (p *tab) visit(view, text string) {
	p.t.Helper()
	p.eval(fmt.Sprintf(`new Promise((done) => { addEventListener("hashchange", () => done(1)); location.hash = %q })`, "#/"+view))
	p.shows(text)
}

// press focuses an element and sends it keys, as someone without a mouse would.
func (p *tab) press(selector, keys string) {
	p.t.Helper()
	p.until(fmt.Sprintf(`document.querySelector(%q)`, selector))
	p.eval(fmt.Sprintf(`document.querySelector(%q).focus()`, selector))
	p.do(chromedp.KeyEvent(keys))
}

// capture saves the view in both themes, if GLOVEBOX_TEST_SCREENSHOTS names a folder.
func (p *tab) capture(name string) {
	dir := os.Getenv("GLOVEBOX_TEST_SCREENSHOTS")
	if dir == "" {
		return
	}
	equal(p.t, os.MkdirAll(dir, 0o755), nil)
	for _, theme := range []string{"dark", "light"} {
		must(chromedp.Call(p.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: theme}},
		}))
		picture := must(chromedp.Run(p.ctx, chromedp.CaptureScreenshot()))
		equal(p.t, os.WriteFile(filepath.Join(dir, name+"-"+theme+".png"), picture, 0o644), nil)
	}
}
