package view

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"

	hostile "github.com/glovebox-mcp/glovebox/internal/tree"
)

// DisarmedSuffix is added to the name of what git must not obey.
const DisarmedSuffix = ".untrusted"

// gitScripts are the folders of a repository that hold commands.
var gitScripts = set(`hooks rebase-merge`)

// gitFormats are the settings without which git misreads a repository.
var gitFormats = regexp.MustCompile(`(?im)^\s*(objectformat\s*=\s*sha256|refstorage\s*=\s*reftable)\s*$`)

// DisarmGit renames all below dir that could make git run a program or write elsewhere: each repository's settings,
// hooks and links, and each .git that points to another folder. It lists their old paths. Nothing else may be
// writing in dir.
func DisarmGit(dir string) (renamed []string, err error) {
	armed, walkErr := findArmed(dir)
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	// What a folder holds goes before the folder does.
	for _, rel := range slices.Backward(armed) {
		harmless := rel + DisarmedSuffix
		for _, taken := root.Lstat(harmless); taken == nil; _, taken = root.Lstat(harmless) {
			harmless += DisarmedSuffix
		}
		if renameErr := root.Rename(rel, harmless); renameErr != nil {
			// A name may be too long to add to.
			err = errors.Join(err, root.RemoveAll(rel))
		} else if path.Base(rel) == "config" {
			err = errors.Join(err, keepGitFormat(root, harmless, rel))
		}
	}
	slices.Sort(armed)
	return armed, errors.Join(walkErr, err)
}

func findArmed(dir string) (armed []string, err error) {
	var suspects []hostile.Entry
	hasHead, hasObjects := map[string]bool{}, map[string]bool{}
	err = hostile.Walk(dir, func(entry hostile.Entry) error {
		name, parent := fold(entry.Name()), path.Dir(entry.Path)
		switch name {
		case "head":
			hasHead[parent] = true
		case "objects", "commondir":
			hasObjects[parent] = true
		}
		if name == ".git" || gitSettings[name] || gitScripts[name] || entry.Mode().Type() == fs.ModeSymlink {
			suspects = append(suspects, entry)
		}
		return nil
	})
	// Git knows a repository by what it holds, whatever its name.
	isRepository := func(rel string) bool { return hasHead[rel] && hasObjects[rel] || fold(path.Base(rel)) == ".git" }
	for _, entry := range suspects {
		name, parent := fold(entry.Name()), path.Dir(entry.Path)
		obeyed := name == ".git" && !entry.IsDir() || (gitSettings[name] || gitScripts[name]) && isRepository(parent)
		for ; entry.Mode().Type() == fs.ModeSymlink && parent != "." && !obeyed; parent = path.Dir(parent) {
			obeyed = isRepository(parent)
		}
		if obeyed {
			armed = append(armed, entry.Path)
		}
	}
	return armed, err
}

// keepGitFormat writes a config with only the old one's formats, if it names any.
func keepGitFormat(root *os.Root, old, config string) error {
	const longest = 1 << 20
	if info, err := root.Lstat(old); err != nil || !info.Mode().IsRegular() {
		return err
	}
	file, err := root.Open(old)
	if err != nil {
		return err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, longest))
	formats := gitFormats.FindAllSubmatch(content, -1)
	if err != nil || len(formats) == 0 {
		return err
	}
	text := "[core]\n\trepositoryformatversion = 1\n[extensions]\n"
	for _, format := range formats {
		text += "\t" + string(format[1]) + "\n"
	}
	return root.WriteFile(config, []byte(text), 0o600)
}
