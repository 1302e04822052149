package storage

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"

	"github.com/glovebox-mcp/glovebox/internal/atomicfile"
)

// journalFile is there while a restore or a reset changes the workspace, so that one which is cut short can be
// finished. It is a file of its own so that ending one takes no space.
const journalFile = "journal"

// Source is what a restore reads: a checkpoint, or else another workspace.
type Source struct {
	Checkpoint string `json:"checkpoint,omitempty"`
	Workspace  string `json:"workspace,omitempty"`
}

// Journal says what is under way.
type Journal struct {
	Source
	Owner string `json:"owner,omitempty"` // of the checkpoint
	// Reset is set in place of a source. It drops the workspace's own files, and the review copies of these folders.
	Reset   bool     `json:"reset,omitempty"`
	Folders []string `json:"folders,omitempty"`
	// Before names the checkpoint that was made first, if one was.
	Before string `json:"before,omitempty"`
}

// Unfinished gives what was begun and not ended, or nil.
func (s Stored) Unfinished() *Journal {
	var j *Journal
	content, _ := os.ReadFile(s.path(journalFile))
	_ = json.Unmarshal(content, &j) // it is there whole or not at all
	return j
}

// Unfinished is Stored's, without reading the disk.
func (f *Folder) Unfinished() *Journal { return f.journal.Load() }

// Begin comes before the first change.
func (f *Folder) Begin(j Journal) error {
	encoded, _ := json.Marshal(j)
	err := atomicfile.Write(f.path(journalFile), encoded, 0o600)
	if err == nil {
		f.journal.Store(&j)
	}
	return err
}

// End comes after the last change, and before any other work.
func (f *Folder) End() error {
	if f.Unfinished() == nil {
		return nil
	}
	if err := os.Remove(f.path(journalFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	f.journal.Store(nil)
	return atomicfile.SyncDir(f.dir)
}

// FinishReset finishes one that was cut short, and gives its journal. Nothing may be open in the workspace.
func (f *Folder) FinishReset() (*Journal, error) {
	j := f.Unfinished()
	if j == nil || !j.Reset {
		return nil, nil
	}
	err := f.ClearOwn()
	for _, folder := range j.Folders {
		err = errors.Join(err, f.ClearReview(folder))
	}
	if err != nil {
		return nil, err
	}
	return j, f.End()
}
