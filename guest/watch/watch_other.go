//go:build !linux

package watch

import "errors"

// Tree watches a folder tree. It exists only on Linux.
type Tree struct{}

// New returns errors.ErrUnsupported, so that callers rescan instead.
func New(string, Options) (*Tree, error) { return nil, errors.ErrUnsupported }

// Drain reports that nothing is watched.
func (*Tree) Drain(func(Event)) (incomplete string) { return "this system has no inotify" }

// Wait returns errors.ErrUnsupported.
func (*Tree) Wait() error { return errors.ErrUnsupported }

// Close has nothing to release.
func (*Tree) Close() error { return nil }
