package model

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

// look prints every file in /workspace, and the version of each installed module as a new interpreter imports it.
const look = `python3 -B - <<'END'
import json, os, site
seen = {}
for folder, _, names in os.walk("."):
    for name in names:
        path = os.path.join(folder, name)[2:]
        seen[path] = open(path).read()
for _, _, names in os.walk(site.USER_SITE):
    for name in names:
        if name.startswith("installed_") and name.endswith(".py"):
            seen["import " + name[:-3]] = __import__(name[:-3]).version
print(json.dumps(seen))
END`

// identify checks the workspace that a new server was given.
func (w *world) identify(s *server, id string) *workspace {
	inUse := func(ws *workspace) bool {
		return slices.ContainsFunc(w.servers, func(other *server) bool { return other.workspace == ws })
	}
	if ws := w.workspace(id); ws != nil {
		if ws.owner != s.caller || ws.sandbox != s.sandbox || inUse(ws) {
			w.t.Fatalf("%s was given %s's workspace %s, named %s; in use: %t", s.caller, ws.owner, id, ws.sandbox, inUse(ws))
		}
		return ws
	}
	for _, ws := range w.workspaces {
		// A self-signed token goes by the project, and a minted one does not.
		due := ws.holds.surelyHas(slices.Collect(maps.Values(s.mounts))...) ||
			s.caller != selfSigned && (ws.hasWork() || ws.holds.surelyHas(home))
		if due && ws.owner == s.caller && ws.sandbox == s.sandbox && !inUse(ws) {
			w.t.Fatalf("%s was given the new workspace %s, though its %s is free", s.caller, id, ws.id)
		}
	}
	ws := &workspace{id: id, sandbox: s.sandbox, owner: s.caller, holds: possible{{}}}
	w.workspaces = append(w.workspaces, ws)
	return ws
}

func (w *world) workspace(id string) *workspace {
	if i := slices.IndexFunc(w.workspaces, func(ws *workspace) bool { return ws.id == id }); i >= 0 {
		return w.workspaces[i]
	}
	return nil
}

func (w *world) check(s *server) {
	w.checkFiles(s)
	w.checkListing(s)
}

func (w *world) checkFiles(s *server) {
	ws, reply := s.workspace, s.call("run_command", "command", look).Is("ok")
	var seen map[string]string
	testkit.Check(w.t, json.Unmarshal([]byte(reply.Field("stdout")), &seen))
	matching := ws.holds.where(func(c contents) bool { return maps.Equal(c.seenThrough(s.mounts), seen) })
	if len(matching) == 0 {
		for _, c := range ws.holds {
			w.t.Logf("it may have %q", c.seenThrough(s.mounts))
		}
		w.t.Fatalf("but the workspace %s has %q", ws.id, seen)
	}
	ws.holds = matching
}

type listed struct {
	ID      string
	Changes []struct {
		Mount     string
		Unapplied int
	}
}

func (w *world) checkListing(s *server) {
	reply := s.call("sandbox_info").Is("ok")
	var info struct {
		Workspace   string
		Workspaces  []listed
		Checkpoints []string
	}
	encoded, err := json.Marshal(reply.Fields)
	testkit.Check(w.t, err)
	testkit.Check(w.t, json.Unmarshal(encoded, &info))
	if info.Workspace != s.workspace.id {
		w.t.Fatalf("the server went from the workspace %s to %s", s.workspace.id, info.Workspace)
	}
	for _, ws := range w.workspaces {
		i := slices.IndexFunc(info.Workspaces, func(l listed) bool { return l.ID == ws.id })
		switch sees := s.caller.sees(ws.owner); {
		case i >= 0 && !sees:
			w.t.Fatalf("%s is shown %s's workspace %s", s.caller, ws.owner, ws.id)
		case i < 0 && sees && ws.hasWork():
			w.t.Fatalf("the workspace %s holds %v, and is not among %+v", ws.id, ws.holds, info.Workspaces)
		case i >= 0:
			w.checkChanges(s, ws, info.Workspaces[i])
		}
	}
	for _, c := range w.checkpoints {
		if slices.Contains(info.Checkpoints, c.name) != (c.from.owner == s.caller) {
			w.t.Fatalf("%s made the checkpoint %s, and %s is shown %q", c.from.owner, c.name, s.caller, info.Checkpoints)
		}
	}
}

// checkChanges wants each changed folder listed: by its mount's name, or by its own when it has none.
func (w *world) checkChanges(s *server, ws *workspace, l listed) {
	for _, folder := range folders {
		shown := false
		for _, changes := range l.Changes {
			shown = shown || changes.Unapplied > 0 && (changes.Mount == folder || s.mounts[changes.Mount] == folder)
		}
		if !shown && ws.holds.surelyHas(folder) {
			w.t.Fatalf("the workspace %s has changes to %s, but is listed as %+v", ws.id, folder, l)
		}
	}
}
