package model

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

// server is one `glovebox serve` on stdio, with the token and the config that it started with.
type server struct {
	*testkit.Client
	caller    caller
	mounts    mounts // those that its token has
	sandbox   string
	workspace *workspace // nil once it has ended
}

func (s *server) call(tool string, pairs ...any) *testkit.Result {
	s.T.Helper()
	return s.Call(tool, append(pairs, "sandbox", s.sandbox)...)
}

func (m mounts) config() string {
	var entries []string
	for name, folder := range m {
		entries = append(entries, fmt.Sprintf("%s: {path: ~/%s, mode: review}", name, folder))
	}
	return "mounts: {" + strings.Join(entries, ", ") + "}"
}

// mint gives a token that differs from the caller's earlier ones in all that should not matter.
func (w *world) mint(c caller) string {
	if c == selfSigned {
		return ""
	}
	flags := []string{"--ttl", fmt.Sprint(1+w.random.IntN(8), "h")}
	if w.oneIn(2) {
		flags = append(flags, "--max-calls", fmt.Sprint(1000+w.random.IntN(1000)))
	}
	all := mounts{}
	for _, name := range c.granted() {
		all[name], flags = folders[0], append(flags, "--mount", name+":review")
	}
	w.note("mint %s", strings.Join(flags, " "))
	// It is minted under a config that has all of its mounts.
	return w.host.Mint("agent", append(flags, "--config", w.host.Write("minting.yaml", all.config()))...)
}

func (w *world) start(c caller) *server { return w.startIn(c, "default") }

func (w *world) startIn(c caller, sandbox string) *server {
	token := w.mint(c)
	w.host.Configure(w.mounts.config())
	var flags []string
	for i := range w.hosts {
		flags = append(flags, "--allow-host", fmt.Sprintf("host%d.example.test", i))
	}
	w.note("start as %s, with %v and %d hosts", c, w.mounts, w.hosts)
	s := &server{Client: w.host.ServeWith(token, nil, flags...), caller: c, mounts: maps.Clone(w.mounts), sandbox: sandbox}
	maps.DeleteFunc(s.mounts, func(name, _ string) bool { return !slices.Contains(c.granted(), name) })
	s.workspace = w.identify(s, s.call("sandbox_info").Is("ok").Field("workspace"))
	w.note("  it has the workspace %s", s.workspace.id)
	w.check(s)
	return s
}

func (w *world) stop(s *server) {
	w.note("%s: stop", s.workspace.id)
	testkit.Check(w.t, s.Session.Close())
	s.workspace = nil
}

func (w *world) restart(s *server, as caller) {
	w.stop(s)
	*s = *w.start(as)
}

func (w *world) kill(s *server) {
	w.note("%s: kill -9", s.workspace.id)
	testkit.Check(w.t, s.Server.Process.Kill())
	w.bury(s)
}

func (w *world) bury(s *server) {
	_ = s.Session.Close() // waits for the process, and reports the signal
	s.workspace = nil
}

// killDuring kills a server in the middle of a call, which is a restore as often as not.
func (w *world) killDuring(s *server) {
	a, restores := w.anyRestore(s)
	if w.oneIn(6) {
		a = w.reset(s)
	} else if !restores || w.oneIn(3) {
		a = w.anyAction(s)
	}
	delay := time.Duration(w.random.IntN(1<<(8+w.random.IntN(9)))) * time.Microsecond
	atCommit := a.tool == "restore" && !w.oneIn(3)
	w.note("%s: kill -9 during %s (after %s; counted from the commit: %t)", s.workspace.id, a, delay, atCommit)
	replies := make(chan *testkit.Result, 1)
	go func() {
		reply, _ := s.Try(context.Background(), a.tool, append(a.arguments, "sandbox", s.sandbox)...)
		replies <- reply
	}()
	// Chance alone would seldom hit the moment in which a restore is put in place.
	if atCommit {
		for delay /= 16; len(replies) == 0 && !w.restoring(s.workspace); {
			time.Sleep(100 * time.Microsecond)
		}
	}
	time.Sleep(delay)
	testkit.Check(w.t, s.Server.Process.Kill())
	if reply := <-replies; reply != nil {
		w.note("  it had replied")
		w.acknowledge(s, a, reply)
	} else {
		a.unanswered()
	}
	w.bury(s)
	w.note("  a restore is left half done: %t", w.restoring(a.in))
	*s = *w.start(s.caller)
}

func (w *world) restoring(ws *workspace) bool {
	records, _ := filepath.Glob(filepath.Join(w.host.Home, "*", "*", "workspaces", ws.id, "workspace.json"))
	if len(records) != 1 {
		w.t.Fatalf("the workspace %s has the records %q", ws.id, records)
	}
	record, _ := os.ReadFile(records[0])
	return strings.Contains(string(record), `"restoring"`)
}

// changeConfig allows one more host, or adds, removes, renames or repoints a mount.
func (w *world) changeConfig() {
	if w.oneIn(4) {
		w.hosts++
		return
	}
	name, folder := pick(w, mountNames), pick(w, folders)
	if w.mounts[name] != "" && w.oneIn(3) {
		delete(w.mounts, name)
		return
	}
	maps.DeleteFunc(w.mounts, func(_, mounted string) bool { return mounted == folder })
	w.mounts[name] = folder
}
