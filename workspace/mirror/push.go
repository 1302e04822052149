package mirror

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"syscall"

	"github.com/glovebox-mcp/glovebox/internal/tree"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// Push sends the host's changes to the sandbox. It lists the whole source, so its cost grows with that.
func (m *Mirror) Push(ctx context.Context, guest Guest) error {
	root, err := os.OpenRoot(m.Source)
	if err != nil {
		return err
	}
	defer root.Close()
	headers, err := m.scan(root)
	if err != nil {
		return err
	}
	var changed, removed []string
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		if m.agreed[name].version != entryOf(headers[name]).version {
			changed = append(changed, name)
		}
	}
	for name, before := range m.agreed {
		if headers[name] == nil || headers[name].Typeflag != before.kind {
			removed = append(removed, name)
		}
	}
	if len(changed)+len(removed) == 0 {
		return nil
	}
	request, prefix := wire.Request{Op: wire.OpLoad, File: &wire.File{Path: m.Target, Paths: removed}}, ""
	if !m.Mount {
		request, prefix = wire.Request{Op: wire.OpUnpack, File: &wire.File{Path: m.Target}}, m.Target[1:]
	}
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() {
		archive := tar.NewWriter(writer)
		var err error
		for i := 0; i < len(changed) && err == nil; i++ {
			err = addFile(archive, root, *headers[changed[i]], prefix)
		}
		writer.CloseWithError(errors.Join(err, archive.Close()))
	}()
	if _, err = guest(ctx, request, reader, nil); err != nil {
		return err
	}
	for _, name := range removed {
		m.forget(name)
	}
	for _, name := range changed {
		m.agree(name, entryOf(headers[name]))
	}
	return nil
}

// Adopt takes the source as the last state that both sides had, for a sandbox that another server filled.
func (m *Mirror) Adopt() error {
	m.whole = true
	if m.Source == "" {
		return nil
	}
	root, err := os.OpenRoot(m.Source)
	if err != nil {
		return err
	}
	defer root.Close()
	headers, err := m.scan(root)
	for name, header := range headers {
		m.agree(name, entryOf(header))
	}
	return err
}

// scan leaves out what the user can't read, as a mount shown in place would. It changes no mode, since the source
// may be the user's own folder.
func (m *Mirror) scan(root *os.Root) (map[string]*tar.Header, error) {
	headers := map[string]*tar.Header{}
	return headers, m.scanFolder(root, ".", headers)
}

func (m *Mirror) scanFolder(root *os.Root, dir string, headers map[string]*tar.Header) error {
	var infos []fs.FileInfo
	folder, err := root.OpenFile(dir, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err == nil {
		infos, err = folder.Readdir(0)
		folder.Close()
	}
	if err != nil && (dir == "." || !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission)) {
		return err
	}
	for _, info := range infos {
		name := path.Join(dir, info.Name())
		unreadable := !m.Mount && info.Mode()&0o400 == 0 && os.Geteuid() != 0
		if unreadable || name == partial || slices.Contains(m.Hidden, name) ||
			slices.Contains(m.Except, path.Join(m.Target, name)) {
			continue
		}
		if header := tree.Header(root, name, info); header != nil {
			headers[name] = header
		}
		if info.IsDir() {
			if err := m.scanFolder(root, name, headers); err != nil {
				return err
			}
		}
	}
	return nil
}

func addFile(archive *tar.Writer, root *os.Root, header tar.Header, prefix string) error {
	name := header.Name
	header.Name = path.Join(prefix, name)
	if header.Typeflag != tar.TypeReg {
		return archive.WriteHeader(&header)
	}
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return err
	}
	if err = archive.WriteHeader(&header); err == nil {
		_, err = io.CopyN(archive, file, header.Size)
	}
	return err
}
