//go:build unix

package view

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// populate writes files, twenty to a folder, three levels down.
func populate(t testing.TB, d tree, files, size int) {
	text, old := strings.Repeat("x", size), time.Now().Add(-time.Hour)
	for i := range files {
		rel := fmt.Sprintf("src/%d/%d/%d.go", i/500, i/20, i)
		d.edit(t, rel+"="+text)
		must(t, os.Chtimes(d.at(rel), old, old))
	}
}

// BenchmarkOpenCopy times a copy of 20,000 files (200 MB) beside cp -r.
func BenchmarkOpenCopy(b *testing.B) {
	host := newTree(b)
	populate(b, host, 20_000, 10_000)
	var ours, cp time.Duration
	for b.Loop() {
		dir, start := b.TempDir(), time.Now()
		must(b, exec.Command("cp", "-r", string(host), filepath.Join(dir, "cp")).Run())
		cp += time.Since(start)
		start = time.Now()
		c, err := OpenCopy(filepath.Join(dir, "copy"), string(host), Rules{})
		ours += time.Since(start)
		must(b, err)
		b.Cleanup(func() { must(b, second(c.Close())) })
	}
	b.ReportMetric(float64(ours.Nanoseconds())/float64(b.N), "ns/op")
	b.ReportMetric(float64(cp.Nanoseconds())/float64(b.N), "cp-ns/op")
	b.ReportMetric(float64(ours)/float64(cp), "x-cp")
}

// BenchmarkBeforeACall times what each call pays, in a small tree and a large one.
func BenchmarkBeforeACall(b *testing.B) {
	for _, files := range []int{20, 20_000} {
		host := newTree(b)
		populate(b, host, files, 100)
		f := open(b, host, Rules{})
		s, err := NewSurvey(string(host), Rules{})
		must(b, err)
		b.Run(fmt.Sprint("Masks/", files), func(b *testing.B) {
			for b.Loop() {
				_, err = s.Masks()
			}
			must(b, err, s.Close())
		})
		b.Run(fmt.Sprint("Follow/", files), func(b *testing.B) {
			for b.Loop() {
				err = f.Follow()
			}
			must(b, err)
		})
		b.Run(fmt.Sprint("FollowOneEdit/", files), func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				host.edit(b, fmt.Sprint("src/0/0/0.go=", i))
				must(b, f.Follow())
			}
		})
		b.Run(fmt.Sprint("Snapshot/", files), func(b *testing.B) {
			for b.Loop() {
				must(b, f.snapshot().Close())
			}
		})
	}
}
