package audit

import (
	"errors"
	"fmt"
	"io/fs"
	"time"
)

const pruneEvery = time.Hour

// prune applies Retain to every chain of the volume, if that is due, and
// records what it did and what it could not do. Writer.maintenance is held.
func (w *Writer) prune() {
	now := time.Now()
	if w.opts.Retain <= 0 || now.Sub(w.pruned) < pruneEvery {
		return
	}
	w.pruned = now
	chains, _, err := listChains(w.opts.Volume)
	if err != nil {
		w.notePruning(&Record{Type: typePrune, Reason: err.Error()})
	}
	for _, c := range chains {
		removed, err := w.pruneChain(c, now)
		r := Record{Type: typePrune, Name: c.id, Count: int64(removed)}
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // else another server got there first
			r.Reason = err.Error()
		}
		if r.Count > 0 || r.Reason != "" {
			w.notePruning(&r) // the marker is the proof; this is for people
		}
	}
}

func (w *Writer) notePruning(r *Record) {
	_, err := w.Append(r)
	w.report("prune", err)
}

// pruneChain removes a chain's expired segments, oldest first, and returns how many records went.
func (w *Writer) pruneChain(c *chainFiles, now time.Time) (uint64, error) {
	v, cutoff := w.opts.Volume, stamp(now.Add(-w.opts.Retain))
	if len(c.segments) == 0 || c.began() >= cutoff {
		return 0, nil
	}
	old, err := latestMarker(v, c)
	if err != nil {
		return 0, err
	}
	// Damage is evidence, and a marker must not vouch for it. Signatures are
	// left to Verify, which has the old keys: the marker carries the last seal.
	var report Report
	walk := newWalker(c.id, nil, &report)
	marker := walk.resume(old)
	before := marker
	var damage error
	for i, p := range c.segments {
		if p.number <= marker.Segment {
			continue
		}
		final := i == len(c.segments)-1
		expired, err := hasExpired(v, p.name, final, cutoff, now)
		if err != nil {
			return 0, err
		}
		if !expired {
			break
		}
		if err := walk.file(v, p, final); err != nil {
			return 0, err
		}
		if !report.OK() {
			damage = fmt.Errorf("kept as evidence: %s", report.Problems[0])
			break
		}
		marker.Segment, marker.Seq, marker.Hash = p.number, walk.seq, walk.hash.String()
		marker.Through, marker.Seal = string(walk.time), walk.checkpoint
	}

	var spent []part
	if marker.Segment > before.Segment {
		key, err := w.signer(0)
		if err != nil {
			return 0, err
		}
		marker.Time = stamp(now)
		f, err := createWith(v, markerName(c.id, marker.Segment), []byte(marker.sign(key)+"\n"))
		if err != nil {
			return 0, err
		}
		f.Close()
		spent = append(spent, c.markers...)
	}
	for _, p := range c.segments {
		// Nobody has checked an earlier marker's signature, so on its word alone nothing young goes.
		if p.number <= before.Segment {
			if expired, _ := hasExpired(v, p.name, false, cutoff, now); !expired {
				continue
			}
		}
		spent = append(spent, p)
	}
	for _, p := range spent {
		if p.number <= marker.Segment {
			if err := v.Remove(p.name); err != nil && !errors.Is(err, fs.ErrNotExist) {
				damage = errors.Join(damage, err)
			}
		}
	}
	return marker.Seq - before.Seq, damage
}

// hasExpired says whether a segment is past the cutoff and will never be written again.
func hasExpired(v Volume, name string, final bool, cutoff string, now time.Time) (bool, error) {
	last, found, err := lastFrame(v, name, "")
	if err != nil || !found {
		return !found && !final && err == nil, err
	}
	if string(last.time) >= cutoff {
		return false, nil
	}
	return !final || last.closes() || string(last.time) < stamp(now.Add(-deadAfter)), nil
}

// closes says whether f is a chain's closing seal.
func (f *frame) closes() bool {
	if string(f.kind) != typeSeal {
		return false
	}
	s, err := parseStatement(string(f.first("seal")))
	return err == nil && s.Kind == kindClose
}
