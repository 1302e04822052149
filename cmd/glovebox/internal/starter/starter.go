// Package starter writes a first config, and adds hosts to one that exists.
//
// A config is never overwritten. It is edited as text, so that its comments stay, and only if the result
// decodes to the same config with the new hosts.
package starter

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/glovebox-mcp/glovebox/internal/atomicfile"
	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/internal/yamlfile"
	"github.com/glovebox-mcp/glovebox/policies"
)

const template = `# yaml-language-server: $schema=config.schema.json
# Glovebox's config. What is not listed here is not allowed. "glovebox doctor" checks it.

sandbox:
  backend: auto # or native, docker, kubernetes, microvm
  # limits: {timeout: 5m, memory: 2GiB, cpus: 2, disk: 10GiB}

# How long an agent's files and packages last after their last use. With 0 they end with the sandbox.
# storage: {keep: 7d}

# Folders that appear at /workspace/NAME. In review mode, changes reach yours only when they are applied.
mounts:
  # data: {path: ~/exports, mode: ro}
  # app: {path: ~/src/app, mode: review, private: [node_modules]}

# Where export_files writes.
output: ~/glovebox-output

network:
  # Hosts that code may reach. "glovebox init --allow-registries" adds those of pip, npm and Go.
  allow: []
  # Public hosts that a person may approve on request.
  askable: ["*"]

# Credentials that code can use but not read.
secrets:
  # API_TOKEN: {from_file: ~/.example-token, hosts: [api.example.com]}

# default, read-only, strict, clean-room or a file. For completion, start a file beside this one with
# a line like the first above that names policy.schema.json.
policy: default
`

// Schemas gives the JSON Schema of each kind of file.
func Schemas() map[string][]byte {
	return map[string][]byte{"config": yamlfile.Schema("Glovebox config", config.Default()), "policy": policies.Schema()}
}

// Write makes the config unless something has its name, and puts this version's schemas beside it.
func Write(path string) (created bool, err error) {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return false, err
	}
	for kind, schema := range Schemas() {
		// This never writes through a link, which an agent may have left in a project's folder.
		if err := atomicfile.Write(filepath.Join(dir, kind+".schema.json"), schema, 0o644); err != nil {
			return false, err
		}
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	_, err = file.WriteString(template)
	if err = errors.Join(err, file.Close()); err != nil {
		os.Remove(path)
	}
	return err == nil, err
}
