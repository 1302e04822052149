package advisor

import (
	"regexp"
	"slices"

	"github.com/glovebox-mcp/glovebox/policies"
)

// commandFinder learns a shell line's commands by putting questions to the rule engine, so that a suggested
// list of names means just what it will mean in a rule.
type commandFinder struct{ conditions *policies.Conditions }

func newCommandFinder() commandFinder {
	return commandFinder{policies.NewConditions(policies.Catalog{"run_command": {"names": policies.StringList}})}
}

var namePattern = regexp.MustCompile(`[\w./+@-]+|\[\[?|:`)

// names lists what the line runs. It fails for a line of which some part is known only at run time.
func (f commandFinder) names(line string) (names []string, known bool) {
	words := append(namePattern.FindAllString(line, -1), ":") // ":" stands for a lone redirection
	slices.Sort(words)
	words = slices.Compact(words)
	if !f.holds(`commands.all(c, c.name in args.names)`, line, words) {
		return nil, false
	}
	return f.keepNames(line, words), true
}

// keepNames halves the words until only names are left.
func (f commandFinder) keepNames(line string, words []string) []string {
	switch half := len(words) / 2; {
	case !f.holds(`commands.exists(c, c.name in args.names)`, line, words):
		return nil
	case half == 0:
		return words
	default:
		return slices.Concat(f.keepNames(line, words[:half]), f.keepNames(line, words[half:]))
	}
}

func (f commandFinder) holds(condition, line string, names []string) bool {
	return f.conditions.Check(
		condition,
		&policies.Input{Tool: "run_command", Shell: &line, Args: map[string]any{"names": names}},
	) == nil
}
