package advisor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/glovebox-mcp/glovebox/policies"
)

const draftHead = `# Suggested from %d recorded calls. Read it first: an agent chose those calls.
# "glovebox policy replay FILE" lists the decisions that it would change.
#
# The least grant for them. A mount that code could read is kept, as reads are not recorded.
#   %s
default: deny
`

// A file replaces the default preset, so the draft carries over its rules for files.
const fileRules = `  - name: approve-protected-files
    on: change
    when: file.protected
    effect: ask
    message: The host may execute this file later.
  - name: keep-secrets-in
    on: [change, export]
    when: '"secret" in file.flags'
    effect: deny
    message: The file holds a configured secret. Remove it and try again.
`

const fileTests = `  - {on: change, file: {path: /workspace/app/.git/config, protected: true}, expect: ask}
  - {on: export, file: {path: /workspace/dump.txt, flags: [secret]}, expect: deny}
`

const sensitiveRules = `  - name: sensitive-no-egress
    on: egress
    when: '"sensitive" in sandbox.labels'
    effect: deny
  - name: sensitive-approve-files
    on: [change, export]
    when: '"sensitive" in sandbox.labels'
    effect: ask
`

// write lays the policy out.
func (s *suggester) write() string {
	var file, tests strings.Builder
	fmt.Fprintf(&file, draftHead, s.calls, s.used.mintLine())
	if s.sensitive {
		file.WriteString(`withhold: '"sensitive" in sandbox.labels'` + "\n")
	}
	file.WriteString("rules:\n")
	for _, effect := range []policies.Effect{policies.Allow, policies.Ask} {
		for _, tool := range slices.Sorted(maps.Keys(s.needs[effect])) {
			s.writeRule(&file, &tests, effect, tool)
		}
	}
	file.WriteString(fileRules)
	if s.sensitive {
		file.WriteString(sensitiveRules)
	}
	for _, unused := range [][2]string{{"run_code", `{code: "print(1)"}`}, {"run_command", "{command: ls}"}, {"reset_sandbox", "{}"}} {
		if !s.used.tools[unused[0]] {
			fmt.Fprintf(&tests, "  - {name: a tool that was not used, tool: %s, args: %s, expect: deny}\n", unused[0], unused[1])
			break
		}
	}
	if shell := s.needs[policies.Allow]["run_command"]; shell != nil && shell.open == "" &&
		s.needs[policies.Ask]["run_command"] == nil {
		tests.WriteString(
			"  - {name: a command that was not used, tool: run_command, args: {command: some-other-program}, expect: deny}\n",
		)
	}
	return file.String() + "tests:\n" + tests.String() + fileTests
}

func (s *suggester) writeRule(file, tests *strings.Builder, effect policies.Effect, tool string) {
	n := s.needs[effect][tool]
	when, examples := n.condition(), n.examples
	// Ask beats allow, so it must leave out what is allowed.
	if allowed := s.needs[policies.Allow][tool]; effect == policies.Ask && allowed != nil {
		if allowed.condition() == "" || when != "" && allowed.commands.covers(n.commands) && allowed.terms.covers(n.terms) {
			fmt.Fprintf(file, "  # Some calls of %s needed approval, which this file no longer asks for.\n", tool)
			return
		}
		when, examples = fmt.Sprintf("(%s) && !(%s)", cmp.Or(when, "true"), allowed.condition()), nil
	}
	if n.open != "" {
		fmt.Fprintf(file, "  # %s, so the rule does not look at them.\n", n.open)
	}
	fmt.Fprintf(file, "  - name: %s-%s\n    tools: [%s]\n", effect, tool, tool)
	if when != "" {
		fmt.Fprintf(file, "    when: '%s'\n", strings.ReplaceAll(when, "'", "''"))
	}
	fmt.Fprintf(file, "    effect: %s\n", effect)
	for _, args := range examples {
		fmt.Fprintf(tests, "  - {tool: %s, args: %s, expect: %s}\n", tool, flow(args), effect)
	}
}
