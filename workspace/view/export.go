package view

import (
	"io/fs"
)

// SourceOf is the real path of the folder that the copy in dir was made from, or "" if that can't be read.
func SourceOf(dir string) string {
	m := newManifest((&Copy{dir: dir}).path(manifestFile), "")
	_ = m.load() // the path comes first, and damage after it is for Inspect to report
	return m.source
}

// ChangedPaths lists what Inspect counts.
func ChangedPaths(dir string) (changed, deleted []string, err error) {
	c, err := openStored(dir)
	if err != nil {
		return nil, nil, err
	}
	defer c.work.Close()
	s := &scan{Copy: c, found: func(in *folder, name string, info fs.FileInfo, _ *node) error {
		if info == nil || info.IsDir() {
			deleted = append(deleted, join(in.rel, name))
		} else {
			changed = append(changed, join(in.rel, name))
		}
		return nil
	}}
	err = s.folder(".", c.manifest.root)
	return changed, deleted, err
}
