package microvm

import (
	"archive/tar"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// Source is what a machine is made from.
type Source struct {
	// Kernel is an x86-64 kernel's file. Modules is its modules' folder, by default found from the file's name.
	Kernel, Modules string
	// Image names a container image, and Export writes its files as a tar archive.
	Image  string
	Export func(io.Writer) (env []string, digest string, err error)
}

// Build puts in dir what the back end boots. It needs no privilege, and unpacks nothing of the image on the host.
// Machines that are running keep the files that they started from.
func Build(ctx context.Context, dir string, source Source) error {
	kernel, err := os.ReadFile(source.Kernel)
	if err != nil {
		return err
	}
	const magicAt = 0x202
	if len(kernel) < magicAt+4 || string(kernel[magicAt:magicAt+4]) != "HdrS" && string(kernel[:4]) != "\x7fELF" {
		return fmt.Errorf("%s is not an x86-64 Linux kernel; name a file such as /boot/vmlinuz-VERSION", source.Kernel)
	}
	built := manifest{Image: source.Image}
	if built.Modules, err = findModules(ctx, source); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	work, err := os.MkdirTemp(dir, "build-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	if built.Env, built.Digest, err = writeDisk(ctx, filepath.Join(work, diskFile), source); err != nil {
		return err
	}
	encoded, _ := json.Marshal(built)
	if err := errors.Join(
		os.WriteFile(filepath.Join(work, kernelFile), kernel, 0o644),
		os.WriteFile(filepath.Join(work, manifestFile), encoded, 0o644),
	); err != nil {
		return err
	}
	for _, name := range []string{diskFile, kernelFile, manifestFile} {
		// The VMM may be another user, whatever the umask.
		if err := errors.Join(
			os.Chmod(filepath.Join(work, name), 0o644),
			os.Rename(filepath.Join(work, name), filepath.Join(dir, name)),
		); err != nil {
			return err
		}
	}
	return nil
}

// writeDisk leaves the disk uncompressed, so that all machines share its pages in the host's cache and spend no
// time on them.
func writeDisk(ctx context.Context, target string, source Source) (env []string, digest string, err error) {
	stderr := &sandbox.LastWords{}
	packer := exec.CommandContext(
		ctx,
		"sqfstar",
		"-quiet",
		"-no-progress",
		"-noI",
		"-noD",
		"-noF",
		"-no-xattrs",
		"-no-duplicates",
		"-root-mode",
		"755",
		"-mem",
		"256M",
		target,
	)
	packer.Stderr = stderr
	input, err := packer.StdinPipe()
	if err == nil {
		err = packer.Start()
	}
	if err != nil {
		return nil, "", fmt.Errorf("making the root disk needs sqfstar, of squashfs-tools 4.5 or later: %w", err)
	}
	files, exported := io.Pipe()
	adapted := make(chan error)
	go func() {
		err := adapt(files, input)
		files.CloseWithError(err)
		adapted <- errors.Join(err, input.Close())
	}()
	env, digest, exportErr := source.Export(exported)
	exported.CloseWithError(exportErr)
	err = errors.Join(<-adapted, packer.Wait())
	if exportErr != nil || err != nil {
		return nil, "", errors.New(
			stderr.After(fmt.Sprintf("making the root disk from %s: %v", source.Image, cmp.Or(exportErr, err))),
		)
	}
	return env, digest, nil
}

// adapt copies an image's archive, with an empty folder or file wherever the guest will mount one.
func adapt(image io.Reader, disk io.Writer) error {
	points := map[string]byte{}
	for _, name := range wire.MachineMountPoints {
		points[name] = tar.TypeDir
	}
	for name := range sandbox.SystemFiles(sandboxUser, sandboxUser) {
		points[name] = tar.TypeReg
	}
	covered := func(name string) bool {
		for name = path.Clean("/" + name); name != "/" && points[name] == 0; {
			name = path.Dir(name)
		}
		return name != "/"
	}
	from, to := tar.NewReader(image), tar.NewWriter(disk)
	missing := maps.Clone(points)
	for name := range points {
		for dir := path.Dir(name); dir != "/"; dir = path.Dir(dir) {
			missing[dir] = tar.TypeDir
		}
	}
	for {
		header, err := from.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		name := path.Clean("/" + header.Name)
		if name == "/" || covered(name) || header.Typeflag == tar.TypeLink && covered(header.Linkname) {
			continue
		}
		if missing[name] != 0 && header.Typeflag != tar.TypeDir {
			return fmt.Errorf("its %s is not a folder", name)
		}
		delete(missing, name)
		if err := to.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.Copy(to, from); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(missing)) {
		if err := to.WriteHeader(
			&tar.Header{Name: strings.TrimPrefix(name, "/"), Typeflag: missing[name], Mode: 0o755},
		); err != nil {
			return err
		}
	}
	_, err := io.Copy(io.Discard, image)
	return errors.Join(err, to.Close())
}
