//go:build linux

package guest

import (
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/glovebox-mcp/glovebox/guest/watch"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// changes tells a host that can't see the sandbox's files where to look. Nothing is watched until it first asks.
type changes struct {
	mu        sync.Mutex
	tree      *watch.Tree
	paths     map[string]bool
	announced bool
}

var writableTops = []string{wire.Workspace, "/tmp"}

func (g *guest) changedPaths() []string {
	c := &g.changes
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tree == nil {
		g.watchChanges()
		return writableTops
	}
	c.collect()
	paths := slices.Sorted(maps.Keys(c.paths))
	clear(c.paths)
	c.announced = false
	return paths
}

func (g *guest) watchChanges() {
	c := &g.changes
	tree, err := watch.New("/", watch.Options{Closes: true, MaxDirs: 40000, Skip: func(dir string) bool {
		return !strings.Contains(dir, "/") && !slices.Contains(writableTops, "/"+dir)
	}})
	if err != nil {
		return
	}
	c.tree, c.paths = tree, map[string]bool{}
	go func() {
		for tree.Wait() == nil {
			c.mu.Lock()
			c.collect()
			news := len(c.paths) > 0 && !c.announced
			c.announced = c.announced || news
			c.mu.Unlock()
			if !news {
				continue
			}
			if stream, err := g.announce(wire.Event{Changed: true}); err == nil {
				stream.Close()
			}
		}
	}()
}

func (c *changes) collect() {
	if c.tree.Drain(func(event watch.Event) { c.add("/" + event.Path) }) != "" {
		for _, top := range writableTops {
			c.add(top)
		}
	}
}

// add keeps the set small enough for one reply, by letting folders stand for what is in them.
func (c *changes) add(name string) {
	const longest = 2048
	for len(name) > longest || !utf8.ValidString(name) {
		name = path.Dir(name)
	}
	for above := name; above != "/"; above = path.Dir(above) {
		if c.paths[above] {
			return
		}
	}
	c.paths[name] = true
	for len(c.paths) > wire.MaxEffects {
		names := slices.Collect(maps.Keys(c.paths))
		deepest := 0
		for _, name := range names {
			deepest = max(deepest, strings.Count(name, "/"))
		}
		for _, name := range names {
			if strings.Count(name, "/") == deepest {
				delete(c.paths, name)
				c.paths[path.Dir(name)] = true
			}
		}
	}
}
