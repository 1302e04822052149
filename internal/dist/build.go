package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/glovebox-mcp/glovebox/internal/guestbin"
)

func runGo(p platform, args ...string) (string, error) {
	command := exec.Command("go", args...)
	command.Env, command.Stderr = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+p.os, "GOARCH="+p.arch), os.Stderr
	output, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("go %s for %s/%s: %w", args[0], p.os, p.arch, err)
	}
	return string(output), nil
}

// buildGuests returns an overlay that shows the guests to go:embed, which leaves the checkout as it is.
func buildGuests(work string, platforms []platform) (string, error) {
	replacements := map[string]string{}
	for _, p := range platforms {
		embedded := filepath.Join("internal", "guestbin", "prebuilt", "guest-"+p.arch)
		if replacements[embedded] != "" {
			continue
		}
		replacements[embedded] = filepath.Join(work, "guest-"+p.arch)
		if _, err := runGo(
			platform{"linux", p.arch},
			slices.Concat(guestbin.BuildFlags, []string{"-o", replacements[embedded], "./cmd/glovebox-guest"})...); err != nil {
			return "", err
		}
	}
	overlay := filepath.Join(work, "overlay.json")
	return overlay, os.WriteFile(overlay, encode(object{"Replace": replacements}), 0o600)
}

func buildServer(work, overlay, version string, p platform) ([]byte, error) {
	program := filepath.Join(work, p.program())
	_, err := runGo(
		p,
		"build",
		"-trimpath",
		"-buildvcs=false",
		"-overlay",
		overlay,
		"-ldflags=-s -w -X main.releaseVersion="+version,
		"-o",
		program,
		"./cmd/glovebox",
	)
	if err != nil {
		return nil, err
	}
	return os.ReadFile(program)
}

// papers are the files that go beside the program.
func papers(p platform) ([]file, error) {
	notices, err := licences(p)
	if err != nil {
		return nil, err
	}
	files := []file{{"THIRD_PARTY_NOTICES", 0o644, notices}}
	pages, _ := filepath.Glob("docs/*.*")
	for _, name := range append(pages, "CHANGELOG.md", "LICENSE", "README.md") {
		content, err := os.ReadFile(name)
		if err != nil {
			return nil, err
		}
		files = append(files, file{filepath.ToSlash(name), 0o644, content})
	}
	return files, nil
}

var licenceName = regexp.MustCompile(`(?i)^(licen[sc]e|copying|notice)[\w-]*(\.md|\.txt)?$`)

// licences gathers the terms of Go and of each module that is linked into the server or the guest.
func licences(p platform) ([]byte, error) {
	const format = "{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{else}}Go {{.Root}}{{end}}"
	var modules []string
	for target, main := range map[*platform]string{&p: "./cmd/glovebox", {"linux", p.arch}: "./cmd/glovebox-guest"} {
		listed, err := runGo(*target, "list", "-deps", "-f", format, main)
		if err != nil {
			return nil, err
		}
		modules = append(modules, strings.Split(strings.TrimSpace(listed), "\n")...)
	}
	slices.Sort(modules)
	var text []byte
	for _, module := range slices.Compact(modules) {
		name, dir, _ := strings.Cut(module, " ")
		entries, err := os.ReadDir(dir)
		if err != nil {
			return nil, fmt.Errorf("the licence of %s: %w", name, err)
		}
		for _, entry := range entries {
			if entry.IsDir() || !licenceName.MatchString(entry.Name()) {
				continue
			}
			content, err := os.ReadFile(filepath.Join(dir, entry.Name()))
			if err != nil {
				return nil, err
			}
			text = fmt.Appendf(text, "== %s: %s\n\n%s\n", name, entry.Name(), content)
		}
	}
	return text, nil
}
