package audit

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
)

// An anchor is a record that the log must hold, on the word of a checkpoint or receipt.
type anchor struct {
	*statement
	what       string // how findings name it
	seq        uint64
	hash       digest
	registered bool

	chainFound bool
	chainEnd   uint64
	met        bool // the record was seen, or pruned
	ended      bool // a receipt's outcome was seen, or none is due
}

func (x *verifier) loadAnchors(o VerifyOptions, chains []*chainFiles) {
	for i, text := range o.Anchors {
		s, err := x.keys.open(text)
		if err == nil && !s.isCheckpoint() && s.Kind != kindReceipt {
			err = errStatement
		}
		if err != nil {
			x.fail(Finding{Message: fmt.Sprintf("checkpoint or receipt number %d can't be trusted: %v", i+1, err)})
			continue
		}
		x.addAnchor(s, false)
	}
	present := map[string]bool{}
	for _, c := range chains {
		present[c.id] = true
	}
	for _, id := range slices.Sorted(maps.Keys(o.Chains)) {
		if !present[id] {
			x.fail(Finding{Chain: id, Message: "the chain is registered, but its files are missing"})
			continue
		}
		if o.Chains[id] == "" {
			// A chain's first seal is on disk before it is registered.
			x.track(&anchor{statement: &statement{Chain: id}, what: "the register", seq: 2, registered: true, ended: true})
			continue
		}
		s, err := x.keys.open(o.Chains[id])
		if err == nil && (!s.isCheckpoint() || s.Chain != id) {
			err = errStatement
		}
		if err != nil {
			x.fail(Finding{Chain: id, Message: "the registered checkpoint can't be trusted: " + err.Error()})
			continue
		}
		x.addAnchor(s, true)
	}
}

func (x *verifier) addAnchor(s *statement, registered bool) {
	if s.Kind != kindReceipt {
		x.track(
			&anchor{
				statement:  s,
				what:       "the checkpoint of " + s.Time,
				seq:        s.Seq + 1,
				hash:       s.sealHash(),
				registered: registered,
				ended:      true,
			},
		)
		return
	}
	a := &anchor{statement: s, what: "the receipt for call " + s.Call, seq: s.Seq, hash: s.digest()}
	x.receipts[s.Call] = append(x.receipts[s.Call], a)
	x.track(a)
}

func (x *verifier) track(a *anchor) {
	x.anchors[a.Chain] = append(x.anchors[a.Chain], a)
	x.given = append(x.given, a)
}

// watch has w compare records with the anchors that name them.
func (x *verifier) watch(w *walker, marker *statement) {
	bySeq := map[uint64][]*anchor{}
	for _, a := range x.anchors[w.id] {
		switch {
		case a.seq > marker.Seq:
			bySeq[a.seq] = append(bySeq[a.seq], a)
			continue
		case a.seq == marker.Seq && a.text != "" && a.hash != marker.digest():
			x.fail(Finding{Chain: w.id, Seq: a.seq, Message: "the pruned record was not the one that " + a.what + " names"})
		case !a.registered:
			x.warn(Finding{Chain: w.id, Seq: a.seq, Message: a.what + " is genuine, but its record has been pruned"})
		}
		a.met, a.ended = true, true
	}
	if len(bySeq) == 0 && len(x.receipts) == 0 {
		return
	}
	w.visit = func(f *frame, line []byte) {
		for _, a := range bySeq[f.seq] {
			a.met = true
			if a.text != "" && a.hash != f.hash {
				w.problem(f.seq, "the record is not the one that %s names: the chain was rewritten up to here", a.what)
			} else if a.Kind == kindReceipt && decodeEnding(line).Status == a.Status {
				a.ended = true // a refusal ends with its decision
			}
		}
		// An outcome may be in a later chain than its decision.
		if len(x.receipts) > 0 && string(f.kind) == typeOutcome {
			for _, a := range x.receipts[string(f.first("call"))] {
				a.ended = true
				if e := decodeEnding(line); e.Status != a.Status || e.OutputHash != a.Output {
					w.problem(f.seq, "the outcome's status or output differs from %s", a.what)
				}
			}
		}
	}
}

// decodeEnding returns an empty record for a line that isn't JSON, which matches no receipt.
func decodeEnding(line []byte) (r Record) {
	if json.Unmarshal(line, &r) != nil {
		return Record{}
	}
	return r
}

func (x *verifier) settleAnchors() {
	for _, a := range x.given {
		f := Finding{Chain: a.Chain, Seq: a.seq}
		switch {
		case a.met && a.ended:
			continue
		case a.met:
			f.Message = a.what + " has its decision but no outcome, as after a power cut"
			x.warn(f)
			continue
		case x.partial:
			f.Message = "the bundle does not hold the record that " + a.what + " names"
		case !a.chainFound:
			f.Message = "the chain that " + a.what + " names is missing"
		case a.seq > a.chainEnd:
			f.Message = fmt.Sprintf("the chain was cut: it ends at record %d, before the one that %s names", a.chainEnd, a.what)
		default:
			f.Message = "the record that " + a.what + " names is missing or altered"
		}
		x.fail(f)
	}
}
