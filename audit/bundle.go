package audit

import (
	"archive/zip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
)

var errReadOnly = errors.New("an exported bundle is read-only")

// A bundle is the Volume inside an export.
type bundle struct {
	io.Closer
	files   map[string]*zip.File
	missing []string // listed in its report, but absent
}

// OpenExport opens what Export wrote, for Verify and Read. The Volume is also
// an io.Closer. The keys come from the bundle itself: they prove who wrote it
// only if they match keys that were had another way.
func OpenExport(path string) (v Volume, jwks []byte, err error) {
	z, err := zip.OpenReader(path)
	if err != nil {
		return nil, nil, fmt.Errorf("open the bundle %s: %w", path, err)
	}
	b := &bundle{Closer: z, files: map[string]*zip.File{}}
	jwks, err = b.load(z.File)
	if err != nil {
		z.Close()
		return nil, nil, fmt.Errorf("%s is not an audit bundle: %w", path, err)
	}
	return b, jwks, nil
}

func (b *bundle) load(files []*zip.File) (jwks []byte, err error) {
	for _, f := range files {
		// Another unzipper might show the twin that was not verified.
		if b.files[f.Name] != nil {
			return nil, fmt.Errorf("it holds %q twice", f.Name)
		}
		b.files[f.Name] = f
	}
	report, err := b.read(reportFile)
	if err != nil {
		return nil, err
	}
	var m manifest
	if json.Unmarshal(report, &m) != nil || m.Version != version {
		return nil, fmt.Errorf("%s is not of format version %d", reportFile, version)
	}
	b.missing = slices.DeleteFunc(m.Files, func(name string) bool { return b.files[name] != nil })
	return b.read(keysFile)
}

func (b *bundle) read(name string) ([]byte, error) {
	f, err := b.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, 64<<20))
}

func (b *bundle) Create(string) (Segment, error) { return nil, errReadOnly }
func (b *bundle) Remove(string) error            { return errReadOnly }
func (b *bundle) List() ([]string, error)        { return slices.Collect(maps.Keys(b.files)), nil }

func (b *bundle) Open(name string) (io.ReadSeekCloser, error) {
	f := b.files[name]
	if f == nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	return &zipEntry{file: f}, nil
}

// A zipEntry seeks in compressed data by reading it again.
type zipEntry struct {
	file   *zip.File
	stream io.ReadCloser
	offset int64
}

func (e *zipEntry) Read(p []byte) (n int, err error) {
	if e.stream == nil {
		e.stream, err = e.file.Open()
		if err != nil {
			return 0, err
		}
		if _, err := io.CopyN(io.Discard, e.stream, e.offset); err != nil {
			return 0, err
		}
	}
	n, err = e.stream.Read(p)
	e.offset += int64(n)
	return n, err
}

func (e *zipEntry) Seek(offset int64, whence int) (int64, error) {
	switch whence {
	case io.SeekCurrent:
		offset += e.offset
	case io.SeekEnd:
		offset += int64(e.file.UncompressedSize64)
	}
	if offset < 0 {
		return 0, fs.ErrInvalid
	}
	e.offset = offset
	return offset, e.Close()
}

func (e *zipEntry) Close() error {
	stream := e.stream
	e.stream = nil
	if stream == nil {
		return nil
	}
	return stream.Close()
}
