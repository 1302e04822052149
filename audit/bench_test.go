package audit

import (
	"os"
	"path/filepath"
	"testing"
)

func BenchmarkWrite(b *testing.B) {
	b.Run("baseline-write-and-sync", func(b *testing.B) {
		f, line := must(os.Create(filepath.Join(b.TempDir(), "f"))), make([]byte, 600)
		defer f.Close()
		for b.Loop() {
			must(f.Write(line))
			must(0, syncData(f))
		}
	})
	run := func(name string, f func(*testing.B, *Writer)) {
		b.Run(name, func(b *testing.B) {
			w := newWriter(Dir(b.TempDir()), Options{})
			call(w, "first")
			b.ResetTimer()
			f(b, w)
			shut(b, w)
		})
	}
	each := func(f func(*Writer)) func(*testing.B, *Writer) {
		return func(b *testing.B, w *Writer) {
			for b.Loop() {
				f(w)
			}
		}
	}
	run("commit", each(func(w *Writer) { must(w.Commit(decision("c"))) }))
	run("append", each(func(w *Writer) { must(w.Append(outcome("c"))) }))
	run("whole-call", each(func(w *Writer) { call(w, "c") }))
	run("commit-parallel", func(b *testing.B, w *Writer) {
		b.SetParallelism(16)
		b.RunParallel(func(pb *testing.PB) {
			for pb.Next() {
				must(w.Commit(decision("c")))
			}
		})
	})
}

func BenchmarkVerify(b *testing.B) {
	for name, sealEach := range map[string]bool{"busy": false, "a-seal-each-call": true} {
		path := b.TempDir()
		w := newWriter(Dir(path), Options{})
		for range 10000 {
			must(w.Append(decision("c")))
			must(w.Append(outcome("c")))
			if sealEach {
				w.mu.Lock()
				must(0, w.seal(w.chain, kindSeal))
				w.mu.Unlock()
			}
		}
		shut(b, w)
		records := expect(b, Dir(path), trusting(), "", "").Records
		run := func(name string, f func()) {
			b.Run(name, func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					f()
				}
				b.ReportMetric(float64(records)*float64(b.N)/b.Elapsed().Seconds(), "records/s")
			})
		}
		run(name, func() { expect(b, Dir(path), trusting(), "", "") })
		run(name+"-baseline-sha256", func() { digestOf(must(os.ReadFile(filepath.Join(path, must(Dir(path).List())[0])))) })
	}
}
