// Package console tests the console of the real program in a browser, over calls that real servers handle.
package console

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
	"github.com/glovebox-mcp/glovebox/internal/testkit/browser"
)

const policy = `default: allow
rules:
  - name: keep-migrations
    tools: [write_file, edit_file]
    when: args.path.within("/workspace/app/migrations")
    effect: deny
    message: Migrations are append-only.
  - name: approve-deletes
    tools: [run_command]
    when: commands.exists(c, c.name == "rm")
    effect: ask
    approver: operator
  - {name: review-changes, on: change, effect: ask, approver: operator}
`

// startConsole gives the console's address and key.
func startConsole(h *testkit.Host) (address, key string) {
	console := h.Command("console", "--listen", "127.0.0.1:0")
	output, err := console.StdoutPipe()
	testkit.Check(h.T, err)
	testkit.Check(h.T, console.Start())
	h.T.Cleanup(func() {
		testkit.Check(h.T, console.Process.Signal(syscall.SIGTERM))
		testkit.Check(h.T, console.Wait())
	})
	line, err := bufio.NewReader(output).ReadString('\n')
	testkit.Check(h.T, err)
	address, key, _ = strings.Cut(strings.TrimSpace(line), "/#key=")
	return address, key
}

func TestTheConsoleOverRealCalls(t *testing.T) {
	chromium, h := browser.Start(t), testkit.NewHost(t, testkit.Native)
	h.Write("home/policy.yaml", policy)
	h.Write("data/orders.csv", "region,amount\neast,120\nwest,75\neast,30\n")
	h.Write("app/tax.py", "RATE = 0.19\n\ndef tax(amount):\n    return amount * RATE\n")
	h.Write("app/test_tax.py", "from tax import tax\nassert tax(9.99) == 1.9\n")
	h.Configure("{policy: policy.yaml, mounts: {data: {path: ~/data}, app: {path: ~/app, mode: review}}}")
	address, key := startConsole(h)
	p := browser.NewTab(t, chromium, address+"/#key="+key)
	p.Shows("No calls yet")

	token := h.Mint("analyst", "--mount", "data:ro", "--tool", "list_files", "--tool", "run_code", "--tool", "run_command")
	analyst, coder := h.ServeWith(token, nil), h.ServeWith(h.Mint("ide-agent", "--mount", "app:review"), nil)
	analyst.Call("list_files", "path", "data").Is("ok")
	analyst.Python("import csv\norders = list(csv.DictReader(open('data/orders.csv')))").Is("ok")
	coder.Call("search_files", "pattern", "def tax").Is("ok")
	coder.Shell("python3 -B app/test_tax.py").Is("failed")
	coder.Call("edit_file", "path", "app/tax.py", "old_text", "amount * RATE", "new_text", "round(amount * RATE, 2)").Is("ok")
	coder.Call("write_file", "path", "app/migrations/0007_rates.sql", "content", "").Is("denied")
	analyst.Call("export_files", "paths", []string{"data/orders.csv"}).Is("denied")
	coder.Shell("python3 -B app/test_tax.py").Is("ok")
	analyst.Python("sum(int(order['amount']) for order in orders)").Prints("225")
	coder.Call("apply_changes").Is("denied")
	analyst.Shell("rm -f scratch.csv && echo removed").Is("denied")
	p.Shows("11 of 11 calls")
	p.Shows("verified")
	p.Until(`document.title.startsWith("(2)") && document.getElementById("count-sandboxes").textContent === "2"`)
	p.Capture("real-calls")

	p.Visit("approvals", "+    return round(amount * RATE, 2)")
	p.Capture("real-approvals")
	for waiting := 1; waiting >= 0; waiting-- {
		p.Press("article .primary", kb.Enter)
		p.Until(fmt.Sprintf(`document.querySelectorAll("article .primary").length === %d`, waiting))
	}
	coder.Call("apply_changes").Is("ok")
	if !strings.Contains(h.Read("app/tax.py"), "round(") {
		t.Error("the approved change did not reach the host")
	}
	analyst.Shell("rm -f scratch.csv && echo removed").Prints("removed")
	p.Visit("calls?status=ok&search=scratch.csv", "1 found")
	p.Press("tbody a", kb.Enter)
	p.Shows("(console)")
	p.Shows("approve-deletes")
	p.Capture("real-call")

	// The markup is in the code, and is joined to other text in the output and in a file's name.
	const markup = `<img id=planted src=x onerror=alert(1)>`
	analyst.Python("text = '" + markup + "'\nopen(text + '.txt', 'w').close()\nprint(text * 2)").Is("ok")
	p.Visit("calls?search=planted", markup)
	p.Press("tbody a", kb.Enter)
	p.Shows(markup + markup)
	p.Shows(markup + ".txt")
	if p.Eval(`document.querySelectorAll("#planted").length`) != "0" {
		t.Error("markup became an element")
	}

	confirm := func(button, done string) {
		p.Press(button, kb.Enter)
		p.Until(`document.activeElement.textContent === "Cancel"`)
		p.Do(chromedp.KeyEvent(kb.Tab + kb.Enter))
		p.Shows(done)
	}
	confirm(`[data-key="revoke"]`, "The token is revoked")
	testkit.Eventually(
		t,
		time.Minute,
		"the server has noticed",
		func() bool { return analyst.Python("1").Field("status") == "denied" },
	)
	analyst.Python("1").Is("denied").Holds("revoked")
	p.Visit("charts", "Median latency")
	p.Capture("real-charts")
	p.Visit("sandboxes", "ide-agent")
	p.Capture("real-sandboxes")
	confirm(`[aria-label="Stop default of ide-agent"]`, "asked to stop it")
	p.Until(`!document.querySelector("main").innerText.includes("ide-agent")`)

	ask := func(key string) string {
		return p.Eval(
			fmt.Sprintf(
				`fetch("%s/api/calls", {headers: {"Glovebox-Console-Key": %q, Authorization: "Bearer " + %[2]q}}).then((r) => r.status, () => "blocked")`,
				address,
				key,
			),
		)
	}
	withKey, withToken := ask(key), ask(h.Mint("another"))
	other := httptest.NewServer(
		http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, "<!doctype html><body>other") }),
	)
	t.Cleanup(other.Close)
	p.Do(chromedp.Navigate(other.URL))
	if fromElsewhere := ask(key); withKey != "200" || withToken != "401" || fromElsewhere != "blocked" {
		t.Errorf("with the key %s, with an agent's token %s, from another site %s", withKey, withToken, fromElsewhere)
	}
	h.Must("audit", "verify")
}
