package audit

import (
	"bytes"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
)

var errDisk = errors.New("injected disk failure")

// A disk is a Volume that can fail any operation and lose what was not synced.
type disk struct {
	mu     sync.Mutex
	files  map[string]*diskFile
	fail   func(op string) bool
	onSync func() // runs without the lock
	syncs  int
}

type diskFile struct {
	disk   *disk
	data   []byte
	synced int
}

func newDisk() *disk { return &disk{files: map[string]*diskFile{}} }

func (d *disk) do(op string, f func(failing bool)) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	failing := d.fail != nil && d.fail(op)
	f(failing)
	if failing {
		return errDisk
	}
	return nil
}

func (d *disk) failWhen(f func(op string) bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.fail = f
}

func (d *disk) Create(name string) (Segment, error) {
	f := &diskFile{disk: d}
	return f, d.do("create", func(failing bool) {
		if d.files[name] != nil {
			panic("created twice: " + name)
		}
		if !failing {
			d.files[name] = f
		}
	})
}

func (d *disk) Remove(name string) error {
	return d.do("remove", func(failing bool) {
		if !failing {
			delete(d.files, name)
		}
	})
}

type nopCloser struct{ io.ReadSeeker }

func (nopCloser) Close() error { return nil }

func (d *disk) Open(name string) (io.ReadSeekCloser, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.files[name] == nil {
		return nil, fs.ErrNotExist
	}
	return nopCloser{bytes.NewReader(slices.Clone(d.files[name].data))}, nil
}

func (d *disk) List() ([]string, error) { return d.names(), nil }

func (d *disk) names() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Sorted(maps.Keys(d.files))
}

func (f *diskFile) Write(p []byte) (int, error) {
	err := f.disk.do("write", func(failing bool) {
		if failing {
			p = p[:len(p)/2]
		}
		f.data = append(f.data, p...)
	})
	return len(p), err
}

func (f *diskFile) Sync() error {
	if f.disk.onSync != nil {
		f.disk.onSync()
	}
	return f.disk.do("sync", func(failing bool) {
		f.disk.syncs++
		if !failing {
			f.synced = len(f.data)
		}
	})
}

func (f *diskFile) Truncate(size int64) error {
	return f.disk.do("truncate", func(failing bool) {
		if !failing {
			f.data = f.data[:size]
		}
	})
}

func (f *diskFile) Close() error { return nil }

// copyOf returns the disk as it is, or as a power cut would leave it.
func (d *disk) copyOf(powerCut bool) *disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	c := newDisk()
	for name, f := range d.files {
		data := slices.Clone(f.data)
		if powerCut {
			data = data[:f.synced]
		}
		c.files[name] = &diskFile{disk: c, data: data, synced: len(data)}
	}
	return c
}

func (d *disk) lines(name string) []string {
	return slices.Collect(strings.Lines(string(d.files[name].data)))
}

func (d *disk) set(name string, lines ...string) {
	d.files[name] = &diskFile{disk: d, data: []byte(strings.Join(lines, ""))}
}

func testKey(n byte) ed25519.PrivateKey { return ed25519.NewKeyFromSeed(bytes.Repeat([]byte{n}, 32)) }

func trusting(anchors ...string) VerifyOptions {
	keys := map[string]ed25519.PublicKey{}
	for n := range byte(2) {
		keys[fmt.Sprint("any name ", n)] = testKey(n).Public().(ed25519.PublicKey)
	}
	return VerifyOptions{Keys: keys, Anchors: anchors}
}

func newWriter(v Volume, o Options) *Writer {
	o.Volume = v
	if o.Key == nil {
		key := testKey(0)
		o.Key = func() (ed25519.PrivateKey, error) { return key, nil }
	}
	return NewWriter(o)
}

// A register stands where the state store does.
type register struct {
	mu     sync.Mutex
	chains map[string]string
}

func (r *register) set(chain, checkpoint string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.chains == nil {
		r.chains = map[string]string{}
	}
	r.chains[chain] = checkpoint
}

func (r *register) attach(o Options) Options {
	o.Anchored = r.set
	o.Register = func(chain string) error {
		r.set(chain, "")
		return nil
	}
	return o
}

func (r *register) trusting(anchors ...string) VerifyOptions {
	r.mu.Lock()
	defer r.mu.Unlock()
	o := trusting(anchors...)
	o.Chains = maps.Clone(r.chains)
	return o
}

func decision(id string) *Record {
	return &Record{
		Type:      "decision",
		Call:      id,
		Transport: "stdio",
		Tool:      "run_code",
		Effect:    "allow",
		Rule:      "sandboxed-work",
		Caller: &Caller{
			Issuer:  "glovebox",
			Subject: "ada",
			Owner:   strings.Repeat("0f", 16),
			Grant:   json.RawMessage(`{"tools":["*"]}`),
		},
		Args:     json.RawMessage(`{"code":"print(6*7 > 1 & 2)"}`),
		ArgsHash: noDigest.String(),
		Policy:   noDigest.String(),
	}
}

func outcome(id string) *Record {
	return &Record{Type: "outcome", Call: id, Tool: "run_code", Status: "ok", OutputHash: "c0ffee", DurationMS: 1.5}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// call records one whole call and returns its receipt.
func call(w *Writer, id string) string {
	at := must(w.Commit(decision(id)))
	must(w.Append(outcome(id)))
	return must(w.Receipt(at, id, "ok", "c0ffee"))
}

func shut(t testing.TB, w *Writer) {
	t.Helper()
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
}

// expect verifies v, and wants a problem and a warning that hold those words, or none for "".
func expect(t testing.TB, v Volume, o VerifyOptions, problem, warning string) *Report {
	t.Helper()
	r := must(Verify(v, o))
	for i, found := range [][]Finding{r.Problems, r.Warnings} {
		if want := []string{problem, warning}[i]; want != "*" &&
			(want == "" && len(found) > 0 || !strings.Contains(fmt.Sprint(found), want)) {
			t.Fatalf("want problem %q and warning %q, got\n%v\n%v", problem, warning, r.Problems, r.Warnings)
		}
	}
	return r
}

// read returns the type and call of each record that f selects.
func read(v Volume, f Filter) string {
	var found []string
	for r, err := range Read(v, f) {
		found = append(found, must(r, err).Type+":"+r.Call)
	}
	return strings.Join(found, " ")
}
