package mirror

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/glovebox-mcp/glovebox/guest/files"
	"github.com/glovebox-mcp/glovebox/internal/tree"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// localGuest is the guest's own file code, on a folder of this machine.
func localGuest(_ context.Context, request wire.Request, upload io.Reader, download io.Writer) (wire.Reply, error) {
	var in, out bytes.Buffer
	if request.Upload = upload != nil; request.Upload {
		if _, err := io.Copy(wire.DataWriter{W: &in}, upload); err != nil {
			return wire.Reply{}, err
		}
		_ = wire.WriteFrame(&in, wire.End, nil)
	}
	_ = wire.Send(&out, files.Serve(&request, wire.Pipe{Reader: &in, Writer: &out}))
	var reply wire.Reply
	if err := wire.Receive(&out, wire.MaxMessage, &reply, download); err != nil || reply.Error == "" {
		return reply, err
	}
	return reply, errors.New(reply.Error)
}

func contents(t *testing.T, dir string) map[string]string {
	all := map[string]string{}
	check(t, tree.Walk(dir, func(entry tree.Entry) error {
		target, _ := entry.In.Readlink(entry.Name())
		var content []byte
		if entry.Mode().IsRegular() {
			content, _ = entry.In.ReadFile(entry.Name())
		}
		all[entry.Path] = fmt.Sprint(entry.Mode(), target, string(content))
		return nil
	}))
	return all
}

func TestBothSidesStayAlike(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		m := &Mirror{Source: t.TempDir(), Target: t.TempDir(), Owner: -1}
		root, err := os.OpenRoot(m.Target)
		check(t, err)
		pick := func() string {
			name := []string{"a", "b", "caf\xe9"}[random.IntN(3)]
			for range random.IntN(3) {
				name += "/" + []string{"a", "b"}[random.IntN(2)]
			}
			return name
		}
		for step := range 60 {
			from, to := pick(), pick()
			// The guest's watch names real paths, never one through a link.
			if resolved, _ := filepath.EvalSymlinks(
				filepath.Dir(m.Target + "/" + to),
			); resolved != filepath.Dir(
				m.Target+"/"+to,
			) {
				to = from[:1]
			}
			if resolved, _ := filepath.EvalSymlinks(
				filepath.Dir(m.Target + "/" + from),
			); resolved != filepath.Dir(
				m.Target+"/"+from,
			) {
				from = to
			}
			// Many of these fail, as they would in a shell.
			switch random.IntN(6) {
			case 0, 1:
				_ = root.RemoveAll(to)
				_ = root.WriteFile(to, fmt.Append(nil, step), fs.FileMode(0o600|random.IntN(2)<<6))
			case 2:
				_ = root.Remove(to)
				_ = root.Mkdir(to, 0o750)
			case 3:
				_ = root.Rename(from, to)
			case 4:
				_ = root.RemoveAll(to)
			case 5:
				_ = root.RemoveAll(to)
				_ = root.Symlink(from, to)
			}
			changed := []string{filepath.Join(m.Target, nameable(from)), filepath.Join(m.Target, nameable(to))}
			_, err := m.Pull(t.Context(), localGuest, changed, 1<<30)
			check(t, err)
			if host, guest := contents(t, m.Source), contents(t, m.Target); !reflect.DeepEqual(host, guest) {
				t.Fatalf("seed %d, step %d, %q:\nhost  %q\nguest %q", seed, step, changed, host, guest)
			}
		}
		next := &Mirror{Source: m.Source, Target: t.TempDir()}
		check(t, next.Push(t.Context(), localGuest), root.Close())
		if host, guest := contents(
			t,
			m.Source,
		), contents(
			t,
			next.Target,
		); !reflect.DeepEqual(host, guest) ||
			next.Stored() != m.Stored() {
			t.Fatalf("seed %d, in a new sandbox:\nhost  %q\nguest %q", seed, host, guest)
		}
	}
}

func TestWhatDoesNotFitIsNamedAndComesLater(t *testing.T) {
	m := &Mirror{Source: t.TempDir(), Target: t.TempDir(), Owner: -1}
	m.Except = []string{m.Target + "/decoy"}
	for name, size := range map[string]int{"big": 1 << 20, "decoy": 1, "small": 1} {
		check(t, os.WriteFile(filepath.Join(m.Target, name), make([]byte, size), 0o644))
	}
	unsaved, err := m.Pull(t.Context(), localGuest, []string{m.Target}, 64<<10)
	check(t, err)
	if host := contents(
		t,
		m.Source,
	); !slices.Equal(unsaved.TooLarge, []string{m.Target + "/big"}) || len(host) != 1 || host["small"] == "" ||
		m.Used() < 1<<20 {
		t.Errorf("unsaved %v, with %d files on the host and %d bytes in use", unsaved, len(host), m.Used())
	}
	_, err = m.Pull(t.Context(), localGuest, nil, 2<<20)
	check(t, err)
	if host := contents(t, m.Source); len(host) != 2 {
		t.Errorf("with room, the host has %d files", len(host))
	}
}

func TestALyingGuestWritesNothingOutside(t *testing.T) {
	parent := t.TempDir()
	m := &Mirror{Source: filepath.Join(parent, "files"), Target: "/workspace", Owner: -1}
	check(t, os.Mkdir(m.Source, 0o755))
	liar := func(_ context.Context, _ wire.Request, _ io.Reader, download io.Writer) (wire.Reply, error) {
		archive := tar.NewWriter(download)
		for _, h := range []tar.Header{
			{Name: "workspace/up", Typeflag: tar.TypeSymlink, Linkname: ".."},
			{Name: "workspace/up/planted", Typeflag: tar.TypeReg},
			{Name: "workspace/../planted", Typeflag: tar.TypeReg},
			{Name: "workspace-2/planted", Typeflag: tar.TypeReg},
			{Name: "workspace/hard", Typeflag: tar.TypeLink, Linkname: "../planted"},
			{Name: "workspace/setuid", Typeflag: tar.TypeReg, Mode: 0o6755},
		} {
			_ = archive.WriteHeader(&h)
		}
		return wire.Reply{}, archive.Close()
	}
	_, err := m.Pull(t.Context(), liar, []string{"/workspace", "/workspace/../etc"}, 1<<20)
	check(t, err)
	got := contents(t, parent)
	delete(got, "files")
	if want := map[string]string{"files/up": "Lrwxrwxrwx..", "files/setuid": "-rwxr-xr-x"}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %q", got)
	}
}
