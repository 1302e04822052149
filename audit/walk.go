package audit

import (
	"errors"
	"fmt"
	"io"
)

const (
	maxFindings = 20 // problems listed for one chain
	sealsAtOnce = 64
)

// A walker follows one chain line by line. After damage it picks up again at
// the next sound record, so one fault makes one finding.
type walker struct {
	id     string
	keys   keySet // nil leaves signatures unchecked
	report *Report
	visit  func(f *frame, line []byte) // called for each sound record

	name        string
	line        int
	seq         uint64
	hash        digest
	time        []byte
	hashUnknown bool // seq and hash say nothing about the next record
	unsealed    int
	checkpoint  string
	closed      bool
	pending     []pendingSeal
	problems    int
}

type pendingSeal struct {
	*statement
	at Finding
}

func newWalker(chain string, keys keySet, report *Report) *walker {
	return &walker{id: chain, keys: keys, report: report, hash: noDigest}
}

// resume starts after what a marker covers. It returns the marker, or for nil one that covers nothing.
func (w *walker) resume(marker *statement) statement {
	if marker == nil {
		return statement{Kind: kindPruned, Chain: w.id}
	}
	w.seq, w.hash, w.time, w.checkpoint = marker.Seq, marker.digest(), []byte(marker.Through), marker.Seal
	return *marker
}

func (w *walker) here(seq uint64, format string, a ...any) Finding {
	return Finding{Chain: w.id, File: w.name, Line: w.line, Seq: seq, Message: fmt.Sprintf(format, a...)}
}

func (w *walker) problem(seq uint64, format string, a ...any) {
	w.checkSeals() // no later seal vouches for them across a break
	w.add(w.here(seq, format, a...))
}

func (w *walker) add(f Finding) {
	w.problems++
	if w.problems == maxFindings+1 {
		f.Message = "there are more problems in this chain from here on"
	}
	if w.problems <= maxFindings+1 {
		w.report.Problems = append(w.report.Problems, f)
	}
}

// file walks one segment. Only a chain's final one may end in the middle of a line.
func (w *walker) file(v Volume, p part, final bool) error {
	f, err := v.Open(p.name)
	if err != nil {
		return fmt.Errorf("read the audit log: %w", err)
	}
	defer f.Close()
	w.name, w.line = p.name, 0
	for lines := newLineReader(f); ; {
		line, err := lines.next()
		if err != nil && !errors.Is(err, io.EOF) {
			return fmt.Errorf("read %s: %w", p.name, err)
		}
		if err == nil {
			w.line++
			w.record(line)
			continue
		}
		if len(line) > 0 {
			w.line++
			w.torn(line, final)
		}
		return nil
	}
}

func (w *walker) torn(line []byte, final bool) {
	// A crash leaves a prefix of a line, never a whole one with another last byte.
	f, whole := parseFrame(line[:len(line)-1])
	switch {
	case whole && f.hash == digestOf(line[:len(line)-1-hashTail]):
		w.problem(w.seq+1, "the record was altered: it does not end in a newline")
	case !final || w.closed:
		w.problem(w.seq+1, "the file ends in the middle of a line, where no crash could have left it")
	default:
		w.report.Warnings = append(
			w.report.Warnings,
			w.here(w.seq+1, "the last line is incomplete, as after a crash or during a write"),
		)
		return
	}
	w.seq++
	w.hashUnknown = true
}

func (w *walker) record(line []byte) {
	f, ok := parseFrame(line)
	if !ok || f.hash != digestOf(line[:len(line)-hashTail]) {
		why := "the record was altered: it does not match its hash"
		if !ok {
			why = "the line was altered, or is not a record of format version 1"
		}
		w.problem(w.seq+1, "%s", why)
		w.seq++
		w.hashUnknown, w.unsealed = true, 0
		return
	}
	if string(f.chain) != w.id {
		w.problem(w.seq+1, "the record belongs to another chain")
		return
	}
	switch {
	case w.closed:
		w.problem(f.seq, "the record follows the seal that closed the chain")
	case w.hashUnknown:
	case f.seq > w.seq+1:
		w.problem(w.seq+1, "%s missing or out of order", span(w.seq+1, f.seq-1))
		w.unsealed = 0
	case f.seq <= w.seq:
		w.problem(f.seq, "the record is repeated, inserted or out of order: %d was due", w.seq+1)
	case f.prev != w.hash:
		w.problem(f.seq, "the record does not follow from the one before: one of them was rewritten")
	}
	w.seq, w.hash, w.time = f.seq, f.hash, append(w.time[:0], f.time...)
	w.hashUnknown, w.closed = false, false
	w.report.Records++

	if string(f.kind) == typeSeal {
		w.seal(&f)
	} else {
		w.unsealed++
		if f.seq == 2 {
			w.problem(f.seq, "the chain's first seal is missing")
		} else if w.unsealed == maxUnsealed+1 {
			w.problem(f.seq, "more than %d records in a row have no seal", maxUnsealed)
		}
	}
	if w.visit != nil {
		seen := f // a copy, so that f stays off the heap when nobody visits
		w.visit(&seen, line)
	}
}

func span(first, last uint64) string {
	if first == last {
		return fmt.Sprintf("record %d is", first)
	}
	return fmt.Sprintf("records %d to %d are", first, last)
}

func (w *walker) seal(f *frame) {
	w.unsealed = 0
	s, err := parseStatement(string(f.first("seal")))
	if err != nil || !s.isCheckpoint() || s.sealHash() != f.hash {
		w.problem(f.seq, "the seal does not match: it, or a record since the seal before, was rewritten")
		return
	}
	w.checkpoint, w.closed = s.text, s.Kind == kindClose
	if w.keys == nil {
		return
	}
	if len(w.pending) == sealsAtOnce || len(w.pending) > 0 && w.pending[0].Key != s.Key {
		w.checkSeals()
	}
	w.pending = append(w.pending, pendingSeal{s, Finding{Chain: w.id, File: w.name, Line: w.line, Seq: f.seq}})
}

// checkSeals checks the pending signatures. They are by one key and on an
// unbroken chain, so if the last is good it covers the others. That matters on
// a quiet server, where every third record is a seal.
func (w *walker) checkSeals() {
	pending := w.pending
	w.pending = w.pending[:0]
	if len(pending) == 0 || w.keys.check(pending[len(pending)-1].statement) == nil {
		return
	}
	for _, s := range pending {
		if err := w.keys.check(s.statement); err != nil {
			s.at.Message = "the seal can't be trusted: " + err.Error()
			w.add(s.at)
			return
		}
	}
}
