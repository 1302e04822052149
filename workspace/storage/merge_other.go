//go:build !linux

package storage

import "errors"

func merge(_, _ string) error {
	return errors.New("only on Linux is a sandbox bound to a workspace's folder")
}
