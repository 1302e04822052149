package main

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/internal/testkit"
	"github.com/glovebox-mcp/glovebox/internal/yamlfile"
	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/tools"
)

var update = flag.Bool("update", false, "write docs/reference.md anew")

const referenceOpening = "# Reference\n\n[Commands](#commands), [tools](#tools) and [config keys](#config-keys), generated from the code by\n" +
	"`go test ./cmd/glovebox -run TestReference -update`.\n"

func TestReference(t *testing.T) {
	const path = "../../docs/reference.md"
	p := &referencePage{}
	p.WriteString(referenceOpening)
	p.commands()
	p.tools(t)
	p.configKeys()
	if *update {
		testkit.Check(t, os.WriteFile(path, []byte(p.String()), 0o644))
	}
	if text, err := os.ReadFile(path); err != nil || strings.ReplaceAll(string(text), "\r\n", "\n") != p.String() {
		t.Error("docs/reference.md is out of date; run go test ./cmd/glovebox -run TestReference -update")
	}
}

func TestEveryCommandHasAnExample(t *testing.T) {
	for _, command := range shownCommands(rootCommand()) {
		if command.Short == "" || !strings.Contains(command.Example, command.CommandPath()) {
			t.Errorf("%s lacks a summary or an example", command.CommandPath())
		}
	}
}

func shownCommands(parent *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{parent}
	for _, child := range parent.Commands() {
		if !child.Hidden {
			all = append(all, shownCommands(child)...)
		}
	}
	return all
}

type referencePage struct{ strings.Builder }

func (p *referencePage) table(rows [][]string, headings ...string) {
	if len(rows) == 0 {
		return
	}
	fmt.Fprintf(p, "\n| %s |\n|%s\n", strings.Join(headings, " | "), strings.Repeat("---|", len(headings)))
	for _, row := range rows {
		for _, cell := range row {
			fmt.Fprintf(p, "| %s ", strings.ReplaceAll(cell, "|", `\|`))
		}
		p.WriteString("|\n")
	}
}

func quoted(text string) string {
	if text = strings.TrimSpace(text); text == "" {
		return ""
	}
	return "`" + text + "`"
}

func (p *referencePage) commands() {
	p.WriteString(
		"\n## Commands\n\nExit codes are 0, 1 for a failed check and 2 for wrong use; `run` passes on the code's own.\n" +
			"`glovebox completion bash|zsh|fish|powershell` prints a script that completes commands, flags and values.\n",
	)
	for _, command := range shownCommands(rootCommand()) {
		if command.HasSubCommands() {
			continue
		}
		examples := strings.ReplaceAll("\n"+command.Example, "\n  ", "\n")
		fmt.Fprintf(
			p,
			"\n### %s %s\n\n%s.\n\n```sh%s\n```\n",
			command.Parent().CommandPath(),
			command.Use,
			command.Short,
			examples,
		)
		var rows [][]string
		command.Flags().VisitAll(func(f *pflag.Flag) {
			value, usage := pflag.UnquoteUsage(f)
			name, preset := "--"+f.Name+" "+value, f.DefValue
			if f.Shorthand != "" {
				name = "-" + f.Shorthand + ", " + name
			}
			if preset == "false" || preset == "[]" || preset == "0" {
				preset = ""
			}
			if !f.Hidden {
				rows = append(rows, []string{quoted(name), quoted(preset), usage})
			}
		})
		p.table(rows, "flag", "default", "meaning")
	}
}

func (p *referencePage) tools(t *testing.T) {
	set, err := tools.NewSet(config.Default())
	testkit.Check(t, err)
	types := map[policies.Type]string{policies.String: "string", policies.Int: "integer", policies.Number: "number",
		policies.Bool: "boolean", policies.StringList: "list of strings", policies.StringMap: "map of strings"}
	p.WriteString(
		"\n## Tools\n\nEach tool also takes `sandbox`, a name that is `default` unless given. The descriptions are those that an agent reads.\n",
	)
	for _, tool := range set.Own() {
		if tool.Route {
			continue
		}
		fmt.Fprintf(p, "\n### %s\n\n%s\n", tool.Name, tool.Description)
		var rows [][]string
		for _, param := range tool.Params {
			kind, preset := types[param.Type], ""
			if param.Enum != nil {
				kind = strings.Join(param.Enum, ", ")
			}
			if param.Required {
				preset = "required"
			} else if param.Default != nil {
				preset = quoted(fmt.Sprint(param.Default))
			}
			if param.Name != "sandbox" {
				rows = append(rows, []string{quoted(param.Name), kind, preset, param.Doc})
			}
		}
		p.table(rows, "argument", "type", "default", "meaning")
	}
}

func (p *referencePage) configKeys() {
	p.WriteString(
		"\n## Config keys\n\n`NAME` stands for a name of your choice, and `[]` for an item of a list. [Config](config.md) says how values are written.\n",
	)
	var rows [][]string
	for _, key := range yamlfile.Reference(config.Default()) {
		rows = append(rows, []string{quoted(key.Path), key.Type, quoted(key.Default), key.Doc})
	}
	p.table(rows, "key", "type", "default", "meaning")
}
