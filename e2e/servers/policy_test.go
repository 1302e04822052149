package servers

import (
	"fmt"
	"os"
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

func TestAServerStartsOnlyWhereACallCouldBeAllowed(t *testing.T) {
	onNative(t, func(t *testing.T, h *testkit.Host) {
		h.Write("out/keep", "")
		h.Write("records/file", "")
		h.Write("one.yaml", "default: deny\nrules: [{name: one, tools: [odd_count], effect: allow}]")
		h.Write("but.yaml", "default: allow\nrules: [{name: but, when: 'tool != \"odd_count\"', effect: deny}]")
		h.Write("none.yaml", "default: allow\nrules: [{name: none, tools: ['odd_*'], effect: deny}]")
		for _, row := range []struct {
			policy, mode string
			token        []string
			starts       bool
		}{
			{"default", "rw", nil, true},
			{"~/one.yaml", "rw", nil, true},
			{"~/but.yaml", "rw", nil, true},
			{"~/none.yaml", "rw", nil, false},
			{"read-only", "rw", nil, false},
			{"clean-room", "rw", nil, true},
			// The server is not given the sensitive mount, but the caller could pass on what it read there.
			{"clean-room", "rw", []string{"--mount", "records"}, false},
			{"default", "rw", []string{"--when", `caller.subject == "another"`}, false},
			{"default", "rw", []string{"--when", `tool == "odd_count"`}, true},
			{"default", "review", nil, true},
		} {
			_ = os.Remove(h.Path("out/started"))
			h.Configure(fmt.Sprintf(`
policy: %s
mounts: {code: {path: ~/code}, out: {path: ~/out, mode: %s}, records: {path: ~/records, labels: [sensitive]}}
servers: {odd: {%s, mounts: [code, out]}}`, row.policy, row.mode, entry))
			c := h.ServeWith(h.Mint("user", append(row.token, "--mount", "code", "--mount", "out:rw")...), nil)
			listed := offered(c)["odd_count"] != ""
			status := c.Call("odd_count").Field("status")
			if wrote := h.Has(
				"out/started",
			); listed != row.starts || (status == "ok") != row.starts ||
				wrote != (row.starts && row.mode == "rw") {
				t.Errorf("%+v: listed %t, wrote %t, and the call was %s", row, listed, wrote, status)
			}
			c.Session.Close()
		}
	})
}
