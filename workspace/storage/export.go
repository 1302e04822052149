package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/glovebox-mcp/glovebox/internal/tree"
	"github.com/glovebox-mcp/glovebox/workspace/view"
)

// ExportNote is the file that describes an export. It is written last.
const ExportNote = "README.txt"

// Exported says what an export wrote. Its paths start at Dir.
type Exported struct {
	Dir      string           `json:"dir"`
	Files    int              `json:"files"`
	Reviews  []ExportedReview `json:"reviews,omitempty"`
	Disarmed []string         `json:"disarmed,omitempty"` // each now ends in view.DisarmedSuffix
	Skipped  []Skipped        `json:"skipped,omitempty"`
}

// ExportedReview is the whole working tree of a review copy.
type ExportedReview struct {
	Path    string   `json:"path"`
	Folder  string   `json:"folder"` // the real path that it is a copy of
	Changed []string `json:"changed,omitempty"`
	Deleted []string `json:"deleted,omitempty"`
	Problem string   `json:"problem,omitempty"`
}

// Export copies a workspace, which may be in use, to a new or empty folder. privates lists the names that its private
// folders may have within their mounts; one of another name goes by its digest.
func (h Home) Export(ctx context.Context, r Record, dir string, privates []string) (Exported, error) {
	dir, err := h.makeExportDir(dir)
	if err != nil {
		return Exported{}, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return Exported{}, err
	}
	defer root.Close()
	e := &export{Stored: h.Stored(r), record: r, taken: map[string]bool{}}
	e.copier = copier{ctx: ctx, root: root, linked: map[fileID]string{}}
	err = errors.Join(e.own(), e.private(privates))
	reviews, reviewErr := e.reviewCopies()
	// Half an export must be harmless too.
	disarmed, disarmErr := view.DisarmGit(dir)
	if err := cmp.Or(ctx.Err(), errors.Join(err, reviewErr, disarmErr)); err != nil {
		return Exported{}, fmt.Errorf("the export is not whole; remove %s before you try again: %w", dir, err)
	}
	// One that is in use may have taken on a label meanwhile.
	if now, err := h.read(r.Tenant, r.ID); err == nil && now.Damage == "" {
		r.Labels = now.Labels
	}
	done := Exported{Dir: dir, Files: e.files, Reviews: reviews, Disarmed: disarmed, Skipped: e.skipped}
	return done, root.WriteFile(ExportNote, []byte(done.note(r)), 0o600)
}

func (h Home) makeExportDir(dir string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	if tenants, err := os.Stat(h.TenantDir("")); err == nil {
		for at := dir; at != filepath.Dir(at); at = filepath.Dir(at) {
			if info, err := os.Stat(at); err == nil && os.SameFile(info, tenants) {
				return "", fmt.Errorf("%s is among the workspaces; name a folder outside Glovebox's home", dir)
			}
		}
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	if entries, err := os.ReadDir(dir); err != nil {
		return "", err
	} else if len(entries) > 0 {
		return "", fmt.Errorf("%s is not empty; name a new or empty folder", dir)
	}
	// A walk does not enter a link, even at its top.
	if dir, err = filepath.EvalSymlinks(dir); err != nil {
		return "", err
	}
	return dir, os.Chmod(dir, 0o700)
}

type export struct {
	Stored
	copier
	record Record
	taken  map[string]bool
}

// freePath numbers the folders that would have one name, in any letter case.
func (e *export) freePath(wanted string) string {
	name := wanted
	for n := 2; e.taken[strings.ToLower(name)]; n++ {
		name = wanted + "-" + strconv.Itoa(n)
	}
	e.taken[strings.ToLower(name)] = true
	return name
}

func baseName(folder string) string {
	if name := filepath.Base(folder); filepath.IsLocal(name) && name != "." {
		return name
	}
	return "unknown"
}

func (e *export) own() error {
	err := e.WalkFiles(e.record.Placed, e.into("files"))
	visit := e.into("home")
	for _, top := range []string{ownDir, incomingDir} {
		err = errors.Join(err, tree.Walk(e.path(top, homeDir), func(entry tree.Entry) error {
			if slices.Contains(e.record.Placed, path.Join(homeDir, entry.Path)) {
				return nil
			}
			return visit(entry)
		}))
	}
	return err
}

func (e *export) private(privates []string) error {
	known := map[string]string{}
	for folder := range e.record.Folders {
		for _, name := range privates {
			known[Digest(folder, name)] = path.Join(baseName(folder), name)
		}
	}
	digests, err := names(e.path(privateDir))
	for _, digest := range digests {
		to := e.freePath(path.Join(privateDir, cmp.Or(known[digest], digest)))
		err = errors.Join(err, tree.Walk(e.path(privateDir, digest), e.into(to)))
	}
	return err
}

func (e *export) reviewCopies() (reviews []ExportedReview, err error) {
	digests, err := names(e.path(reviewDir))
	for _, digest := range digests {
		dir := e.path(reviewDir, digest)
		review := ExportedReview{Folder: view.SourceOf(dir)}
		review.Path = e.freePath(path.Join(reviewDir, baseName(review.Folder)))
		err = errors.Join(err, tree.Walk(view.WorkOf(dir), e.into(review.Path)))
		var problem error
		if review.Changed, review.Deleted, problem = view.ChangedPaths(dir); problem != nil {
			review.Problem = problem.Error()
		}
		reviews = append(reviews, review)
	}
	return reviews, err
}
