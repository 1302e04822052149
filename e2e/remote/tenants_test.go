package remote

import (
	"context"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

const askPolicy = `{default: allow, rules: [{name: careful, tools: [run_command], when: 'args.command.contains("risky")', effect: ask}]}`

func TestAnotherTenantsHandleIsLikeNone(t *testing.T) {
	t.Parallel()
	h := testkit.NewHost(t, testkit.Raced)
	site := h.ServeHTTP("--policy", h.Write("policy.yaml", askPolicy))
	annToken, bobToken := h.Mint("ann"), h.Mint("bob")
	ann := site.Client(annToken)
	bob := testkit.Connect(
		t,
		&mcp.SSEClientTransport{Endpoint: site.URL + "/sse", HTTPClient: &http.Client{Transport: testkit.Bearer(bobToken)}},
		nil,
	)
	bob.Python("print(6 * 7)").Prints("42")
	ann.Python("secret = 1; open('plans.txt', 'w').write('mine'); print(2)").Prints("2")
	ann.Call("write_file", "sandbox", "annex", "path", "plans.txt", "content", "mine").Is("ok")
	ann.Call("checkpoint", "name", "saved").Is("ok")
	job := ann.Shell(held("job"), "background", true).Is("running").Field("job")

	alike := func(known string, try func(handle string) string) {
		t.Helper()
		unknown := strings.Repeat("z", len(known))
		if a, b := strings.ReplaceAll(try(known), known, unknown), try(unknown); a != b {
			t.Errorf("the handle %s gave\n%s\nand one that does not exist gave\n%s", known, a, b)
		}
	}
	for _, use := range [][3]string{{"read_job", "job", job}, {"stop_job", "job", job}, {"restore", "name", "saved"}, {"read_file", "path", "plans.txt"}} {
		alike(use[2], func(handle string) string { return bob.Call(use[0], use[1], handle).Is("failed").Text })
	}
	alike("annex", func(handle string) string {
		return bob.Call("read_file", "sandbox", handle, "path", "plans.txt").Is("failed").Text
	})
	alike("plans.txt", func(handle string) string {
		return send(t, "GET", site.URL+"/files/"+handle, bobToken, "").is(422).text
	})
	bob.Python("secret").Is("failed").Holds("NameError")

	url, stream := site.URL+"/mcp", openStream(t, site, annToken)
	session := send(t, "POST", url, annToken, initialize).is(200).Header.Get("Mcp-Session-Id")
	alike(session, func(handle string) string {
		return send(t, "POST", url, bobToken, ping, "Mcp-Session-Id", handle).is(404).text
	})
	route, id, _ := strings.Cut(stream.endpoint, "=")
	alike(id, func(handle string) string { return send(t, "POST", route+"="+handle, bobToken, ping).is(404).text })

	asking := strings.Replace(testkit.Modern, `clientCapabilities":{}`, `clientCapabilities":{"elicitation":{}}`, 1)
	risky := func(token, more string) answer {
		return send(t, "POST", url, token, shellCall(1, "echo risky", ","+asking+more), modern("tools/call")...).is(200)
	}
	_, state, _ := strings.Cut(risky(annToken, "").is(200, `"requestState":"`).text, `"requestState":"`)
	state, _, _ = strings.Cut(state, `"`)
	yes := func(state string) string {
		return `,"requestState":"` + state + `","inputResponses":{"approval":{"action":"accept","content":{"allow":true}}}`
	}
	alike(state, func(handle string) string {
		_, content, _ := strings.Cut(risky(bobToken, yes(handle)).is(200, "no open question").text, `"content":`)
		content, _, _ = strings.Cut(content, "]")
		return content
	})

	// Every handle is still good for its owner.
	risky(annToken, yes(state)).is(200, `"stdout":"risky\n"`)
	send(t, "POST", url, annToken, ping, "Mcp-Session-Id", session).is(200)
	send(t, "POST", stream.endpoint, annToken, initialize).is(202)
	stream.next("serverInfo")
	ann.Call("read_job", "job", job, "wait_seconds", 0).Is("running")
	ann.Call("stop_job", "job", job)
	ann.Call("restore", "name", "saved").Is("ok")

	bob.Call("write_file", "path", "plans.txt", "content", "his").Is("ok")
	ann.Call("export_files", "paths", []string{"plans.txt"}).Is("ok")
	bob.Call("export_files", "paths", []string{"plans.txt"}).Is("ok").Lacks("exists already")
	if exported, _ := filepath.Glob(h.Path("glovebox-output/*/plans.txt")); len(exported) != 2 {
		t.Errorf("each tenant's export must be in a folder of its own: %v", exported)
	}
}

func modern(method string) []string {
	headers := []string{"Mcp-Protocol-Version", "2026-07-28", "Mcp-Method", method}
	if method == "tools/call" {
		headers = append(headers, "Mcp-Name", "run_command")
	}
	return headers
}

func TestOnlyItsCallerCancelsACall(t *testing.T) {
	t.Parallel()
	h, site := serve(t, testkit.Raced, "")
	ann, bob, url := h.Mint("ann"), h.Mint("bob"), site.URL+"/mcp"
	c, stream, bobs := site.Client(ann), openStream(t, site, ann), openStream(t, site, bob)
	session := []string{"Mcp-Session-Id", send(t, "POST", url, ann, initialize).is(200).Header.Get("Mcp-Session-Id")}
	start := func(ctx context.Context, round string) (inSession, stateless <-chan answer) {
		inSession = later(t, request("POST", url, ann, strings.NewReader(shellCall(7, held(round+"-session"), "")), session...))
		stateless = later(
			t,
			request(
				"POST",
				url,
				ann,
				strings.NewReader(shellCall(7, held(round+"-stateless"), ","+testkit.Modern)),
				modern("tools/call")...).WithContext(ctx),
		)
		send(t, "POST", stream.endpoint, ann, shellCall(7, held(round+"-sse"), "")).is(202)
		for _, transport := range []string{"-session", "-stateless", "-sse"} {
			awaitFile(c, round+transport)
		}
		return inSession, stateless
	}

	inSession, stateless := start(t.Context(), "kept")
	send(t, "POST", url, bob, cancellation(7, "")).is(202)
	send(t, "POST", url, bob, cancellation(7, ""), session...).is(404)
	send(
		t,
		"POST",
		url,
		bob,
		cancellation(7, ","+testkit.Modern),
		append(modern("notifications/cancelled"), session...)...).is(202)
	send(t, "POST", stream.endpoint, bob, cancellation(7, "")).is(404)
	send(t, "POST", bobs.endpoint, bob, cancellation(7, "")).is(202)
	c.Shell("touch kept-session.go kept-stateless.go kept-sse.go").Is("ok")
	(<-inSession).is(200, "kept-session done")
	(<-stateless).is(200, "kept-stateless done")
	stream.next("kept-sse done")
	send(t, "POST", bobs.endpoint, bob, ping).is(202)
	bobs.next(`"id":"ping"`)

	ctx, hangUp := context.WithCancel(t.Context())
	inSession, _ = start(ctx, "cut")
	hangUp()
	send(t, "POST", url, ann, cancellation(7, ""), session...).is(202)
	send(t, "POST", stream.endpoint, ann, cancellation(7, "")).is(202)
	(<-inSession).is(200, "cancel")
	testkit.Eventually(t, longestWait, "three calls are cancelled", func() bool { return cancelled(h) == 3 })
	send(t, "POST", stream.endpoint, ann, shellCall(8, held("cut-stream"), "")).is(202)
	awaitFile(c, "cut-stream")
	stream.Close()
	testkit.Eventually(t, longestWait, "the stream's end cancels its call", func() bool { return cancelled(h) == 4 })
	c.Shell("cat /proc/[0-9]*/cmdline | grep -ac 'touch cu[t]-' || true").Prints("0")
}

func TestAStreamEndsWithItsToken(t *testing.T) {
	t.Parallel()
	h, site := serve(t, testkit.Native, "")
	testkit.Eventually(t, longestWait, "a stream opens before its token expires", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), longestWait)
		defer cancel()
		a := do(t, request("GET", site.URL+"/sse", h.QuickMint("ann", 2*time.Second), nil).WithContext(ctx))
		testkit.Check(t, a.err)
		return strings.Contains(a.text, "event: endpoint")
	})
}
