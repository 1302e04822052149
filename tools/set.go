package tools

import (
	"fmt"
	"slices"
	"strings"

	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/policies"
)

// Set is the tools of one config.
type Set struct {
	all     []*Tool
	servers map[string]*server
}

// NewSet gathers the built-in tools, the operator's and those of other servers.
func NewSet(c *config.Config) (*Set, error) {
	s := &Set{servers: map[string]*server{}, all: []*Tool{
		runCode(
			c,
		),
		runCommand(),
		readJob(),
		stopJob(),
		readFile(),
		writeFile(),
		editFile(),
		listFiles(),
		searchFiles(),
		exportFiles(),
		checkpoint(),
		restore(),
		reviewChanges(),
		applyChanges(),
		fetchURL(),
		requestAccess(),
		sandboxInfo(c),
		resetSandbox(),
		uploadFile(c),
		downloadFile(c),
	}}
	for _, own := range c.Tools {
		if s.Find(own.Name) != nil {
			return nil, fmt.Errorf("%s: tools: the name %s is taken", c.File, own.Name)
		}
		s.all = append(s.all, operatorTool(own))
	}
	for _, tool := range s.all {
		tool.Params = append(tool.Params, sandboxParam)
		if prefix, _, _ := strings.Cut(tool.Name, "_"); c.Servers[prefix].Command != nil {
			return nil, fmt.Errorf("%s: servers: the name %s would hide the tool %s", c.File, prefix, tool.Name)
		}
	}
	for name, entry := range c.Servers {
		s.servers[name] = newServer(name, entry)
	}
	return s, nil
}

// Own lists every tool but those of other servers.
func (s *Set) Own() []*Tool { return slices.Clone(s.all) }

// Find returns nil for an unknown name. Whether another server has the tool shows only when it is called.
func (s *Set) Find(name string) *Tool {
	if i := slices.IndexFunc(s.all, func(t *Tool) bool { return t.Name == name }); i >= 0 {
		return s.all[i]
	}
	if prefix, rest, _ := strings.Cut(name, "_"); s.servers[prefix] != nil && foreignName.MatchString(rest) {
		return s.servers[prefix].tool(rest)
	}
	return nil
}

// AccessTool is the one with which a caller asks for hosts and mounts.
func (s *Set) AccessTool() *Tool {
	return s.all[slices.IndexFunc(s.all, func(t *Tool) bool { return t.AsksForAccess })]
}

// Catalog gives the types of every tool's arguments.
func (s *Set) Catalog() policies.Catalog {
	catalog := policies.Catalog{}
	for _, tool := range s.all {
		catalog[tool.Name] = map[string]policies.Type{}
		for _, p := range tool.Params {
			catalog[tool.Name][p.Name] = p.Type
		}
	}
	for name := range s.servers {
		catalog[name+"_*"] = nil
	}
	return catalog
}
