package workspace

import (
	"archive/tar"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// mirror keeps a mount and its copy inside a sandbox alike, on back ends that can't show a host folder in
// place. Every exchange lists both sides, so its cost grows with the mount. All methods need the cell's
// building lock, and do nothing on a nil room.
type mirror struct {
	sandbox.Mount
	agreed map[string]entry // what both sides last had
}

// entry is what tells two versions of a path apart.
type entry struct {
	kind     byte
	size     int64
	modified int64
	mode     int64
	link     string
}

const mostMirrored, pathsInARequest = 200000, 1000

const mostNameBytes = 32 << 20

func entryOf(h *tar.Header) entry {
	if h.Typeflag == tar.TypeReg {
		return entry{kind: h.Typeflag, size: h.Size, modified: h.ModTime.UnixNano(), mode: h.Mode & 0o777}
	}
	return entry{kind: h.Typeflag, link: h.Linkname}
}

// differences lists the paths that are new or changed in next, and those that it lacks or has as another kind.
func differences(previous, next map[string]entry) (changed, removed []string) {
	for _, name := range slices.Sorted(maps.Keys(next)) {
		if before, known := previous[name]; !known || before != next[name] {
			changed = append(changed, name)
		}
	}
	for name, before := range previous {
		if next[name].kind != before.kind {
			removed = append(removed, name)
		}
	}
	return changed, removed
}

func (r *room) copyMountsIn(ctx context.Context) error {
	for _, mount := range r.plan.spec.Mounts {
		if mount.Claim == "" {
			m := &mirror{Mount: mount, agreed: map[string]entry{}}
			if err := m.push(ctx, r); err != nil {
				return &sandbox.Unavailable{Reason: fmt.Sprintf("copying in %s, which must fit the disk limit: %v", mount.Target, err)}
			}
			// An ro mount stays as it was when the sandbox started.
			if mount.Writable {
				r.mirrors = append(r.mirrors, m)
			}
		}
	}
	return nil
}

// exchange brings the sandbox's changes to the host, runs work there, and takes work's changes back.
func (r *room) exchange(ctx context.Context, work func() error) error {
	if err := r.pull(ctx); err != nil {
		return err
	}
	err := work()
	if r != nil && r.box.Gone() == nil {
		for _, m := range r.mirrors {
			err = errors.Join(err, r.excuse(m.push(ctx, r), "some of the host's changes have not reached "+m.Target))
		}
	}
	return err
}

// excuse turns what code can bring about, such as a folder that can't be read, into a notice. As an error it
// would also refuse the call that puts it right. The next exchange tries again.
func (r *room) excuse(err error, consequence string) error {
	if _, failed := errors.AsType[*sandbox.Failure](err); failed || errors.Is(err, ErrTooLarge) {
		r.cell.tell(fmt.Sprintf("%s: %.300s", consequence, err))
		return nil
	}
	return err
}

func (r *room) pull(ctx context.Context) error {
	if r == nil || r.box.Gone() != nil {
		return nil
	}
	for _, m := range r.mirrors {
		if err := r.excuse(m.pull(ctx, r), "some changes in "+m.Target+" can't be read, and so can't be reviewed or applied"); err != nil {
			return err
		}
	}
	return nil
}

func (m *mirror) push(ctx context.Context, r *room) error {
	root, err := os.OpenRoot(m.Source)
	if err != nil {
		return err
	}
	defer root.Close()
	headers, now, err := m.scan(root)
	changed, removed := differences(m.agreed, now)
	if err != nil || len(changed)+len(removed) == 0 {
		return err
	}
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() {
		archive := tar.NewWriter(writer)
		var err error
		for i := 0; i < len(changed) && err == nil; i++ {
			err = addFile(archive, root, headers[changed[i]])
		}
		writer.CloseWithError(errors.Join(err, archive.Close()))
	}()
	if _, err = r.box.Do(ctx, wire.Request{Op: wire.OpLoad, File: &wire.File{Path: m.Target, Paths: removed}}, reader, nil); err == nil {
		m.agreed = now
	}
	return err
}

func (m *mirror) scan(root *os.Root) (map[string]*tar.Header, map[string]entry, error) {
	headers, now := map[string]*tar.Header{}, map[string]entry{}
	err := fs.WalkDir(root.FS(), ".", func(name string, d fs.DirEntry, err error) error {
		if slices.Contains(m.HiddenDirs, name) {
			return fs.SkipDir
		}
		if name != "." && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)) {
			return nil
		}
		if err != nil || name == "." || slices.Contains(m.HiddenFiles, name) || d.Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 {
			return err
		}
		info, err := root.Lstat(name)
		if err != nil {
			return nil
		}
		link := ""
		if d.Type() == fs.ModeSymlink {
			link, _ = root.Readlink(name)
		}
		header, err := tar.FileInfoHeader(info, link)
		if err == nil {
			headers[name] = &tar.Header{Name: name, Typeflag: header.Typeflag, Size: header.Size, Mode: header.Mode & 0o777, ModTime: info.ModTime(), Linkname: link, Format: tar.FormatPAX}
			now[name] = entryOf(headers[name])
		}
		return err
	})
	return headers, now, err
}

// addFile leaves out a file that has gone or that the user can't read, as a mount shown in place would.
func addFile(archive *tar.Writer, root *os.Root, header *tar.Header) error {
	if header.Typeflag != tar.TypeReg {
		return archive.WriteHeader(header)
	}
	file, err := root.OpenFile(header.Name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return err
	}
	if err = archive.WriteHeader(header); err == nil {
		_, err = io.CopyN(archive, file, header.Size)
	}
	return err
}

// readArchive has the guest pack, and visits each entry that lies in the mount by its relative name.
func (m *mirror) readArchive(ctx context.Context, r *room, file wire.File, visit func(string, *tar.Header, io.Reader) error) error {
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() {
		_, err := r.box.Do(ctx, wire.Request{Op: wire.OpPack, File: &file}, nil, &Bounded{W: writer, Room: 2*r.plan.spec.Limits.Disk + mostMirrored<<11})
		writer.CloseWithError(err)
	}()
	archive := tar.NewReader(reader)
	for count, names := 0, 0; count < mostMirrored && names < mostNameBytes; count++ {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, reader)
			return err
		} else if err != nil {
			return err
		}
		// A name may be a slice of the entry's whole extended header, which it would keep in memory.
		header.Name, header.Linkname = strings.Clone(header.Name), strings.Clone(header.Linkname)
		names += len(header.Name) + len(header.Linkname)
		if name, inside := strings.CutPrefix("/"+header.Name, m.Target+"/"); inside && fs.ValidPath(name) {
			if err := visit(name, header, archive); err != nil {
				return err
			}
		}
	}
	return fmt.Errorf("it holds over %d entries, or over 32 MiB of names: %w", mostMirrored, ErrTooLarge)
}

func (m *mirror) pull(ctx context.Context, r *room) error {
	now, room := map[string]entry{}, r.plan.spec.Limits.Disk
	err := m.readArchive(ctx, r, wire.File{Paths: []string{m.Target}, Outline: true}, func(name string, h *tar.Header, _ io.Reader) error {
		_, _ = fmt.Sscan(h.PAXRecords[wire.OutlineSize], &h.Size)
		// A sparse file costs the sandbox nothing, and would cost the host its whole size.
		if h.Size < 0 || h.Size > room {
			return fmt.Errorf("with %s, its files are larger than the disk limit: %w", name, ErrTooLarge)
		}
		now[name], room = entryOf(h), room-h.Size
		return nil
	})
	changed, removed := differences(m.agreed, now)
	if err != nil || len(changed)+len(removed) == 0 {
		return err
	}
	root, err := os.OpenRoot(m.Source)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, name := range removed {
		_ = root.RemoveAll(name)
		delete(m.agreed, name)
	}
	var wanted []string
	for _, name := range changed {
		if now[name].kind != tar.TypeDir {
			wanted = append(wanted, path.Join(m.Target, name))
		} else if root.MkdirAll(name, 0o755) == nil {
			m.agreed[name] = now[name]
		}
	}
	var arriving int64
	for _, name := range changed {
		arriving += now[name].size
	}
	if err := r.cell.warden.expect(r.cell.tenant, arriving); err != nil {
		return err
	}
	for batch := range slices.Chunk(wanted, pathsInARequest) {
		err := m.readArchive(ctx, r, wire.File{Paths: batch}, func(name string, h *tar.Header, content io.Reader) error {
			listed, known := now[name]
			if !known || listed.kind != h.Typeflag {
				return nil
			}
			// A file may have grown since it was listed.
			if room -= max(0, h.Size-listed.size); room < 0 {
				return ErrTooLarge
			}
			if err := receive(root, name, h, content); err != nil {
				return err
			}
			m.agreed[name] = entryOf(h)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// receive writes one file or link of a hostile archive.
func receive(root *os.Root, name string, h *tar.Header, content io.Reader) error {
	if h.Typeflag != tar.TypeReg && h.Typeflag != tar.TypeSymlink {
		return nil
	}
	if err := root.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	// What is cut short must not land, or it would pass for the host's change and be sent back.
	partial := ".glovebox-" + rand.Text()
	defer func() { _ = root.Remove(partial) }()
	if err := create(root, partial, h, content); err != nil {
		return err
	}
	return errors.Join(root.RemoveAll(name), root.Rename(partial, name))
}

func create(root *os.Root, name string, h *tar.Header, content io.Reader) error {
	if h.Typeflag == tar.TypeSymlink {
		return root.Symlink(h.Linkname, name)
	}
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Chmod(fs.FileMode(h.Mode).Perm()|0o400), file.Close(), root.Chtimes(name, h.ModTime, h.ModTime))
}
