package main

import (
	"encoding/json"
	"strings"
)

const (
	repository = "https://github.com/glovebox-mcp/glovebox"
	// The registry takes at most 100 characters.
	description = "Run an agent's code and file work in a sandbox, with every call checked and recorded."
)

type object = map[string]any

func encode(value object) []byte {
	text, _ := json.MarshalIndent(value, "", "  ") // strings, lists and objects always encode
	return append(text, '\n')
}

// manifest describes an MCPB bundle.
func (r *release) manifest(p platform) []byte {
	folders := func(title, description string) object {
		return object{
			"type":        "directory",
			"multiple":    true,
			"required":    false,
			"default":     []string{},
			"title":       title,
			"description": description,
		}
	}
	return encode(object{
		"manifest_version": "0.3",
		"name":             "glovebox",
		"display_name":     "Glovebox",
		"version":          r.version,
		"license":          "Apache-2.0",
		"description":      description,
		"author":           object{"name": "The Glovebox authors"},
		"repository":       object{"type": "git", "url": repository},
		"long_description": "Code runs in an isolated container that has no network and sees only the folders that you pick. " +
			"On macOS and Windows it needs Docker or Podman, and builds its image on first use.",
		"tools_generated": true,
		"compatibility":   object{"platforms": []string{strings.Replace(p.os, "windows", "win32", 1)}},
		"server": object{"type": "binary", "entry_point": p.program(), "mcp_config": object{
			"command": "${__dirname}${/}" + p.program(),
			"args":    []string{"desktop", "ro", "${user_config.read}", "review", "${user_config.edit}"},
		}},
		"user_config": object{
			"read": folders("Folders to read", "The agent can read these, but not change them."),
			"edit": folders(
				"Folders to work on",
				"The agent works on a copy. Your files change only when it applies its changes.",
			),
		},
	})
}

// registryEntry is the MCP registry's server.json. It expects the bundles among the assets of a GitHub release.
func (r *release) registryEntry() []byte {
	var packages []object
	for _, p := range r.platforms {
		bundle := r.name(p) + ".mcpb"
		packages = append(packages, object{
			"registryType": "mcpb", "identifier": repository + "/releases/download/v" + r.version + "/" + bundle,
			"fileSha256": r.sums[bundle], "transport": object{"type": "stdio"},
		})
	}
	return encode(object{
		"$schema": "https://static.modelcontextprotocol.io/schemas/2025-12-11/server.schema.json",
		"name":    "io.github.glovebox-mcp/glovebox", "title": "Glovebox", "description": description, "version": r.version,
		"repository": object{"url": repository, "source": "github"}, "packages": packages,
	})
}
