package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/spf13/cobra"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/internal/guestbin"
	"github.com/glovebox-mcp/glovebox/internal/state"
	"github.com/glovebox-mcp/glovebox/internal/store"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"glovebox": func() { os.Exit(run(os.Args[1:])) }})
}

// TestScripts runs testdata/*.txtar. Each has $WORK/user for the user's home, and $WORK/home for Glovebox's.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			user := filepath.Join(env.WorkDir, "user")
			for name, value := range map[string]string{
				"HOME": user, "USERPROFILE": user, "APPDATA": user, "TZ": "UTC", "GLOVEBOX_HOME": filepath.Join(env.WorkDir, "home"),
				"GUEST": guestbin.Version() + "-" + runtime.GOARCH,
			} {
				env.Setenv(name, value)
			}
			return os.MkdirAll(user, 0o700)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits": scriptExits, "keep": scriptKeep, "replace": scriptReplace, "await": scriptAwait, "get": scriptGet,
			"record": asServer(scriptRecord), "ask": asServer(scriptAsk), "redeem": asServer(scriptRedeem),
			"standing": asServer(scriptStanding), "suspend": asServer(scriptSuspend),
		},
	})
}

// exits CODE PROGRAM ARGS... runs a program that must end with that code.
func scriptExits(ts *testscript.TestScript, _ bool, args []string) {
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || strconv.Itoa(exit.ExitCode()) != args[0] {
		ts.Fatalf("got %v, want exit status %s", err, args[0])
	}
}

// keep NAME [WORD] puts the last output, or its WORDth word, in a variable.
func scriptKeep(ts *testscript.TestScript, _ bool, args []string) {
	value := strings.TrimSpace(ts.ReadFile("stdout"))
	if len(args) > 1 {
		word, err := strconv.Atoi(args[1])
		ts.Check(err)
		value = strings.Fields(value)[word-1]
	}
	ts.Setenv(args[0], value)
}

// replace GLOB OLD NEW edits the first file that holds OLD. With no OLD it deletes the first file.
func scriptReplace(ts *testscript.TestScript, _ bool, args []string) {
	files, err := filepath.Glob(ts.MkAbs(args[0]))
	ts.Check(err)
	for _, file := range files {
		if len(args) == 1 {
			ts.Check(os.Remove(file))
			return
		}
		if text := ts.ReadFile(file); strings.Contains(text, args[1]) {
			ts.Check(os.WriteFile(file, []byte(strings.Replace(text, args[1], args[2], 1)), 0o600))
			return
		}
	}
	ts.Fatalf("no file matches")
}

// await FILE TEXT waits until a file holds the text.
func scriptAwait(ts *testscript.TestScript, _ bool, args []string) {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if text, _ := os.ReadFile(ts.MkAbs(args[0])); strings.Contains(string(text), args[1]) {
			return
		}
	}
	ts.Fatalf("%s never held %q", args[0], args[1])
}

// get FILE prints the page at the address in the file.
func scriptGet(ts *testscript.TestScript, _ bool, args []string) {
	response, err := http.Get(strings.TrimSpace(ts.ReadFile(args[0])))
	ts.Check(err)
	defer response.Body.Close()
	_, err = io.Copy(ts.Stdout(), response.Body)
	ts.Check(err)
}

// asServer makes a command that does to the home what a server would.
func asServer(
	act func(*testscript.TestScript, *state.State, []string) (any, error),
) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, _ bool, args []string) {
		cfg := config.Default()
		cfg.Home = ts.Getenv("GLOVEBOX_HOME")
		s, err := state.Open(context.Background(), cfg, func(what string, err error) { ts.Logf("%s: %v", what, err) })
		ts.Check(err)
		result, err := act(ts, s, args)
		ts.Check(errors.Join(err, s.Close()))
		if text, isText := result.(string); isText {
			_, err = io.WriteString(ts.Stdout(), text+"\n")
		} else {
			err = encodeLine(ts.Stdout(), result)
		}
		ts.Check(err)
	}
}

// record FILE logs the file's records, keeps an outcome's text as its output, and prints the last call's receipt.
func scriptRecord(ts *testscript.TestScript, s *state.State, args []string) (any, error) {
	receipt, decisions := "", map[string]audit.Position{}
	for line := range strings.Lines(ts.ReadFile(args[0])) {
		var r audit.Record
		ts.Check(json.Unmarshal([]byte(line), &r))
		if r.Type == "outcome" {
			s.Store.KeepOutput(r.Call, store.Caller{Subject: r.Caller.Subject}, r.Text, time.Now().Add(time.Hour))
			r.Text = ""
		}
		at, err := s.Log.Append(&r)
		ts.Check(err)
		switch r.Type {
		case "decision":
			decisions[r.Call] = at
		case "outcome":
			receipt, err = s.Log.Receipt(decisions[r.Call], r.Call, r.Status, r.OutputHash)
			ts.Check(err)
		}
	}
	return receipt, nil
}

// ask FILE opens the approval in the file, and prints its id.
func scriptAsk(ts *testscript.TestScript, s *state.State, args []string) (any, error) {
	var a store.Approval
	ts.Check(json.Unmarshal([]byte(ts.ReadFile(args[0])), &a))
	a, _, err := s.Store.Ask(context.Background(), a, time.Hour)
	return a.ID, err
}

// redeem OWNER KEY prints whether the call may go ahead.
func scriptRedeem(_ *testscript.TestScript, s *state.State, args []string) (any, error) {
	_, redeemed, err := s.Store.Redeem(context.Background(), args[0], args[1])
	return redeemed, err
}

// standing TOKEN prints "good", or why a server would refuse it.
func scriptStanding(ts *testscript.TestScript, s *state.State, args []string) (any, error) {
	a, err := capabilities.Inspect(args[0])
	ts.Check(err)
	if err := s.Store.Standing(context.Background(), a); err != nil {
		return err.Error(), nil
	}
	return "good", nil
}

// suspend SUBJECT counts the violation that suspends it.
func scriptSuspend(_ *testscript.TestScript, s *state.State, args []string) (any, error) {
	return s.Store.Violation(context.Background(), store.Caller{Issuer: "glovebox", Subject: args[0]}, 1)
}

func TestOperatorCommandsHaveHelp(t *testing.T) {
	commands := []*cobra.Command{
		keysCommand(),
		tokenCommand(),
		policyCommand(),
		auditCommand(),
		approvalsCommand(),
		installCommand(),
		initCommand(),
		consoleCommand(),
		schemaCommand(),
	}
	for i := 0; i < len(commands); i++ {
		cmd := commands[i]
		commands = append(commands, cmd.Commands()...)
		if cmd.Short == "" || !strings.Contains(cmd.Example, "glovebox "+cmd.CommandPath()) {
			t.Errorf("%s lacks a summary or an example", cmd.CommandPath())
		}
		if !cmd.HasSubCommands() && cmd.Flags().Lookup("json") == nil {
			t.Errorf("%s lacks --json", cmd.CommandPath())
		}
	}
}
