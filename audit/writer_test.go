package audit

import (
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestRecordsComeBackAsWritten(t *testing.T) {
	path := filepath.Join(t.TempDir(), "home", "audit")
	shut(t, newWriter(Dir(path), Options{}))
	if _, err := os.Stat(path); err == nil {
		t.Fatal("a writer with no records made its folder")
	}
	w := newWriter(Dir(path), Options{})
	in := decision("c")
	in.Reason, in.Text, in.Reported = "two\nlines,\"prev\":\"\u2028", strings.Repeat("long ", 50000), &Reported{ExitCode: new(0)}
	at := must(w.Commit(in))
	for _, bad := range []*Record{{}, {Type: "seal"}, {Type: `a"b`}, {Type: "x", Args: json.RawMessage("{")}, {Type: "x", Text: strings.Repeat("x", maxLine)}} {
		if _, err := w.Append(bad); err == nil {
			t.Errorf("accepted a bad record of type %q", bad.Type)
		}
	}
	shut(t, w)
	if _, err := w.Commit(in); !errors.Is(err, errClosed) || w.Close() != nil {
		t.Errorf("after Close: %v", err)
	}
	expect(t, Dir(path), trusting(), "", "")
	var out []*Record
	for r, err := range Read(Dir(path), Filter{}) {
		out = append(out, must(r, err))
	}
	if len(out) != 1 || !reflect.DeepEqual(out[0], in) || at.Seq != 3 || at.Hash != in.Hash || at.Bytes < len(in.Text) {
		t.Errorf("%d records came back, at %+v", len(out), at)
	}
	if info := must(
		os.Stat(filepath.Join(path, segmentName(at.Chain, 1))),
	); runtime.GOOS != "windows" &&
		info.Mode().Perm() != 0o600 {
		t.Errorf("mode %v", info.Mode())
	}
	if _, err := Dir(path).Open("../audit/" + segmentName(at.Chain, 1)); err == nil {
		t.Error("opened a path")
	}
}

func TestFileTruncatesAndNoticesDeletion(t *testing.T) {
	path := t.TempDir()
	s := must(Dir(path).Create("f"))
	defer s.Close()
	must(s.Write([]byte("good, bad")))
	if err := s.Truncate(4); err != nil {
		t.Fatal(err)
	}
	must(s.Write([]byte("!")))
	if got := must(os.ReadFile(filepath.Join(path, "f"))); string(got) != "good!" || s.Sync() != nil {
		t.Errorf("holds %q", got)
	}
	if Dir(path).Remove("f") == nil && s.Sync() == nil {
		t.Error("synced a deleted file")
	}
}

func TestSyncSealAndAnchorSchedule(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDisk()
		var anchors atomic.Int32
		w := newWriter(d, Options{Anchored: func(_, checkpoint string) {
			anchors.Add(1)
			if r := must(Verify(d.copyOf(true), trusting(checkpoint))); !r.OK() {
				t.Errorf("anchored what a power cut would lose: %v", r.Problems)
			}
		}})
		receipt := call(w, "c")
		expect(t, d.copyOf(true), trusting(receipt), "", "no outcome")
		time.Sleep(100 * time.Millisecond)
		if got := read(d.copyOf(true), Filter{}); got != "decision:c outcome:c" {
			t.Errorf("on disk after 100 ms: %s", got)
		}
		time.Sleep(900 * time.Millisecond)
		synctest.Wait()
		expect(t, d.copyOf(true), trusting(receipt), "", "")
		if w.syncTimer != nil || w.sealTimer != nil {
			t.Error("a timer runs while idle")
		}
		for range 50 {
			call(w, "more")
			time.Sleep(100 * time.Millisecond)
		}
		shut(t, w)
		if n := anchors.Load(); n < 5 || n > 7 {
			t.Errorf("anchored %d times in 6 s", n)
		}
	})
}

func TestSealsComeEveryThousandRecords(t *testing.T) {
	d, _ := sample(t, 1100, Options{})
	if r := expect(t, d, trusting(), "", ""); r.Records != 1+2200+4 {
		t.Errorf("%d records", r.Records)
	}
}

func TestCommitsShareASync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDisk()
		w := newWriter(d, Options{})
		call(w, "first")
		w.chain.segment = w.chain.segment.(*lockedSegment).Segment // as a file is
		release := make(chan struct{})
		d.syncs, d.onSync = 0, func() { <-release }
		var wg sync.WaitGroup
		for range 20 {
			wg.Go(func() { must(w.Commit(decision("c"))) })
		}
		synctest.Wait()
		close(release)
		wg.Wait()
		if d.syncs > 2 {
			t.Errorf("%d syncs for 20 commits", d.syncs)
		}
		shut(t, w)
	})
}

func TestConcurrentWritersRotateAndClose(t *testing.T) {
	v := Dir(t.TempDir())
	var wg sync.WaitGroup
	var accepted atomic.Int32
	for range 2 {
		w := newWriter(v, Options{SegmentBytes: 8 << 10})
		for g := range 8 {
			wg.Go(func() {
				for range 25 {
					if _, err := w.Commit(decision("c")); err == nil {
						accepted.Add(1)
					} else if !errors.Is(err, errClosed) {
						t.Error(err)
					}
				}
				if g == 0 { // while the others still write
					if err := w.Close(); err != nil {
						t.Error(err)
					}
				}
			})
		}
	}
	wg.Wait()
	r := expect(t, v, trusting(), "", "")
	if n := strings.Count(read(v, Filter{}), "decision"); r.Chains != 2 || n != int(accepted.Load()) {
		t.Errorf("%d chains hold %d of %d decisions", r.Chains, n, accepted.Load())
	}
}

func TestPreambleOpensEachFile(t *testing.T) {
	d := newDisk()
	w := newWriter(d, Options{SegmentBytes: 1})
	w.Preamble(Record{Type: "config", Call: "1"}, Record{Type: "policy", Call: "1"})
	must(w.Append(decision("a")))
	w.Preamble(Record{Type: "policy", Call: "2"})
	must(w.Append(decision("b")))
	shut(t, w)
	if got := read(d, Filter{}); got != "config:1 policy:1 decision:a config:1 policy:2 decision:b" || len(d.names()) != 2 {
		t.Errorf("%s in %v", got, d.names())
	}
}

// Each operation fails in turn, alone and with those after it. Whatever
// happens, and wherever the power goes, the log verifies and holds every
// decision that was acknowledged.
func TestEachFailureInTurn(t *testing.T) {
	for _, length := range []int{1, 2, 3, 12} {
		for first, reached := 0, true; reached; first++ {
			synctest.Test(t, func(t *testing.T) {
				d := newDisk()
				var reg register
				var ops int
				d.failWhen(func(string) bool { ops++; return ops > first && ops <= first+length })
				w := newWriter(d, reg.attach(Options{SegmentBytes: 1500, Retain: time.Hour}))
				w.Preamble(Record{Type: "config", Text: "x"})
				var receipts []string
				for i := range 4 {
					id := fmt.Sprint("c", i)
					if at, err := w.Commit(decision(id)); err == nil {
						receipts = append(receipts, must(w.Receipt(at, id, "ok", "c0ffee")))
						_, _ = w.Append(outcome(id))
					} else if !errors.Is(err, errDisk) {
						t.Fatalf("operation %d: %v", first, err)
					}
					expect(t, d.copyOf(true), reg.trusting(receipts...), "", "*")
					time.Sleep(600 * time.Millisecond)
				}
				d.failWhen(nil)
				reached = ops > first
				receipts = append(receipts, call(w, "recovered"))
				shut(t, w)
				expect(t, d, reg.trusting(receipts...), "", "*")
			})
		}
	}
}

func TestFullDiskRefusesAndRecoversOnTheSameChain(t *testing.T) {
	d := newDisk()
	w := newWriter(d, Options{})
	full := func(op string) bool { return op == "write" }
	for _, id := range []string{"a", "b"} {
		d.failWhen(full)
		for range 3 {
			if _, err := w.Commit(decision("refused")); !errors.Is(err, errDisk) {
				t.Fatalf("got %v", err)
			}
		}
		d.failWhen(nil)
		call(w, id)
	}
	shut(t, w)
	if r := expect(t, d, trusting(), "", ""); r.Chains != 1 || strings.Contains(read(d, Filter{}), "refused") {
		t.Errorf("%d chains: %s", r.Chains, read(d, Filter{}))
	}
}

func TestFailedSyncStartsAChainThatSaysWhy(t *testing.T) {
	d := newDisk()
	w := newWriter(d, Options{})
	first := must(w.Commit(decision("a")))
	d.failWhen(func(op string) bool { return op == "sync" })
	if _, err := w.Commit(decision("b")); err == nil {
		t.Fatal("committed without a sync")
	}
	d.failWhen(nil)
	second := must(w.Append(outcome("a")))
	shut(t, w)
	start := d.lines(segmentName(second.Chain, 1))[0]
	if second.Chain == first.Chain || !strings.Contains(start, first.Chain) || !strings.Contains(start, errDisk.Error()) {
		t.Errorf("the next chain starts with %s", start)
	}
	r := expect(t, d, trusting(must(w.Receipt(first, "a", "ok", "c0ffee"))), "", "not sealed")
	if slices.ContainsFunc(r.Warnings, func(f Finding) bool { return strings.Contains(f.Message, "no outcome") }) {
		t.Error("the outcome in the next chain was not found")
	}
}

func TestBackgroundFailuresAreReported(t *testing.T) {
	for op, want := range map[string]string{"sync": "sync the audit log", "write": "seal the audit log"} {
		synctest.Test(t, func(t *testing.T) {
			d, failures := newDisk(), make(chan error, 10)
			w := newWriter(d, Options{Failed: func(err error) { failures <- err }})
			synced, appended := must(w.Commit(decision("a"))), must(w.Append(decision("b")))
			d.failWhen(func(failing string) bool { return failing == op })
			if err := <-failures; !errors.Is(err, errDisk) || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: reported %v", op, err)
			}
			if _, err := w.Append(outcome("a")); !errors.Is(err, errDisk) {
				t.Errorf("%s: the next append gave %v", op, err)
			}
			if _, err := w.Receipt(appended, "b", "denied", ""); (err != nil) != (op == "sync") {
				t.Errorf("%s: a receipt for the appended decision gave %v", op, err)
			}
			d.failWhen(nil)
			receipts := []string{must(w.Receipt(synced, "a", "ok", "c0ffee")), call(w, "c")}
			shut(t, w)
			expect(t, d.copyOf(true), trusting(receipts...), "", "*")
		})
	}
}

func TestNoCallIsRecordedUnderAnUnrecordedPolicy(t *testing.T) {
	d := newDisk()
	w := newWriter(d, Options{})
	w.Preamble(Record{Type: "policy", Call: "1"})
	must(w.Commit(decision("a")))
	changed := Record{Type: "policy", Call: "2"}
	w.Preamble(changed)
	d.failWhen(func(op string) bool { return op == "write" })
	if _, err := w.Append(&changed); !errors.Is(err, errDisk) {
		t.Fatalf("got %v", err)
	}
	d.failWhen(nil)
	must(w.Commit(decision("b")))
	shut(t, w)
	if got := read(d, Filter{}); got != "policy:1 decision:a policy:2 decision:b" {
		t.Error(got)
	}
}

func TestNoRecordWithoutKeyOrRegistration(t *testing.T) {
	d := newDisk()
	keyErr, registerErr := errors.New("no key"), errors.New("no store")
	w := newWriter(d, Options{
		Key:      func() (ed25519.PrivateKey, error) { return testKey(0), keyErr },
		Register: func(string) error { return registerErr },
	})
	for _, cause := range []*error{&keyErr, &registerErr} {
		if _, err := w.Commit(decision("refused")); !errors.Is(err, *cause) {
			t.Fatalf("got %v, want %v", err, *cause)
		}
		*cause = nil
	}
	call(w, "c")
	shut(t, w)
	if r := expect(t, d, trusting(), "", ""); r.Chains != 1 || read(d, Filter{}) != "decision:c outcome:c" {
		t.Errorf("%d chains: %s", r.Chains, read(d, Filter{}))
	}
}
