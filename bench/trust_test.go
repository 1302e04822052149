package bench

import (
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/internal/state"
	"github.com/glovebox-mcp/glovebox/internal/testkit"
	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/tools"
	"github.com/glovebox-mcp/glovebox/workspace"
)

// BenchmarkTokenAndRules times the token's check, its standing and 100 rules that all apply to the call.
func BenchmarkTokenAndRules(b *testing.B) {
	cfg := config.Default()
	cfg.Home = b.TempDir()
	home, err := state.Open(b.Context(), cfg, func(what string, err error) { b.Errorf("%s: %v", what, err) })
	testkit.Check(b, err)
	defer home.Close()
	key, err := home.TokenKeys.Signer()
	testkit.Check(b, err)
	verifier, err := home.Verifier()
	testkit.Check(b, err)
	set, err := tools.NewSet(cfg)
	testkit.Check(b, err)
	text := "default: allow\nrules:\n"
	for i := range 100 {
		when := []string{`commands.exists(c, c.name == "tool%d")`, `args.command.contains("word%d")`, `caller.subject == "user%d"`, `args.cwd.within("/workspace/dir%d")`}[i%4]
		text += fmt.Sprintf("  - {name: rule-%d, tools: [run_command], effect: deny, when: '"+when+"'}\n", i, i)
	}
	policy, err := policies.Parse("rules.yaml", []byte(text), set.Catalog())
	testkit.Check(b, err)
	tool := set.Find("run_command")
	args, err := tool.Decode(json.RawMessage(`{"command":"ls -l | wc -l"}`), workspace.NewScope(cfg, cfg.Offer(), nil))
	testkit.Check(b, err)

	chain := func() string {
		token, err := capabilities.Mint(
			key,
			capabilities.Claims{
				Issuer:    "glovebox",
				Audience:  "glovebox",
				Subject:   "ada",
				TTL:       time.Hour,
				Delegable: true,
				Grant:     cfg.Offer(),
			},
		)
		for link := 2; link <= 3 && err == nil; link++ {
			token, err = capabilities.Narrow(token, capabilities.Narrowing{Holder: "helper", TTL: time.Hour, Delegable: link < 3})
		}
		testkit.Check(b, err)
		return token
	}
	check := func(token string) {
		a, err := verifier.Verify(token)
		testkit.Check(b, err)
		testkit.Check(b, home.Store.Standing(b.Context(), a))
		input := tool.Input(args)
		input.Caller = policies.Caller{Issuer: a.Issuer, Subject: a.Subject, Holders: a.Holders}
		if decision := policy.Decide(&input); decision.Effect != policies.Allow || len(a.Links) != 3 {
			b.Fatal(decision)
		}
	}
	seen, fresh, signature := chain(), "", ed25519.Sign(key, nil)
	race(b, 200,
		contender{name: "seen", turns: 10, work: func() { check(seen) }},
		contender{name: "new-chain", between: func() { fresh = chain() }, work: func() { check(fresh) }},
		contender{name: "one-signature", work: func() {
			if !ed25519.Verify(key.Public().(ed25519.PublicKey), nil, signature) {
				b.Fatal("a bad signature")
			}
		}})
}

// egressTimes has curl make requests on one connection, and gives the seconds that all but the first few took.
func egressTimes(b *testing.B, run func(command string) string, url string, size, count int) (seconds float64) {
	output := run(
		fmt.Sprintf(
			`curl -sS -H "Authorization: Bearer $TOKEN" -o /dev/null -w '%%{size_download} %%{time_total}\n' '%s/%d?[1-%d]'`,
			url,
			size,
			count,
		),
	)
	lines := strings.SplitN(output, "\n", count+1)[count/10 : count]
	for _, line := range lines {
		var got int
		var took float64
		if _, err := fmt.Sscan(line, &got, &took); err != nil || got != size {
			b.Fatalf("%s: %.500s", url, output)
		}
		seconds += took
	}
	return seconds / float64(len(lines))
}

// BenchmarkEgress has curl download 500 MB and make small requests, in a sandbox and directly.
func BenchmarkEgress(b *testing.B) {
	const large = 500_000_000
	block := make([]byte, 250_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(block)
	serve := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		size, _ := strconv.Atoi(r.URL.Path[1:])
		for w.Header().Set("Content-Length", r.URL.Path[1:]); size > 0; size -= len(block) {
			w.Write(block[:min(size, len(block))])
		}
	})
	onBoth(b, func(b *testing.B, on testkit.Target) {
		for _, way := range [][2]string{{"tunnel", "https://open.test:{https}"}, {"plain", "http://open.test:{http}"}, {"secret", "https://api.test:{https}"}} {
			b.Run(way[0], func(b *testing.B) {
				h := testkit.NewHost(b, on)
				web := h.NewMock(serve, "open.test", "api.test")
				h.Env = append(h.Env, "TOKEN=made-up-Zk83hq0vLw27")
				h.Configure(
					web.Network(
						"open.test",
						"api.test",
					) + web.Fill(
						"secrets: {TOKEN: {from_env: TOKEN, hosts: ['api.test:{https}']}}",
					),
				)
				c, url := testkit.StartLight(b, h.Command("serve")), web.Fill(way[1])
				inside := func(command string) string {
					arguments, _ := json.Marshal(map[string]string{"command": command})
					return c.Call("run_command", string(arguments))
				}
				direct := func(command string) string {
					return h.Exec(h.Program("sh", "-c", command+" --connect-to ::127.0.0.1: --cacert "+web.CA)).Stdout
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(1000*egressTimes(b, inside, url, 100, 500), "request-ms")
				b.ReportMetric(1000*egressTimes(b, direct, url, 100, 500), "direct-request-ms")
				before := testkit.Kilobytes(c.Server.Process.Pid, "VmHWM")
				b.ReportMetric(large/1e6/egressTimes(b, inside, url, large, 1), "MB/s")
				b.ReportMetric(large/1e6/egressTimes(b, direct, url, large, 1), "direct-MB/s")
				b.ReportMetric((testkit.Kilobytes(c.Server.Process.Pid, "VmHWM")-before)/1024, "server-growth-MiB")
			})
		}
	})
}
