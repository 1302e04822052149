package audit

import (
	"crypto/ed25519"
	"fmt"
	"slices"
	"strings"
)

// VerifyOptions is all that Verify trusts.
type VerifyOptions struct {
	// Keys holds every public key that the log was written with, under any names.
	Keys map[string]ed25519.PublicKey
	// Anchors are checkpoints and receipts that were kept elsewhere.
	Anchors []string
	// Chains is the state store's register: a chain's id, and its latest
	// checkpoint or "". It does not apply to an export, which holds only a part.
	Chains map[string]string
}

// Report is the result of Verify. A problem means that the log is not what was
// written. A warning marks what a crash or a running server can also leave.
type Report struct {
	Chains   int       `json:"chains"`
	Records  int64     `json:"records"`
	Pruned   int64     `json:"pruned"` // records removed under a signed marker
	Problems []Finding `json:"problems"`
	Warnings []Finding `json:"warnings"`
}

// OK reports whether there is no problem.
func (r *Report) OK() bool { return len(r.Problems) == 0 }

// Finding is one problem or warning, with as much of its place as is known.
type Finding struct {
	Chain   string `json:"chain,omitempty"`
	File    string `json:"file,omitempty"`
	Line    int    `json:"line,omitempty"`
	Seq     uint64 `json:"seq,omitempty"`
	Message string `json:"message"`
}

func (f Finding) String() string {
	var parts []string
	switch {
	case f.File != "" && f.Line > 0:
		parts = append(parts, fmt.Sprintf("%s:%d", f.File, f.Line))
	case f.File != "":
		parts = append(parts, f.File)
	case f.Chain != "":
		parts = append(parts, "chain "+f.Chain)
	}
	if f.Seq > 0 {
		parts = append(parts, fmt.Sprintf("record %d", f.Seq))
	}
	return strings.Join(append(parts, f.Message), ": ")
}

type verifier struct {
	*Report
	volume   Volume
	keys     keySet
	partial  bool                 // an export: chains may begin late
	anchors  map[string][]*anchor // by chain
	receipts map[string][]*anchor // by call
	given    []*anchor
}

// Verify checks every chain of a log, in memory that does not grow with the
// number of records. The error is for a log that can't be read.
func Verify(v Volume, o VerifyOptions) (*Report, error) {
	chains, strays, err := listChains(v)
	if err != nil {
		return nil, err
	}
	x := &verifier{
		Report: &Report{Chains: len(chains), Problems: []Finding{}, Warnings: []Finding{}},
		volume: v, keys: newKeySet(o.Keys), anchors: map[string][]*anchor{}, receipts: map[string][]*anchor{},
	}
	if b, ok := v.(*bundle); ok {
		x.partial, o.Chains = true, nil
		for _, name := range b.missing {
			x.fail(Finding{Message: fmt.Sprintf("the bundle lacks %q, which its report lists", name)})
		}
	}
	for _, name := range strays {
		x.warn(Finding{Message: fmt.Sprintf("%q belongs to no chain and was not checked", name)})
	}
	x.loadAnchors(o, chains)
	for _, c := range chains {
		if err := x.chain(c); err != nil {
			return nil, err
		}
	}
	x.settleAnchors()
	return x.Report, nil
}

func (x *verifier) fail(f Finding) { x.Problems = append(x.Problems, f) }
func (x *verifier) warn(f Finding) { x.Warnings = append(x.Warnings, f) }

func (x *verifier) chain(c *chainFiles) error {
	latest, err := x.marker(c)
	if err != nil {
		return err
	}
	w := newWalker(c.id, x.keys, x.Report)
	marker := w.resume(latest)
	x.Pruned += int64(marker.Seq)
	x.watch(w, &marker)

	due := marker.Segment + 1
	for i, p := range c.segments {
		switch {
		case p.number <= marker.Segment:
			x.warn(Finding{Chain: c.id, File: p.name, Message: "the file was pruned but is still here, and was not checked"})
			continue
		case p.number > due && x.partial && i == 0:
			x.warn(Finding{Chain: c.id, File: p.name, Message: "the bundle holds this chain only from this file on"})
			w.hashUnknown = true
		case p.number > due:
			w.name, w.line = segmentName(c.id, due), 0
			w.problem(w.seq+1, "the file is missing: the chain resumes with %s", p.name)
			w.hashUnknown, w.unsealed = true, 0
		}
		if err := w.file(x.volume, p, i == len(c.segments)-1); err != nil {
			return err
		}
		due = p.number + 1
	}
	w.checkSeals()
	if w.unsealed > 0 {
		x.warn(
			w.here(
				w.seq,
				"%s not sealed, as after a crash or within a second of a call",
				span(w.seq-min(w.seq, uint64(w.unsealed))+1, w.seq),
			),
		)
	}
	for _, a := range x.anchors[c.id] {
		a.chainFound, a.chainEnd = true, w.seq
	}
	return nil
}

// marker returns the newest marker of c that can be trusted, or nil.
func (x *verifier) marker(c *chainFiles) (latest *statement, err error) {
	for _, p := range c.markers {
		text, whole, err := readMarker(x.volume, p.name)
		if err != nil {
			return nil, fmt.Errorf("read the audit log: %w", err)
		}
		at := Finding{Chain: c.id, File: p.name}
		if !whole {
			at.Message = "the marker is incomplete, as after a crash, and counts for nothing"
			x.warn(at)
			continue
		}
		s, err := x.keys.open(text)
		if err == nil {
			err = x.checkMarker(s, c.id)
		}
		if err != nil {
			at.Message = "the marker can't be trusted: " + err.Error()
			x.fail(at)
		} else if latest == nil || s.Segment > latest.Segment {
			latest = s
		}
	}
	if len(c.segments) == 0 && latest == nil {
		x.fail(Finding{Chain: c.id, Message: "the chain's files are missing, and no marker accounts for them"})
	}
	return latest, nil
}

func (x *verifier) checkMarker(s *statement, chain string) error {
	if s.Kind != kindPruned || s.Chain != chain {
		return fmt.Errorf("it is a %q statement for chain %s", s.Kind, s.Chain)
	}
	if s.Seal == "" && s.Seq <= 1 {
		return nil // the chain was torn before its first seal
	}
	if _, err := x.keys.open(s.Seal); err != nil {
		return fmt.Errorf("the last seal of what it removed is bad: %w", err)
	}
	return nil
}

// Checkpoints returns the latest signed checkpoint of each chain that has
// records, to be kept where the log's host can't reach it.
func Checkpoints(v Volume) ([]string, error) {
	chains, _, err := listChains(v)
	if err != nil {
		return nil, err
	}
	var checkpoints []string
	for _, c := range chains {
		for _, p := range slices.Backward(c.segments) {
			f, found, err := lastFrame(v, p.name, typeSeal)
			if err != nil {
				return nil, fmt.Errorf("read the audit log: %w", err)
			}
			if !found {
				continue
			}
			s, err := parseStatement(string(f.first("seal")))
			if err != nil {
				return nil, fmt.Errorf("%s: the last seal is damaged; verify the log", p.name)
			}
			checkpoints = append(checkpoints, s.text)
			break
		}
	}
	return checkpoints, nil
}
