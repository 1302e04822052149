//go:build linux

package guest

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/glovebox-mcp/glovebox/guest/watch"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// observer gathers what jobs do. File events go to every job that is running; programs and connections go to
// the job that made them. What can't be put to any job goes to the next one that ends.
type observer struct {
	mu      sync.Mutex
	tree    *watch.Tree
	blind   string // why there is no tree
	running map[uint64]*effects
	strays  effects
}

type effects struct {
	tag                           uint64
	files                         map[string]watch.Op
	opened, programs, connections []string
	incomplete                    string
}

var tooMany = fmt.Sprintf("only the first %d of each kind are listed", wire.MaxEffects)

// unwatched are the folders whose churn would only bury what a call did.
var unwatched = []string{".git", "node_modules", "__pycache__", ".pytest_cache", ".venv"}

func (o *observer) watchWorkspace(setup *wire.Setup) {
	sensitive := func(dir string) bool {
		return slices.ContainsFunc(setup.Sensitive, func(mount string) bool {
			return strings.HasPrefix(path.Join(wire.Workspace, dir)+"/", mount+"/")
		})
	}
	tree, err := watch.New(wire.Workspace, watch.Options{
		Skip:    func(dir string) bool { return slices.Contains(unwatched, path.Base(dir)) && !sensitive(dir) },
		Opens:   sensitive,
		MaxDirs: 20000,
	})
	o.mu.Lock()
	defer o.mu.Unlock()
	o.running = map[uint64]*effects{}
	if err != nil {
		o.blind = "files are not watched: " + err.Error()
		return
	}
	o.tree = tree
	go func() {
		for tree.Wait() == nil {
			o.mu.Lock()
			o.collect()
			o.mu.Unlock()
		}
	}()
}

func (o *observer) collect() {
	if o.tree == nil {
		return
	}
	incomplete := o.tree.Drain(func(event watch.Event) {
		name := path.Join(wire.Workspace, event.Path)
		if event.Dir && event.Op != watch.Created && event.Op != watch.Deleted {
			return
		} else if event.Dir {
			name += "/"
		}
		if len(o.running) == 0 && event.Op == watch.Opened {
			o.strays.add(&o.strays.opened, name)
		}
		for _, e := range o.running {
			e.file(name, event.Op)
		}
	})
	for _, e := range o.running {
		e.incomplete = cmp.Or(e.incomplete, incomplete)
	}
}

func (e *effects) file(name string, op watch.Op) {
	before, known := e.files[name]
	if parent, seen := e.files[path.Dir(strings.TrimSuffix(name, "/"))+"/"]; !known && seen && parent == watch.Created &&
		op != watch.Opened {
		// All that is in a new folder is new, even if it came before the folder was watched.
		before, known = watch.Created, true
		if len(e.files) < 50*wire.MaxEffects {
			e.files[name] = watch.Created
		} else {
			e.incomplete = tooMany
		}
	}
	switch {
	case op == watch.Opened:
		e.add(&e.opened, name)
	case !known && len(e.files) >= 50*wire.MaxEffects:
		e.incomplete = tooMany
	case known && before == watch.Created && op == watch.Deleted:
		delete(e.files, name)
	case known && before == watch.Deleted:
		e.files[name] = watch.Changed
	case !known || before != watch.Created:
		e.files[name] = op
	}
}

func (e *effects) add(list *[]string, item string) {
	switch {
	case slices.Contains(*list, item):
	case len(*list) >= wire.MaxEffects:
		e.incomplete = tooMany
	default:
		*list = append(*list, item)
	}
}

func (o *observer) begin(tag uint64) *effects {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.collect()
	e := &effects{tag: tag, files: map[string]watch.Op{}, incomplete: o.blind}
	o.running[tag] = e
	return e
}

func (o *observer) end(e *effects) wire.Effects {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.collect()
	delete(o.running, e.tag)
	strays := o.strays
	o.strays = effects{}
	for list, items := range map[*[]string][]string{&e.opened: strays.opened, &e.programs: strays.programs, &e.connections: strays.connections} {
		for _, item := range items {
			e.add(list, item)
		}
	}
	var seen wire.Effects
	lists := map[watch.Op]*[]string{watch.Created: &seen.Created, watch.Changed: &seen.Changed, watch.Deleted: &seen.Deleted}
	for _, name := range slices.Sorted(maps.Keys(e.files)) {
		// A folder that is moved away takes its files with no event for each, so it is listed itself.
		if op := e.files[name]; op == watch.Deleted || !strings.HasSuffix(name, "/") {
			e.add(lists[op], name)
		}
	}
	seen.Opened, seen.Programs, seen.Connections = e.opened, e.programs, e.connections
	seen.Incomplete = cmp.Or(e.incomplete, strays.incomplete)
	*e = effects{}
	return seen
}

// startAfresh watches the files that the host has put in place, and forgets their arrival.
func (o *observer) startAfresh() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.tree != nil {
		o.tree.Rescan()
	}
	o.strays = effects{}
}

// note adds an item to one list of the job that has this tag, whether it is running or has left processes behind.
func (g *guest) note(tag uint64, item string, list func(*effects) *[]string) {
	if tag == idleTag {
		return
	}
	o := &g.observer
	o.mu.Lock()
	defer o.mu.Unlock()
	if e := o.running[tag]; e != nil {
		e.add(list(e), item)
	} else if !g.accounts.noteLate(tag, item, list) {
		o.strays.add(list(&o.strays), item)
	}
}

func (g *guest) noteProgram(tag uint64, name string) {
	g.note(tag, name, func(e *effects) *[]string { return &e.programs })
}
