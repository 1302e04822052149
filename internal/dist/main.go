// Command dist builds a release from the top of a checkout: for each platform an archive and an MCPB bundle,
// then the registry's server.json and the checksums of them all. The same source and toolchain give the same bytes.
package main

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const allPlatforms = "linux/amd64,linux/arm64,darwin/amd64,darwin/arm64,windows/amd64"

var (
	platformPattern = regexp.MustCompile(`^(linux|darwin|windows)/(amd64|arm64)$`)
	versionPattern  = regexp.MustCompile(`^\d+\.\d+\.\d+(-[0-9A-Za-z.-]+)?$`)
)

type platform struct{ os, arch string }

func (p platform) program() string {
	if p.os == "windows" {
		return "glovebox.exe"
	}
	return "glovebox"
}

// A release remembers the SHA-256 of each file that it has written to dir.
type release struct {
	version, dir string
	platforms    []platform
	sums         map[string]string
}

func main() {
	version := flag.String("version", "0.1.0", "the release's `VERSION`")
	platforms := flag.String(
		"platforms",
		allPlatforms,
		"a `LIST` of OS/ARCH; each program carries the guests of all the architectures in it",
	)
	dir := flag.String("out", "dist", "the `FOLDER` to write to")
	flag.Parse()
	r, err := newRelease(*version, *platforms, *dir)
	if err == nil {
		err = r.build()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "dist:", err)
		os.Exit(1)
	}
}

func newRelease(version, platforms, dir string) (*release, error) {
	r := &release{version: strings.TrimPrefix(version, "v"), dir: dir, sums: map[string]string{}}
	if !versionPattern.MatchString(r.version) {
		return nil, fmt.Errorf("-version: %q is not like 1.2.3", version)
	}
	for name := range strings.SplitSeq(platforms, ",") {
		parts := platformPattern.FindStringSubmatch(strings.TrimSpace(name))
		if parts == nil {
			return nil, fmt.Errorf("-platforms: %q is not like one of %s", name, allPlatforms)
		}
		r.platforms = append(r.platforms, platform{parts[1], parts[2]})
	}
	return r, nil
}

func (r *release) build() error {
	work, err := os.MkdirTemp("", "glovebox-dist-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	overlay, err := buildGuests(work, r.platforms)
	if err != nil {
		return err
	}
	for _, p := range r.platforms {
		program, err := buildServer(work, overlay, r.version, p)
		if err != nil {
			return err
		}
		if err := r.pack(p, program); err != nil {
			return err
		}
	}
	if err := r.write("server.json", r.registryEntry()); err != nil {
		return err
	}
	var sums []byte
	for _, name := range slices.Sorted(maps.Keys(r.sums)) {
		sums = fmt.Appendf(sums, "%s  %s\n", r.sums[name], name)
	}
	return r.write("SHA256SUMS", sums)
}

func (r *release) name(p platform) string {
	return fmt.Sprintf("glovebox_%s_%s_%s", r.version, p.os, p.arch)
}

func (r *release) pack(p platform, program []byte) error {
	files, err := papers(p)
	if err != nil {
		return err
	}
	files = append(files, file{p.program(), 0o755, program})
	pack, extension := tarball, ".tar.gz"
	if p.os == "windows" {
		pack, extension = zipped, ".zip"
	}
	archive, err := pack(r.name(p)+"/", files)
	if err != nil {
		return err
	}
	if err := r.write(r.name(p)+extension, archive); err != nil {
		return err
	}
	bundle, err := zipped("", append(files, file{"manifest.json", 0o644, r.manifest(p)}))
	if err != nil {
		return err
	}
	return r.write(r.name(p)+".mcpb", bundle)
}

func (r *release) write(name string, content []byte) error {
	if err := os.MkdirAll(r.dir, 0o755); err != nil {
		return err
	}
	r.sums[name] = fmt.Sprintf("%x", sha256.Sum256(content))
	fmt.Println(filepath.Join(r.dir, name))
	return os.WriteFile(filepath.Join(r.dir, name), content, 0o644)
}
