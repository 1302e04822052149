package microvm

import (
	"bytes"
	"context"
	"debug/elf"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// drivers are what the guest needs of a kernel, built in or as modules.
var drivers = []string{"virtio_mmio", "virtio_blk", "virtio_console", "squashfs", "ext4"}

// moduleName gives "a_b" for "dir/a-b.ko.xz", and "" for what is no module.
func moduleName(file string) string {
	if name, _, isModule := strings.Cut(filepath.Base(file), ".ko"); isModule {
		return strings.ReplaceAll(name, "-", "_")
	}
	return ""
}

// findModules gives the drivers that the kernel lacks, each after those that it depends on. It needs no
// modules.dep, which a package that was only unpacked doesn't have.
func findModules(ctx context.Context, source Source) ([]module, error) {
	dir := source.Modules
	if dir == "" {
		kernel, _ := filepath.EvalSymlinks(source.Kernel)
		_, version, _ := strings.Cut(filepath.Base(kernel), "-")
		dir = filepath.Join(filepath.Dir(kernel), "..", "lib", "modules", version)
	}
	builtIn, err := os.ReadFile(filepath.Join(dir, "modules.builtin"))
	if err != nil {
		return nil, fmt.Errorf("finding the kernel's modules: %w; name their folder with --modules", err)
	}
	have, files := map[string]bool{"": true}, map[string]string{}
	for line := range strings.FieldsSeq(string(builtIn)) {
		have[moduleName(line)] = true
	}
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, _ fs.DirEntry, _ error) error {
		files[moduleName(name)] = filepath.Join(dir, name)
		return nil
	})
	var ordered []module
	var need func(names []string) error
	need = func(names []string) error {
		for _, name := range names {
			name = strings.ReplaceAll(name, "-", "_")
			if have[name] {
				continue
			}
			have[name] = true
			if files[name] == "" {
				return fmt.Errorf("the kernel has no %s, built in or under %s", name, dir)
			}
			content, depends, err := readModule(ctx, files[name])
			if err != nil {
				return fmt.Errorf("reading %s: %w", files[name], err)
			}
			if err := need(depends); err != nil {
				return err
			}
			ordered = append(ordered, module{name, content})
		}
		return nil
	}
	err = need(drivers)
	// ext4 asks for this one as it mounts, and does not list it as a dependency.
	const checksum = "crc32c_generic"
	if err == nil && files[checksum] != "" {
		err = need([]string{checksum})
	}
	return ordered, err
}

func readModule(ctx context.Context, file string) (content []byte, depends []string, err error) {
	if program := map[string]string{".xz": "xz", ".zst": "zstd", ".gz": "gzip"}[filepath.Ext(file)]; program != "" {
		content, err = exec.CommandContext(ctx, program, "-dc", "--", file).Output()
	} else {
		content, err = os.ReadFile(file)
	}
	if err != nil {
		return nil, nil, err
	}
	object, err := elf.NewFile(bytes.NewReader(content))
	if err != nil {
		return nil, nil, err
	}
	if section := object.Section(".modinfo"); section != nil {
		var facts []byte
		facts, err = section.Data()
		for fact := range strings.SplitSeq(string(facts), "\x00") {
			if list, found := strings.CutPrefix(fact, "depends="); found {
				depends = strings.Split(list, ",")
			}
		}
	}
	return content, depends, err
}
