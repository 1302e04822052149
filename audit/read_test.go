package audit

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestReadMergesChainsByTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, start := newDisk(), time.Now()
		writers := []*Writer{newWriter(d, Options{SegmentBytes: 1}), newWriter(d, Options{}), newWriter(d, Options{})}
		var want []string
		for i, n := range []int{0, 1, 0, 0, 2, 1, 2, 0} {
			must(writers[n].Append(outcome(fmt.Sprint(i))))
			want = append(want, fmt.Sprint("outcome:", i))
			time.Sleep(400 * time.Millisecond)
		}
		for _, w := range writers {
			shut(t, w)
		}
		if got := read(d, Filter{}); got != strings.Join(want, " ") {
			t.Errorf("got %s", got)
		}
		if got := read(
			d,
			Filter{Since: start.Add(800 * time.Millisecond), Until: start.Add(2 * time.Second)},
		); got != strings.Join(
			want[2:5],
			" ",
		) {
			t.Errorf("the period holds %s", got)
		}
		for r := range Read(d, Filter{Type: typeSeal}) {
			if r.Seq != 2 || r.Seal == "" {
				t.Errorf("the first seal is %+v", r)
			}
			break
		}
		if got := must(Checkpoints(d)); len(got) != 3 || must(parseStatement(got[0])).Kind != kindClose {
			t.Errorf("checkpoints: %q", got)
		}
	})
}

func TestFilters(t *testing.T) {
	d := newDisk()
	w := newWriter(d, Options{})
	for _, r := range []*Record{
		{Call: "1", Tool: "read_file", Caller: &Caller{Subject: `zoë "z"`}, Args: json.RawMessage(`{"path":"/workspace/data/a.csv"}`)},
		{Call: "2", Status: "failed", Refused: []string{"b.test:443"}, Reported: &Reported{Effects: &Effects{Created: []string{"data-old/x"}}}},
		{Call: "3", Egress: &Egress{Host: "a.test", Port: 8443}, Reason: "read_file failed"},
		{Call: "4", Files: []File{{Path: "/workspace/data/b"}}, Args: json.RawMessage(`{"url":"https://b.test/x"}`)},
	} {
		r.Type = "x"
		must(w.Append(r))
	}
	shut(t, w)
	for f, want := range map[Filter]string{
		{Call: "3"}: "x:3", {Tool: "read_file"}: "x:1", {Subject: `zoë "z"`}: "x:1", {Status: "failed"}: "x:2", {Type: "y"}: "",
		{Path: "/workspace/data/"}: "x:1 x:4", {Path: "data-old"}: "x:2", {Path: "/"}: "x:1 x:2 x:4", {Path: "data", Tool: "read_file"}: "x:1",
		{Host: "B.test"}: "x:2 x:4", {Host: "a.test:8443"}: "x:3", {Host: "a.test:443"}: "", {Host: "test"}: "",
	} {
		if got := read(d, f); got != want {
			t.Errorf("%+v: got %q, want %q", f, got, want)
		}
	}
}

func TestReadGoesOnAfterDamage(t *testing.T) {
	d, _ := sample(t, 1, Options{})
	name := d.names()[0]
	d.set(name, append(slices.Insert(d.lines(name), 3, "junk\n"), `{"v":1,"torn`)...)
	var got []string
	for r, err := range Read(d, Filter{}) {
		if err != nil {
			r = &Record{Type: err.Error()}
		}
		got = append(got, r.Type)
	}
	if len(got) != 3 || !strings.HasPrefix(got[1], name+":4:") || got[2] != "outcome" {
		t.Errorf("got %q", got)
	}
}

func TestTailYieldsEachLineOnce(t *testing.T) {
	whole, _ := sample(t, 4, Options{SegmentBytes: 1200})
	d, seen, want := newDisk(), "", ""
	tail := NewTail(d)
	for _, name := range whole.names() {
		data := string(whole.files[name].data)
		want += data
		for size := 0; size < len(data)+300; size += 300 {
			d.set(name, data[:min(size, len(data))])
			err := tail.Next(func(file string, offset int64, line []byte) {
				seen += string(line) + "\n"
				if !bytes.HasPrefix(d.files[file].data[offset:], line) {
					t.Errorf("%s has another line at %d", file, offset)
				}
			})
			if err != nil {
				t.Fatal(err)
			}
		}
	}
	if seen != want {
		t.Errorf("got\n%s", seen)
	}
}

// unpack opens a bundle, after passing each of its files through edit. An empty result drops the file.
func unpack(t *testing.T, data []byte, edit func(name, text string) string) (Volume, string) {
	var out bytes.Buffer
	z := zip.NewWriter(&out)
	for _, f := range must(zip.NewReader(bytes.NewReader(data), int64(len(data)))).File {
		if text := edit(f.Name, string(must(io.ReadAll(must(f.Open()))))); text != "" {
			must(io.WriteString(must(z.Create(f.Name)), text))
		}
	}
	path := filepath.Join(t.TempDir(), "bundle.zip")
	if z.Close() != nil || os.WriteFile(path, out.Bytes(), 0o600) != nil {
		t.Fatal("can't write the bundle")
	}
	v, jwks, err := OpenExport(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { v.(io.Closer).Close() })
	return v, string(jwks)
}

func TestExport(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, start := newDisk(), time.Now()
		w := newWriter(d, Options{})
		var receipts []string
		for _, id := range []string{"a", "b", "c", "d"} { // a file for each
			receipts = append(receipts, call(w, id))
			time.Sleep(2 * day)
		}
		shut(t, w)
		var zipped bytes.Buffer
		if r := must(Export(&zipped, d, start.Add(day), start.Add(5*day), trusting(), []byte("KEYS"))); !r.OK() {
			t.Fatal(r.Problems)
		}
		same := func(_, text string) string { return text }
		v, jwks := unpack(t, zipped.Bytes(), same)
		if got := read(
			v,
			Filter{Type: "decision"},
		); got != "decision:b decision:c" || jwks != "KEYS" ||
			len(must(Checkpoints(v))) != 1 {
			t.Errorf("the bundle holds %s and %s", got, jwks)
		}
		expect(t, v, trusting(receipts[1:3]...), "", "only from this file on")
		expect(t, v, trusting(receipts[0]), "the bundle does not hold", "*")

		v, _ = unpack(t, zipped.Bytes(), func(_, text string) string { return strings.Replace(text, "ada", "bob", 1) })
		expect(t, v, trusting(), "altered", "*")
		v, _ = unpack(t, zipped.Bytes(), func(name, text string) string {
			if name == d.names()[2] {
				return ""
			}
			return text
		})
		expect(t, v, trusting(), "the bundle lacks", "*")

		pruneNow(t, d, 7*day)
		delete(d.files, d.names()[2])
		zipped.Reset()
		must(Export(&zipped, d, time.Time{}, time.Time{}, trusting(), []byte("KEYS")))
		v, _ = unpack(t, zipped.Bytes(), same)
		expect(t, v, trusting(), "the file is missing", "")
		if report := string(
			must(v.(*bundle).read(reportFile)),
		); !strings.Contains(report, "are pruned") ||
			!strings.Contains(report, "the file is missing") {
			t.Errorf("the report hides a gap: %s", report)
		}
	})
}
