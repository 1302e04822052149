package authority

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/internal/state"
	"github.com/glovebox-mcp/glovebox/internal/store"
	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

const asking = `
default: allow
rules:
  - {name: ask-user, tools: [run_command], effect: ask}
  - {name: ask-operator, tools: [run_code], effect: ask, approver: operator}
`

func TestTheClientsUserApproves(t *testing.T) {
	onNative(t, func(t *testing.T, on testkit.Target) {
		h := newHost(t, on, "", asking)
		var asked atomic.Int32
		c := h.ServeWith(
			"",
			&mcp.ClientOptions{ElicitationHandler: func(_ context.Context, r *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
				asked.Add(1)
				if strings.Contains(r.Params.Message, "command: echo yes") {
					return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"allow": true}}, nil
				}
				return &mcp.ElicitResult{Action: "decline"}, nil
			}},
		)
		if version := c.Session.InitializeResult().ProtocolVersion; version != "2026-07-28" {
			t.Errorf("revision %s", version)
		}
		c.Shell("echo yes").Prints("yes")
		c.Shell("echo yes").Prints("yes")
		c.Shell("touch app/ran").Is("denied").Holds("did not approve")
		c.Python("open('app/ran', 'w')").Is("denied").Holds("glovebox approvals allow")
		if asked.Load() != 3 || h.Has("app/ran") {
			t.Errorf("asked %d times; ran: %t", asked.Load(), h.Has("app/ran"))
		}
		h.Recorded(
			"decision",
			"who approved",
			func(r *audit.Record) bool { return r.Effect == "allow" && r.Approvals[0].By == "the client's user" },
		)
	})
}

func TestForgedReplayedAndAlteredAnswersFail(t *testing.T) {
	onNative(t, func(t *testing.T, on testkit.Target) {
		h := newHost(t, on, "", asking)
		byHand := &mcp.ClientOptions{
			MultiRoundTrip:     &mcp.MultiRoundTripOptions{Disabled: true},
			ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) { return nil, context.Canceled },
		}
		ada, eve := h.ServeWith(
			h.Mint("ada", "--mount", "app:rw"),
			byHand,
		), h.ServeWith(
			h.Mint("eve", "--mount", "app:rw"),
			byHand,
		)
		call := func(c *testkit.Client, word, state string) *mcp.CallToolResult {
			params := &mcp.CallToolParams{
				Name:         "run_command",
				Arguments:    map[string]any{"command": "echo " + word + " >>app/ran"},
				RequestState: state,
			}
			if state != "" {
				params.InputResponses = mcp.InputResponseMap{"approval": &mcp.ElicitResult{Action: "accept"}}
			}
			result, err := c.Session.CallTool(t.Context(), params)
			testkit.Check(t, err)
			return result
		}
		refused := func(what string, result *mcp.CallToolResult) {
			if !result.IsError || result.NeedsInput() {
				t.Errorf("%s was not refused: %+v", what, result)
			}
		}
		state := call(ada, "once", "").RequestState
		refused("an invented state", call(ada, "once", strings.Repeat("A", len(state))))
		refused("the approval's id as the state", call(ada, "once", strings.Fields(h.Must("approvals", "list"))[0]))
		refused("another caller's state", call(eve, "once", state))
		if call(ada, "once", state).IsError {
			t.Error("the true answer was refused")
		}
		refused("a replay", call(ada, "once", state))
		refused("an altered call", call(ada, "altered", call(ada, "harmless", "").RequestState))
		if got := h.Read("app/ran"); got != "once\n" {
			t.Errorf("ran %q", got)
		}
	})
}

func TestTheOperatorApprovesOneCallOnce(t *testing.T) {
	onNative(t, func(t *testing.T, on testkit.Target) {
		h := newHost(t, on, "", asking)
		site := h.ServeHTTP()
		c := site.Client(h.Mint("ada"))
		id := c.Python("print(1)").Is("denied").Field("approval")
		if list := h.Must("approvals", "list"); !strings.Contains(list, id) || !strings.Contains(list, "code: print(1)") {
			t.Errorf("listed %s", list)
		}
		h.Must("approvals", "allow", id)
		c.Python("print(2)").Is("denied")
		c.Python("print(1)", "sandbox", "other").Is("denied")
		site.Client(h.Mint("eve")).Python("print(1)").Is("denied")
		c.Python("print(1)", "language", "py").Prints("1")
		h.Must("approvals", "deny", c.Python("print(1)").Is("denied").Field("approval"))
		c.Python("print(1)").Is("denied").Holds("did not approve")
		h.Recorded("decision", "who approved", func(r *audit.Record) bool {
			return r.Effect == "allow" && r.Approvals[0].ID == id && strings.HasPrefix(r.Approvals[0].By, "operator")
		})

		// A call that is told to come back later keeps its approval.
		c = site.Client(h.Mint("bob", "--calls-per-minute", "1"))
		h.Must("approvals", "allow", c.Python("3").Is("denied").Field("approval"))
		c.Call("stop_job", "job", "none").Is("failed")
		c.Python("3").Is("denied").Holds("retry_after_seconds")
		site.Client(h.Mint("bob", "--calls-per-minute", "1")).Python("3").Prints("3")
	})
}

func TestAnApprovalOfFilesCoversTheirContent(t *testing.T) {
	onNative(t, func(t *testing.T, on testkit.Target) {
		h := newHost(
			t,
			on,
			"mounts: {app: {path: ~/app, mode: review}}",
			"default: allow\nrules: [{name: look, on: [change, export], effect: ask}]",
		)
		c := h.Serve()
		for _, way := range []struct{ tool, inside, paths, outside string }{
			{"apply_changes", "app/new.txt", "app/new.txt", "app/new.txt"}, {"export_files", "out.txt", "out.txt", "glovebox-output/out.txt"},
		} {
			leave := func() *testkit.Result { return c.Call(way.tool, "paths", []string{way.paths}) }
			c.Shell("echo shown >" + way.inside).Is("ok")
			h.Must("approvals", "allow", leave().Is("denied").Field("approval"))
			c.Shell("echo other >" + way.inside).Is("ok")
			leave().Is("denied")
			if h.Has(way.outside) {
				t.Fatalf("%s let out what nobody saw", way.tool)
			}
			c.Shell("echo shown >" + way.inside).Is("ok")
			leave().Is("ok")
			if h.Read(way.outside) != "shown\n" {
				t.Errorf("%s wrote %q", way.tool, h.Read(way.outside))
			}
		}
	})
}

func TestAMountOnRequestLastsItsTime(t *testing.T) {
	testkit.Both(t, func(t *testing.T, on testkit.Target) {
		h := newHost(
			t,
			on,
			"mounts: {app: {path: ~/app, mode: rw, askable: true}, docs: {path: ~/docs, askable: true}, closed: {path: ~/docs}}",
			"",
		)
		h.Write("docs/a", "")
		c := h.ServeWith(
			h.Mint("ada", "--askable", "mount:app:rw", "--askable", "mount:docs:rw", "--askable", "mount:closed"),
			nil,
		)
		c.Shell("ls; echo kept >own").Prints("")
		c.Call("request_access", "mount", "closed", "reason", "r").Is("denied").Holds("can't be asked for")
		c.Call("request_access", "mount", "docs:rw", "reason", "r").Is("denied").Holds("can't be asked for")
		c.Call("request_access", "hosts", []string{"a.test"}, "reason", "r").Is("denied").Holds("can't be asked for")
		h.Approved(c, "request_access", "mount", "app", "reason", "to build it").Is("ok")
		h.Approved(c, "request_access", "mount", "app:ro", "reason", "less, which takes nothing away").Is("ok")
		c.Shell("cat own app/readme; touch app/new").Prints("kept\nhello").Holds("restarted")

		// The shortest access that can be asked for is a minute, so this one is put in the store.
		c = h.ServeWith(h.Mint("bob", "--askable", "mount:app:rw"), nil)
		c.Shell("echo kept >own").Is("ok")
		owner := h.Recorded(
			"decision",
			"bob's call",
			func(r *audit.Record) bool { return r.Caller.Subject == "bob" },
		).Caller.Owner
		cfg := config.Default()
		cfg.Home = h.Home
		home, err := state.Open(t.Context(), cfg, func(what string, err error) { t.Errorf("%s: %v", what, err) })
		testkit.Check(t, err)
		defer home.Close()
		testkit.Eventually(t, longestWait, "the server has seen the access", func() bool {
			testkit.Check(
				t,
				home.Store.GrantAccess(
					t.Context(),
					owner,
					store.Access{Kind: "mount", Value: "app:rw", Expires: time.Now().Add(3 * time.Second)},
				),
			)
			c.Shell("echo >>app/pulse && { setsid sh -c '" + pulse + "' & }")
			return beats(h) > 0
		})
		lifecycle(h, "its access to a mount expired")
		awaitStillness(h)
		c.Shell("cat own; test ! -e app/readme").Prints("kept")
	})
}
