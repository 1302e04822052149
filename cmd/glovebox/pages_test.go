package main

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

var (
	codeBlock    = regexp.MustCompile("(?s)```.*?```|`[^`\n]*`")
	pageLink     = regexp.MustCompile(`\]\(([^):#\s]*)(?:#([^)\s]*))?\)`)
	pageHeading  = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchors = regexp.MustCompile(`[^\pL\pN _-]`)
	citedTest    = regexp.MustCompile(`\b(?:Test|Benchmark|Fuzz)[A-Z]\w+`)
	declaredTest = regexp.MustCompile(`(?m)^func ((?:Test|Benchmark|Fuzz)\w+)\(`)
)

// repositoryFiles reads the files whose names end in suffix.
func repositoryFiles(t *testing.T, suffix string) map[string]string {
	root, files := os.DirFS(testkit.Root()), map[string]string{}
	testkit.Check(t, fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && (entry.Name() == "node_modules" || name == ".git") && entry.IsDir() {
			return fs.SkipDir
		} else if err != nil || !strings.HasSuffix(name, suffix) {
			return err
		}
		content, err := fs.ReadFile(root, name)
		files[name] = string(content)
		return err
	}))
	return files
}

func hasAnchor(page, anchor string) bool {
	return slices.ContainsFunc(pageHeading.FindAllStringSubmatch(page, -1), func(heading []string) bool {
		return strings.ReplaceAll(notInAnchors.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-") == anchor
	})
}

func TestLinksBetweenPagesResolve(t *testing.T) {
	pages := repositoryFiles(t, ".md")
	for name, page := range pages {
		for _, link := range pageLink.FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
			target := name
			if link[1] != "" {
				target = path.Join(path.Dir(name), link[1])
			}
			if _, err := fs.Stat(os.DirFS(testkit.Root()), target); err != nil {
				t.Errorf("%s links to %s, which does not exist", name, target)
			} else if linked, isPage := pages[target]; isPage && link[2] != "" && !hasAnchor(linked, link[2]) {
				t.Errorf("%s links to #%s, which is no heading of %s", name, link[2], target)
			}
		}
	}
}

func TestTestsThatPagesCiteExist(t *testing.T) {
	declared := map[string]bool{}
	for _, source := range repositoryFiles(t, "_test.go") {
		for _, match := range declaredTest.FindAllStringSubmatch(source, -1) {
			declared[match[1]] = true
		}
	}
	for name, page := range repositoryFiles(t, ".md") {
		for _, test := range citedTest.FindAllString(page, -1) {
			if !declared[test] {
				t.Errorf("%s cites %s, which does not exist", name, test)
			}
		}
	}
}
