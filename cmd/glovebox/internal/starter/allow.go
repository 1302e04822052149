package starter

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/glovebox-mcp/glovebox/internal/atomicfile"
	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/internal/hostname"
	"github.com/glovebox-mcp/glovebox/internal/yamlfile"
)

// Allow adds to network.allow the hosts that it doesn't cover yet, and returns those.
func Allow(path string, hosts []string) (added []string, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	want := config.Default()
	source, err := yamlfile.Decode(path, text, want)
	if err != nil {
		return nil, err
	}
	have, err := hostname.Canonical(want.Network.Allow)
	if err != nil {
		return nil, source.Errorf("network.allow", "network.allow: %w", err)
	}
	added = slices.DeleteFunc(slices.Clone(hosts), func(host string) bool { return hostname.Covers(have, host) })
	if len(added) == 0 {
		return nil, nil
	}
	want.Network.Allow = slices.Sorted(slices.Values(append(want.Network.Allow, added...)))
	for _, edited := range edits(string(text), source, added) {
		got := config.Default()
		_, err := yamlfile.Decode(path, []byte(edited), got)
		slices.Sort(got.Network.Allow)
		if err == nil && reflect.DeepEqual(got, want) {
			return added, replace(path, edited)
		}
	}
	return nil, fmt.Errorf(
		"%s is laid out in a way that can't be edited safely; add to network.allow yourself: %s",
		path,
		strings.Join(added, ", "),
	)
}

// edits gives the text with the hosts added, once for each way in which the list may have been written.
func edits(text string, source *yamlfile.Source, hosts []string) []string {
	newline := "\n"
	if strings.Contains(text, "\r\n") {
		newline = "\r\n"
	}
	if text != "" && !strings.HasSuffix(text, "\n") {
		text += newline
	}
	quoted, items := make([]string, len(hosts)), ""
	for i, host := range hosts {
		quoted[i] = strconv.Quote(host)
		items += "${2}- " + quoted[i] + newline
	}
	list := strings.Join(quoted, ", ")
	if !source.Has("network") {
		return []string{text + "network:" + newline + "  allow: [" + list + "]" + newline}
	}
	const restOfLine, comments = `[ \t]*(?:#.*)?\r?\n`, `(?:[ \t]*(?:#.*)?\r?\n)*`
	key, ways := "network.allow", [][2]string{
		{`(\ballow:[ \t]*\[)\s*\]`, "${1}" + list + "]"},
		{`(\ballow:` + comments + `[ \t]*\[)`, "${1}" + list + ", "},
		{`(\ballow:` + restOfLine + comments + `)( *)- `, "${1}" + items + "${2}- "},
		{`(\ballow:)(?:[ \t]+(?:null|~))?(` + restOfLine + `)`, "${1} [" + list + "]${2}"},
		{`(\ballow:[ \t]+)([^\s,}]+)`, "${1}[${2}, " + list + "]"},
	}
	if !source.Has(key) {
		entry := "allow: [" + list + "]"
		key, ways = "network", [][2]string{
			{`(\bnetwork:[ \t]*\{)\s*\}`, "${1}" + entry + "}"},
			{`(\bnetwork:[ \t]*\{)`, "${1}" + entry + ", "},
			{`(\bnetwork:` + restOfLine + `)(` + comments + `( +))`, "${1}${3}" + entry + newline + "${2}"},
			{`(\bnetwork:` + restOfLine + `)`, "${1}  " + entry + newline},
		}
	}
	lines := strings.SplitAfter(text, "\n")
	start := len(strings.Join(lines[:min(source.Line(key)-1, len(lines))], ""))
	var edited []string
	for _, way := range ways {
		pattern, rest := regexp.MustCompile(way[0]), text[start:]
		if at := pattern.FindStringSubmatchIndex(rest); at != nil {
			edited = append(edited, text[:start+at[0]]+string(pattern.ExpandString(nil, way[1], rest, at))+rest[at[1]:])
		}
	}
	return edited
}

// replace writes in one step, and keeps the file's mode and a symlink to it.
func replace(path, text string) error {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if info.Mode().Perm()&0o222 == 0 {
		return fmt.Errorf("%s is read-only; make it writable and try again", path)
	}
	return atomicfile.Write(path, []byte(text), info.Mode().Perm())
}
