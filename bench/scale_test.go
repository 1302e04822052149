package bench

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/internal/keyring"
	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

func repeatOn(name string, c *testkit.Light) contender {
	return contender{name: name, turns: 20, work: func() { c.Expect("run_code", printOne, "1\n") }}
}

func BenchmarkManySandboxes(b *testing.B) {
	holding := func(count int) *testkit.Light {
		_, c := lightServer(b, testkit.Native, "sandbox: {per_caller: 512}")
		for i := 1; i < count; i++ {
			c.Expect("run_code", fmt.Sprintf(`{"code":"print(1)","sandbox":"s%d"}`, i), "1\n")
		}
		return c
	}
	many := holding(500)
	race(b, 50, repeatOn("with-500", many), repeatOn("with-5", holding(5)))
	b.ReportMetric(testkit.Kilobytes(many.Server.Process.Pid, "VmRSS")/1024, "server-MB")
}

func BenchmarkLongAuditLog(b *testing.B) {
	h := testkit.NewHost(b, testkit.Native)
	keys, err := keyring.Open(h.Home, "audit")
	testkit.Check(b, err)
	log := audit.NewWriter(audit.Options{Volume: audit.Dir(filepath.Join(h.Home, "audit")), Key: keys.Signer})
	for i := range 1_000_000 {
		_, err := log.Append(&audit.Record{Type: "outcome", Call: fmt.Sprint("call", i), Tool: "run_code", Status: "ok"})
		testkit.Check(b, err)
	}
	testkit.Check(b, log.Close())
	_, empty := lightServer(b, testkit.Native, "")
	race(b, 50, repeatOn("after-a-million", testkit.StartLight(b, h.Command("serve"))), repeatOn("after-none", empty))
}
