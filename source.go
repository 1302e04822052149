// Package glovebox holds the files that the server carries inside itself. It is not an API.
package glovebox

import "embed"

// Source is the guest's source, so that a plain `go install` can build the guest for any sandbox, and the
// Dockerfile of the standard image.
//
//go:embed go.mod go.sum cmd/glovebox-guest guest sandbox/wire deploy/sandbox.Dockerfile
var Source embed.FS
