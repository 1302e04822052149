package mirror

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/glovebox-mcp/glovebox/internal/paths"
	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

const (
	mostEntries          = 500_000
	mostNameBytes        = 64 << 20
	longestName, deepest = 4096 + 256, 128
	// partial is where a file arrives. What is cut short must not land, or it would pass for the host's change.
	partial = ".glovebox-arriving"
)

var errTooMany = &sandbox.Failure{
	Message: fmt.Sprintf("it holds over %d entries, or over %d MiB of names", mostEntries, mostNameBytes>>20),
}

// read has the guest pack some paths, and visits each entry that lies in the mirror.
func (p *pull) read(ctx context.Context, names []string, outline bool, visit func(string, *tar.Header, io.Reader) error) error {
	request := &wire.File{Outline: outline, Except: p.Except}
	for _, name := range names {
		request.Paths = append(request.Paths, path.Join(p.Target, name))
	}
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() {
		_, err := p.guest(ctx, wire.Request{Op: wire.OpPack, File: request}, nil, writer)
		writer.CloseWithError(err)
	}()
	archive := tar.NewReader(reader)
	for count, nameBytes := 0, 0; count < mostEntries && nameBytes < mostNameBytes; count++ {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, reader)
			return err
		} else if err != nil {
			return err
		}
		// A name may be a slice of the entry's whole extended header, which it would keep in memory.
		header.Linkname = strings.Clone(header.Linkname)
		nameBytes += len(header.Name) + len(header.Linkname)
		name, inside := paths.Cut("/"+header.Name, p.Target)
		known := header.Typeflag == tar.TypeReg || header.Typeflag == tar.TypeDir || header.Typeflag == tar.TypeSymlink
		if inside && name == "" {
			err = visit(".", header, archive)
		} else if inside && known && len(header.Linkname) <= longestName && valid(name) && name != partial && !p.excepts(name) {
			err = visit(name, header, archive)
		}
		if err != nil {
			return err
		}
	}
	return errTooMany
}

func (p *pull) makeFolder(name string) error {
	if info, err := p.root.Lstat(name); err != nil || !info.IsDir() {
		if err := errors.Join(p.root.RemoveAll(name), p.root.Mkdir(name, 0o700), p.give(name)); err != nil {
			return err
		}
	}
	if err := p.root.Chmod(name, fs.FileMode(p.now[name].mode)); err != nil {
		return err
	}
	p.agree(name, p.now[name])
	return nil
}

func (p *pull) give(name string) error {
	if p.Owner < 0 {
		return nil
	}
	return p.root.Lchown(name, p.Owner, p.Owner)
}

func (p *pull) receive(name string, h *tar.Header, content io.Reader) error {
	_ = p.root.Remove(partial)
	err := p.create(h, content)
	if err == nil && p.agreed[name].kind == tar.TypeDir {
		err = p.root.RemoveAll(name)
	}
	if err == nil {
		err = errors.Join(p.give(partial), p.root.Rename(partial, name))
	}
	if err != nil {
		_ = p.root.Remove(partial)
		return err
	}
	p.agree(name, entry{entryOf(h).version, p.now[name].used})
	return nil
}

func (p *pull) create(h *tar.Header, content io.Reader) error {
	if h.Typeflag == tar.TypeSymlink {
		return p.root.Symlink(h.Linkname, partial)
	}
	file, err := p.root.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(
		err,
		file.Chmod(fs.FileMode(h.Mode).Perm()|0o400),
		file.Close(),
		p.root.Chtimes(partial, h.ModTime, h.ModTime),
	)
}
