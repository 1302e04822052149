package storage

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/glovebox-mcp/glovebox/workspace/view"
)

// plain quotes a name that could act on a terminal or start a line.
func plain(name string) string {
	if quoted := strconv.Quote(name); quoted != `"`+strings.ReplaceAll(name, `\`, `\\`)+`"` {
		return quoted
	}
	return name
}

func (e Exported) note(r Record) string {
	var text strings.Builder
	list := func(heading string, lines []string) {
		if len(lines) > 0 {
			fmt.Fprintf(&text, "\n%s\n", heading)
		}
		for _, line := range lines {
			fmt.Fprintf(&text, "  %s\n", plain(line))
		}
	}
	fmt.Fprintf(&text, "This is the Glovebox workspace %s, of the sandbox %q.\n", r.ID, r.Name)
	text.WriteString(
		"An agent wrote it, and nobody has reviewed it. Read before you run anything, and mind that links may lead anywhere.\n",
	)
	text.WriteString("files is its /workspace, home its home, and private its private folders.\n")
	list("Its data has these labels:", r.Labels)
	for _, review := range e.Reviews {
		fmt.Fprintf(&text, "\n%s is a copy of %s\n", plain(review.Path), plain(cmp.Or(review.Folder, "an unknown folder")))
		list("Changed or new:", review.Changed)
		list("Deleted:", review.Deleted)
		if review.Problem != "" {
			list("Not all of its changes could be listed:", []string{review.Problem})
		}
	}
	list("So that git runs nothing that the agent planted, "+view.DisarmedSuffix+" was added to these names:", e.Disarmed)
	var skipped []string
	for _, s := range e.Skipped {
		skipped = append(skipped, s.Path+" ("+s.Why+")")
	}
	list("Not exported:", skipped)
	return text.String()
}
