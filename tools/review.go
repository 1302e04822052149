package tools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
	"github.com/glovebox-mcp/glovebox/sanitize"
	"github.com/glovebox-mcp/glovebox/workspace"
	"github.com/glovebox-mcp/glovebox/workspace/view"
)

var reviewParams = []Param{
	{Name: "mount", Type: policies.String, Doc: "The review mount, if you have more than one."},
	{Name: "paths", Type: policies.StringList, Doc: "Only these files or folders of the mount."},
}

func hasReviewMount(scope *workspace.Scope) bool { return len(scope.ReviewMounts()) > 0 }

// checkReview settles the mount, and makes each path canonical. One that is not in the mount as seen from
// /workspace is read from the mount's own top.
func checkReview(args Args, scope *workspace.Scope) error {
	names, name := scope.ReviewMounts(), path.Base(args.Text("mount"))
	if name == "." && len(names) == 1 {
		name = names[0]
	}
	if !slices.Contains(names, name) {
		return &Error{
			Denied,
			"mount must name one of your review mounts, which are: " + cmp.Or(strings.Join(names, ", "), "none"),
		}
	}
	args["mount"] = name
	top := path.Join(wire.Workspace, name)
	for i, given := range args.list("paths") {
		full, err := canonicalPath(given, scope)
		if _, inside := beneath(full, top, false); err == nil && !inside && !path.IsAbs(given) {
			full = path.Join(top, given)
		}
		if _, inside := beneath(full, top, false); !inside {
			return &Error{Invalid, fmt.Sprintf("paths item %d is not in %s", i+1, top)}
		}
		args.list("paths")[i] = full
	}
	return nil
}

// withSnapshot runs work on the mount's changes, set aside so that they can't change meanwhile.
func (c *Call) withSnapshot(ctx context.Context, work func(*view.Snapshot) (*Result, error)) (*Result, error) {
	name := c.Args.Text("mount")
	var paths []string
	for _, full := range c.Args.list("paths") {
		relative, _ := beneath(full, path.Join(wire.Workspace, name), false)
		if relative == "" {
			paths = nil
			break
		}
		paths = append(paths, relative)
	}
	var result *Result
	err := c.Workspace.Review(ctx, name, func(copied *view.Copy) error {
		snapshot, err := copied.Snapshot(paths)
		if err != nil {
			return &Error{Failed, err.Error()}
		}
		defer snapshot.Close()
		if result, err = work(snapshot); err == nil && len(snapshot.Skipped()) > 0 {
			result.Notices = append(result.Notices, "left out: "+workspace.Few(snapshot.Skipped()))
		}
		return err
	})
	return result, err
}

func describeChanges(changes []view.Change) Field {
	lines := []string{}
	for _, change := range changes[:min(len(changes), wire.MaxEffects)] {
		line := change.Kind + " " + change.Path
		if change.Protected {
			line += " (needs approval)"
		}
		if change.Conflict {
			line += " (conflict)"
		}
		lines = append(lines, line)
	}
	return Field{Name: "changes", Value: lines}
}

func reviewChanges() *Tool {
	return &Tool{
		Name:        "review_changes",
		Params:      slices.Clone(reviewParams),
		Hints:       readHints,
		Offered:     hasReviewMount,
		Check:       checkReview,
		Description: "Show, as a diff, what you have changed in a review mount. The user's own files stay as they are until apply_changes.",
		Run: func(ctx context.Context, c *Call) (*Result, error) {
			return c.withSnapshot(ctx, func(snapshot *view.Snapshot) (*Result, error) {
				limit := int(c.Workspace.Scope.Limits.Output)
				diff, cut := snapshot.Diff(limit + sanitize.Context)
				text := Text{Pieces: []Piece{{Excerpt: wire.Excerpt{Bytes: []byte(diff), To: min(len(diff), limit)}}}}
				result := ok(
					fmt.Sprintf("%d changed files", len(snapshot.Changes())),
					describeChanges(snapshot.Changes()),
					Field{Name: "diff", Value: text},
				)
				if cut || len(diff) > limit {
					result.Notices = append(result.Notices, "the diff was cut; name paths to see the rest")
				}
				return result, nil
			})
		},
	}
}

func applyChanges() *Tool {
	return &Tool{
		Name:        "apply_changes",
		Params:      slices.Clone(reviewParams),
		Hints:       Hints{Destructive: true, Idempotent: true},
		Offered:     hasReviewMount,
		Check:       checkReview,
		Description: "Write your changes in a review mount to the user's own files: all of them or none. The user may be asked first.",
		Run: func(ctx context.Context, c *Call) (*Result, error) {
			return c.withSnapshot(ctx, func(snapshot *view.Snapshot) (*Result, error) { return c.apply(ctx, snapshot) })
		},
	}
}

func (c *Call) apply(ctx context.Context, snapshot *view.Snapshot) (*Result, error) {
	changes, name := snapshot.Changes(), c.Args.Text("mount")
	if len(changes) == 0 {
		return ok("there is nothing to apply", describeChanges(nil)), nil
	}
	event := Event{On: "change"}
	var conflicts []string
	for _, change := range changes {
		var file File
		if change.Kind != "deleted" {
			content, err := snapshot.Open(change.Path)
			if err != nil {
				return nil, err
			}
			file, err = c.scan(content)
			content.Close()
			if err != nil {
				return nil, err
			}
		}
		file.Path, file.Mount, file.Kind, file.Protected = path.Join(
			wire.Workspace,
			name,
			change.Path,
		), name, change.Kind, change.Protected
		file.Mode = change.Mode.String()
		event.Files = append(event.Files, file)
		if change.Conflict {
			conflicts = append(conflicts, change.Path)
		}
	}
	err := error(&view.ConflictError{Paths: conflicts})
	if len(conflicts) == 0 {
		const shownToApprovers = 256 << 10
		var cut bool
		if event.Diff, cut = snapshot.Diff(shownToApprovers); cut {
			event.Diff += "\n[The diff is cut here. Have the agent apply fewer paths at a time to see the rest.]\n"
		}
		if err := c.Decider.Decide(ctx, event); err != nil {
			return nil, err
		}
		err = snapshot.Apply()
	}
	if conflict, isConflict := errors.AsType[*view.ConflictError](err); isConflict {
		return nil, &Error{Failed, "nothing was applied, as the user also changed " + workspace.Few(conflict.Paths) +
			"; merge each with the NAME.host-version beside it, delete that file, and apply again"}
	} else if err != nil {
		return nil, &Error{Failed, "nothing was applied: " + err.Error()}
	}
	return ok(fmt.Sprintf("applied %d files", len(changes)), describeChanges(changes)), nil
}
