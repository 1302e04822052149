package model

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

// action is a call, and its effect on the model.
type action struct {
	in        *workspace
	tool      string
	arguments []any
	// answered is given the reply, which it checks. unanswered adds each state that a call cut short may leave.
	answered   func(*testkit.Result)
	unanswered func()
}

func (a action) String() string { return fmt.Sprint(a.tool, " ", a.arguments) }

// allOrNothing is an action that must succeed.
func allOrNothing(s *server, effect func(possible) possible, tool string, arguments ...any) action {
	ws := s.workspace
	return action{
		in: ws, tool: tool, arguments: arguments,
		answered: func(reply *testkit.Result) {
			reply.Is("ok")
			ws.holds = effect(ws.holds)
		},
		unanswered: func() { ws.holds = ws.holds.or(effect(ws.holds)...) },
	}
}

// onTop is the effect of laying one of the layers over a workspace, once the places have been emptied.
func onTop(layers possible, emptied ...string) func(possible) possible {
	return func(before possible) (after possible) {
		for _, layer := range layers {
			after = after.or(before.each(func(c contents) contents { return c.without(emptied...).with(layer) })...)
		}
		return after
	}
}

func (w *world) perform(s *server, a action) {
	w.note("%s: %s", s.workspace.id, a)
	w.acknowledge(s, a, s.call(a.tool, a.arguments...))
}

func (w *world) acknowledge(s *server, a action, reply *testkit.Result) {
	before := s.workspace.holds
	a.answered(reply)
	if name := reply.Field("checkpoint"); name != "" {
		w.note("  it saved %s first", name)
		// The server keeps only the latest few of these.
		w.checkpoints = slices.DeleteFunc(
			w.checkpoints,
			func(c *checkpoint) bool { return c.automatic() && c.from.owner == s.caller },
		)
		w.remember(s, name, before)
	} else if dropped := a.tool == "reset_sandbox" || a.tool == "restore"; dropped && !reply.Raw.IsError && before.surelyHas(s.mounts.places()...) {
		w.t.Fatalf("work was replaced with no checkpoint of it:\n%s", reply.Text)
	}
}

func (w *world) remember(s *server, name string, holds possible) {
	places := s.mounts.places()
	w.forget(name)
	w.checkpoints = append(
		w.checkpoints,
		&checkpoint{name, s.workspace, places, holds.each(func(c contents) contents { return c.only(places...) })},
	)
}

func (w *world) forget(name string) {
	w.checkpoints = slices.DeleteFunc(w.checkpoints, func(c *checkpoint) bool { return c.name == name })
}

func (w *world) anyAction(s *server) action {
	switch n := w.random.IntN(100); {
	case n < 10:
		return w.install(s)
	case n < 25:
		return w.checkpoint(s)
	case n < 30:
		return w.reset(s)
	case n < 50:
		if a, found := w.anyRestore(s); found {
			return a
		}
	}
	return w.write(s)
}

// write writes or deletes a file, in /workspace or in a review mount.
func (w *world) write(s *server) action {
	f, text := file{own, pick(w, []string{"x", "y", "dir/x", "dir/deep/y"})}, w.unique()
	path := f.path
	if len(s.mounts) > 0 && w.oneIn(2) {
		name := pick(w, slices.Sorted(maps.Keys(s.mounts)))
		f = file{s.mounts[name], pick(w, []string{f.path, f.path, baseFile})}
		path = name + "/" + f.path
	}
	switch w.random.IntN(6) {
	case 0:
		return allOrNothing(s, onTop(possible{{f: deleted}}), "run_command", "command", "rm -f "+path)
	case 1, 2:
		return orTruncated(allOrNothing(s, onTop(possible{{f: text}}), "write_file", "path", path, "content", text), f)
	}
	command := fmt.Sprintf("mkdir -p $(dirname %s) && printf %s >%[1]s", path, text)
	return orTruncated(allOrNothing(s, onTop(possible{{f: text}}), "run_command", "command", command), f)
}

// orTruncated allows for a program that was ended between opening its file and writing to it.
func orTruncated(a action, f file) action {
	whole := a.unanswered
	a.unanswered = func() {
		whole()
		a.in.holds = a.in.holds.or(onTop(possible{{f: ""}})(a.in.holds)...)
	}
	return a
}

// install puts a module where pip does.
func (w *world) install(s *server) action {
	f := file{home, "installed_" + w.unique()}
	command := fmt.Sprintf(
		`site=$(python3 -m site --user-site); mkdir -p $site && echo 'version = "%s"' >$site/new && mv $site/new $site/%s.py`,
		w.unique(),
		f.path,
	)
	return allOrNothing(s, onTop(possible{{f: w.unique()}}), "run_command", "command", command)
}

func (w *world) checkpoint(s *server) action {
	name := w.unique()
	i := slices.IndexFunc(w.checkpoints, func(c *checkpoint) bool { return c.from == s.workspace && !c.automatic() })
	if w.oneIn(3) && i >= 0 {
		name = w.checkpoints[i].name
	}
	return action{
		in: s.workspace, tool: "checkpoint", arguments: []any{"name", name},
		answered: func(reply *testkit.Result) {
			reply.Is("ok")
			w.remember(s, name, s.workspace.holds)
		},
		unanswered: func() { w.forget(name) },
	}
}

func (w *world) reset(s *server) action {
	return allOrNothing(s, onTop(possible{{}}, append(s.mounts.places(), home)...), "reset_sandbox")
}

func (w *world) anyRestore(s *server) (a action, found bool) {
	var all []action
	for _, c := range w.checkpoints {
		if c.from.owner == s.caller {
			all = append(all, w.restore(s, c))
		}
	}
	if sources := w.copyable(s.caller, s.workspace); len(sources) > 0 && (len(all) == 0 || w.oneIn(2)) {
		return w.copyIn(s, pick(w, sources)), true
	} else if len(all) == 0 {
		return action{}, false
	}
	return pick(w, all), true
}

// restore is refused as a whole when the checkpoint has changes to a folder that is not mounted. A folder that was
// not mounted when it was made stays as it is.
func (w *world) restore(s *server, from *checkpoint) action {
	places := s.mounts.places()
	replaced := slices.DeleteFunc(slices.Clone(from.places), func(place string) bool { return !slices.Contains(places, place) })
	fitting := from.holds.where(func(c contents) bool { return len(c.without(places...)) == 0 })
	a := allOrNothing(s, onTop(fitting, replaced...), "restore", "name", from.name)
	succeeded := a.answered
	a.answered = func(reply *testkit.Result) {
		if len(fitting) == 0 || len(fitting) < len(from.holds) && reply.Raw.IsError {
			reply.Is("denied").Holds("no longer have")
		} else {
			succeeded(reply)
		}
	}
	return a
}

func (w *world) copyable(c caller, except *workspace) []*workspace {
	return slices.DeleteFunc(
		slices.Clone(w.workspaces),
		func(ws *workspace) bool { return ws == except || !c.sees(ws.owner) || !ws.hasWork() },
	)
}

func (w *world) copyIn(s *server, source *workspace) action {
	layers := source.holds.each(func(c contents) contents { return c.only(s.mounts.places()...) })
	return allOrNothing(s, onTop(layers), "restore", "workspace", source.id)
}

// tryOthersWork asks for each workspace and checkpoint that is not the caller's to have.
func (w *world) tryOthersWork(s *server) {
	var asked []string
	for _, ws := range w.workspaces {
		if !s.caller.sees(ws.owner) {
			asked = append(asked, "workspace "+ws.id)
		}
	}
	for _, c := range w.checkpoints {
		if c.from.owner != s.caller {
			asked = append(asked, "name "+c.name)
		}
	}
	w.note("%s: restore each of %q, which are others'", s.workspace.id, asked)
	for _, source := range asked {
		argument, value, _ := strings.Cut(source, " ")
		s.call("restore", argument, value).Is("failed").Holds("you have no")
	}
	w.check(s)
}
