package audit

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

const day = 24 * time.Hour

// pruneNow runs a short-lived process that keeps records for that long.
func pruneNow(t *testing.T, v Volume, retain time.Duration) {
	w := newWriter(v, Options{Retain: retain})
	call(w, "pruner")
	shut(t, w)
}

func markers(d *disk) []string {
	return slices.DeleteFunc(d.names(), func(name string) bool { return !strings.HasSuffix(name, ".pruned") })
}

func TestRetentionInALongLivedChain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDisk()
		var reg register
		w := newWriter(d, reg.attach(Options{SegmentBytes: 1, Retain: 150 * time.Minute}))
		var receipts []string
		for _, id := range []string{"a", "b", "c", "d", "e", "f"} {
			receipts = append(receipts, call(w, id))
			time.Sleep(61 * time.Minute)
			expect(t, d, reg.trusting(), "", "*")
		}
		shut(t, w)
		r := expect(t, d, reg.trusting(receipts...), "", "call a is genuine, but its record has been pruned")
		if got := read(d, Filter{Type: "decision"}); got != "decision:e decision:f" || r.Pruned == 0 || len(markers(d)) != 1 {
			t.Errorf("kept %s, pruned %d, markers %v", got, r.Pruned, markers(d))
		}

		marker := markers(d)[0]
		good := d.lines(marker)[0]
		d.set(marker, must(parseStatement(strings.TrimSpace(good))).sign(testKey(9))+"\n")
		expect(t, d, trusting(), "the marker can't be trusted", "")
		d.set(marker, receipts[5]+"\n")
		expect(t, d, trusting(), "the marker can't be trusted", "")
		d.set(marker, good[:40])
		expect(t, d, trusting(), "the file is missing", "incomplete")
		d.set(marker, good)
		delete(d.files, d.names()[1])
		expect(t, d, trusting(), "the file is missing", "")
	})
}

func TestRetentionOfOtherChains(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDisk()
		var reg register
		closed, idle := newWriter(d, reg.attach(Options{})), newWriter(d, reg.attach(Options{}))
		call(closed, "closed")
		shut(t, closed)
		call(idle, "idle")
		kept := func(id string) bool { return read(d, Filter{Call: id}) != "" }

		time.Sleep(2 * time.Hour)
		pruneNow(t, d, 0)
		pruneNow(t, d, day)
		if !kept("closed") {
			t.Fatal("pruned too early")
		}
		pruneNow(t, d, time.Hour)
		if kept("closed") || !kept("idle") {
			t.Fatal("only the closed chain may go: the other's writer could still use its file")
		}
		time.Sleep(2 * day)
		pruneNow(t, d, time.Hour)
		if kept("idle") {
			t.Fatal("a chain that is still for days stays")
		}
		expect(t, d, reg.trusting(), "", "")

		receipt := call(idle, "awake") // it was alive after all
		shut(t, idle)
		expect(t, d, reg.trusting(receipt), "", "")
	})
}

func TestRetentionDoesNotHideTampering(t *testing.T) {
	for want, damage := range map[string]func(l []string) []string{
		"the record was altered": func(l []string) []string { l[2] = strings.Replace(l[2], "ada", "bob", 1); return l },
		"the chain was cut":      func(l []string) []string { return l[:2] },
		"the last seal of what it removed is bad": func(l []string) []string {
			f, _ := parseFrame([]byte(strings.TrimSpace(l[4])))
			s := must(parseStatement(string(f.first("seal"))))
			l[4] = strings.Replace(l[4], s.text, s.sign(testKey(9)), 1)
			return rehash(l)
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			d := newDisk()
			var reg register
			w := newWriter(d, reg.attach(Options{}))
			call(w, "c")
			shut(t, w)
			d.set(d.names()[0], damage(d.lines(d.names()[0]))...)
			time.Sleep(3 * day)
			pruneNow(t, d, day)
			expect(t, d, reg.trusting(), want, "*")
		})
	}
}

func TestEachPruningFailureInTurn(t *testing.T) {
	var reg register
	old, _ := sample(t, 4, reg.attach(Options{SegmentBytes: 1200}))
	for first, reached := 0, true; reached; first++ {
		synctest.Test(t, func(t *testing.T) {
			time.Sleep(3 * day)
			d, ops := old.copyOf(false), 0
			w := newWriter(d, Options{Retain: day})
			call(w, "pruner")
			d.failWhen(func(string) bool { ops++; return ops > first })
			_ = w.Close()
			d.failWhen(nil)
			reached = ops > first
			expect(t, d.copyOf(true), reg.trusting(), "", "*")
			pruneNow(t, d, day)
			expect(t, d, reg.trusting(), "", "*")
			if got := read(d, Filter{Call: "c0"}) + read(d, Filter{Call: "c3"}); got != "" {
				t.Errorf("after a failure at %d, the next run left %s", first, got)
			}
		})
	}
}
