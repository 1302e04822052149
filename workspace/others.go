package workspace

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/glovebox-mcp/glovebox/workspace/storage"
	"github.com/glovebox-mcp/glovebox/workspace/view"
)

// Listed is a workspace as an agent is told of it.
type Listed struct {
	ID      string `json:"id"`
	Sandbox string `json:"sandbox"`
	Current bool   `json:"current,omitempty"`
	InUse   bool   `json:"in_use,omitempty"` // by another server
	Files   bool   `json:"files"`
	// Restoring is set when a restore there was cut short. It is finished by the next call to it.
	Restoring bool      `json:"restoring,omitempty"`
	Changes   []Changes `json:"changes,omitempty"`
	Labels    []string  `json:"labels,omitempty"`
	LastUsed  time.Time `json:"last_used"`
	// Expires is when its files, and what was left out of its reviews, go. Unapplied changes and commits stay.
	Expires time.Time `json:"expires,omitzero"`
}

// Changes are those to one folder. It is named by its mount, or else by its last element.
type Changes struct {
	Mount     string   `json:"mount"`
	Unmounted bool     `json:"unmounted,omitempty"`
	Unapplied int      `json:"unapplied"`
	Commits   bool     `json:"commits,omitempty"`
	LeftOut   []string `json:"left_out,omitempty"`
	Problem   string   `json:"problem,omitempty"`
}

func (ch Changes) undelivered() bool { return ch.Unapplied > 0 || ch.Commits || ch.Problem != "" }

func (ch Changes) String() string {
	var parts []string
	if ch.Unapplied > 0 {
		parts = append(parts, fmt.Sprintf("%d unapplied change(s)", ch.Unapplied))
	}
	if ch.Commits {
		parts = append(parts, "commits")
	}
	if ch.Problem != "" {
		parts = append(parts, "changes that can't be counted")
	}
	text := strings.Join(parts, " and ") + " in " + ch.Mount
	if ch.Unmounted {
		text += ", which is not mounted for review now"
	}
	return text
}

func (l Listed) undelivered() bool {
	return l.Restoring || slices.ContainsFunc(l.Changes, Changes.undelivered)
}

func (l Listed) String() string {
	var held []string
	for _, changes := range l.Changes {
		if changes.undelivered() {
			held = append(held, changes.String())
		}
	}
	if l.Restoring {
		held = append(held, "a restore that was cut short")
	}
	if l.Files {
		held = append(held, "files")
	}
	return fmt.Sprintf("%q (workspace %s: %s)", l.Sandbox, l.ID, strings.Join(held, "; "))
}

// reviewMounts gives the name of each of the call's review mounts, by its folder's real path.
func (c *Call) reviewMounts() map[string]string {
	names := map[string]string{}
	for _, name := range c.Scope.ReviewMounts() {
		names[realPath(c.Scope.Mounts[name].Path)] = name
	}
	return names
}

func changesOf(p view.Pending, mounts map[string]string) Changes {
	const mostLeftOut = 10
	changes := Changes{
		Mount:     mounts[p.Folder],
		Unapplied: p.Changes,
		Commits:   p.Commits,
		LeftOut:   p.LeftOut[:min(len(p.LeftOut), mostLeftOut)],
	}
	if p.Problem != "" {
		changes.Problem = "its changes can't be counted; `glovebox workspace list` says why"
	}
	if changes.Mount == "" {
		changes.Mount, changes.Unmounted = filepath.Base(p.Folder), true
	}
	return changes
}

// visible lists the stored workspaces that the caller may see, the latest first.
func (c *Call) visible() ([]storage.Record, error) {
	m := c.workspace.manager
	records, err := m.records(c.workspace.tenant)
	offered := m.offeredFolders()
	return slices.DeleteFunc(records, func(r storage.Record) bool { return !c.sees(r, offered) }), err
}

// Workspaces lists those that the caller may see and that hold anything, with undelivered work first. It gives at
// most 100, and counts the rest.
func (c *Call) Workspaces() (listed []Listed, more int, err error) {
	const most = 100
	m, mounts := c.workspace.manager, c.reviewMounts()
	records, err := c.visible()
	var rest []Listed
	for _, r := range records {
		contents := m.home.Contents(r)
		if r.Overdue(time.Now()) && m.home.UsedBy(r) == "" {
			contents.Files = false
			contents.Reviews = slices.DeleteFunc(
				slices.Clone(contents.Reviews),
				func(p view.Pending) bool { return !p.Undelivered() },
			)
		}
		if contents.Empty() {
			continue
		}
		server := m.home.UsedBy(r)
		l := Listed{
			ID:        r.ID,
			Sandbox:   r.Name,
			Current:   r.ID == c.ID(),
			InUse:     server != "" && server != m.Server,
			Files:     contents.Files,
			Restoring: contents.Restoring,
			Labels:    r.Labels,
			LastUsed:  r.LastUsed.UTC().Truncate(time.Second),
		}
		if r.Expires.After(time.Now()) {
			l.Expires = r.Expires.UTC().Truncate(time.Second)
		}
		for _, pending := range contents.Reviews {
			l.Changes = append(l.Changes, changesOf(pending, mounts))
		}
		if l.undelivered() {
			listed = append(listed, l)
		} else {
			rest = append(rest, l)
		}
	}
	listed = slices.Concat([]Listed{}, listed, rest)
	return listed[:min(len(listed), most)], max(0, len(listed)-most), err
}

// Sandboxes names the caller's workspaces that have a sandbox running on this server.
func (c *Call) Sandboxes() []string {
	names := map[string]bool{}
	for _, w := range c.workspace.manager.openOf(c.workspace.tenant) {
		if main, _ := w.live(); w.key.owner == c.workspace.key.owner && main != nil {
			names[w.key.name] = true
		}
	}
	return slices.Sorted(maps.Keys(names))
}

// introduce has a workspace's first result say that it was resumed, and a caller's first say what other work waits.
func (c *Call) introduce() {
	w, m := c.workspace, c.workspace.manager
	m.mu.Lock()
	informed := w.tenant.informed[w.key.owner]
	w.tenant.informed[w.key.owner] = informed || c.Scope.Server == nil
	delete(m.untold, w.key)
	m.mu.Unlock()
	if c.Scope.Server != nil || w.tenant.kept.Load() == 0 || informed && !w.resumed {
		return
	}
	listed, more, err := c.Workspaces()
	m.failed("listing a caller's workspaces", err)
	var others []string
	for _, l := range listed {
		switch {
		case l.Current:
			c.introduceResumed(l)
		case !informed && (l.undelivered() || l.Files && !c.Once):
			others = append(others, l.String())
		}
	}
	if len(others) > 0 {
		others = append(others, make([]string, more)...)
		how := "To go on in one, give its workspace id as sandbox; restore with workspace copies it into this one; sandbox_info lists all"
		if c.Once {
			how = "`glovebox workspace list` shows all"
		}
		w.tell("other work of yours is kept: " + Few(others) + ". " + how)
	}
}

func (c *Call) introduceResumed(l Listed) {
	if l.Files && !c.Once && c.wantedShape().onDisk {
		c.workspace.tell(
			"this workspace was last used at " + l.LastUsed.Format(
				time.RFC3339,
			) + "; its files and packages are still here, but not its variables or jobs",
		)
	}
	for _, changes := range l.Changes {
		// A copy that is mounted announces its changes as it opens.
		if changes.undelivered() && changes.Unmounted {
			c.workspace.tell("this workspace keeps " + changes.String() + exportHint(l.ID))
		} else if changes.Commits {
			c.workspace.tell("your commits in " + changes.Mount + " are still here")
		}
	}
}

func exportHint(id string) string {
	return "; the user can mount that folder again, or copy the changes out with `glovebox workspace export " + id + " DIR`"
}
