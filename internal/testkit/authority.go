package testkit

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/glovebox-mcp/glovebox/audit"
)

// Approved makes a call that has to wait for the operator, allows it, and makes it again.
func (h *Host) Approved(c *Client, tool string, pairs ...any) *Result {
	h.T.Helper()
	h.Must("approvals", "allow", c.Call(tool, pairs...).Is("denied").Field("approval"))
	return c.Call(tool, pairs...)
}

// Recorded waits for a record of one type that matches, and gives the first.
func (h *Host) Recorded(kind, what string, matches func(*audit.Record) bool) (found *audit.Record) {
	h.T.Helper()
	Eventually(h.T, time.Minute, "a record of "+what, func() bool {
		records := h.Records(kind)
		if i := slices.IndexFunc(records, matches); i >= 0 {
			found = records[i]
		}
		return found != nil
	})
	return found
}

// Holding lists the files in Glovebox's home that hold a text.
func (h *Host) Holding(text string) (files []string) {
	h.T.Helper()
	Check(h.T, filepath.WalkDir(h.Home, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if content, _ := os.ReadFile(path); bytes.Contains(content, []byte(text)) {
				files = append(files, path)
			}
		}
		return nil
	}))
	return files
}
