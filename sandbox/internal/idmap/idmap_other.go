//go:build !linux

// Package idmap maps folders' owners on Linux. Elsewhere Docker's file sharing does that.
package idmap

import "errors"

// Needed reports whether sandboxes run as Nobody and not as the server's user.
func Needed() bool { return false }

// CanGive reports whether this process can give a file to Nobody.
func CanGive() bool { return false }

// Stage is Linux's alone.
func Stage(string, string, bool) error { return errors.ErrUnsupported }

// Unstage has nothing to undo.
func Unstage(string) {}
