package console

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"hash/maphash"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/glovebox-mcp/glovebox/audit"
)

const (
	maxCalls     = 1_000_000
	maxEvents    = 200 // of one call, beside its decision and outcome
	maxNames     = 200 // offered in a filter; any other can be typed
	maxNameBytes = 256
)

// A spot is where a record lies: its file's number from 1, then 40 bits of offset. Zero is nowhere.
type spot uint64

const offsetBits = 40

// An entry is a call in 48 bytes, with no pointer for the collector to follow. Names are hashed,
// so that no caller can make the index grow by inventing them; the text stays in the log.
type entry struct {
	moment
	decision, outcome spot
	subject, tool     uint32
	durationMS        float32
	status            status
	eventsCut         bool
}

// A moment orders calls: by time in microseconds, then by the hash of their id.
type moment struct {
	at int64
	id uint64
}

func (m moment) compare(o moment) int {
	if m.at != o.at {
		return cmp.Compare(m.at, o.at)
	}
	return cmp.Compare(m.id, o.id)
}

// A tally stands for refusals that the log counted rather than recorded one by one.
type tally struct{ at, count int64 }

// An index follows the log, and knows where the records of its newest calls are.
type index struct {
	volume audit.Volume
	limit  int
	seed   maphash.Seed

	records atomic.Int64
	reading sync.Mutex // guards the next three, and is never held for long
	done    chan struct{}
	loaded  bool
	err     error

	mu              sync.RWMutex
	tail            *audit.Tail
	files           []string
	numbers         map[string]spot
	entries         []entry
	sorted          int              // entries before this are in order
	positions       map[uint64]int32 // in entries, by id
	events          map[uint64][]spot
	eventCount      int
	tallies         []tally
	policies        map[string]spot // by hash
	subjects, tools map[string]bool
}

func newIndex(v audit.Volume, limit int) *index {
	return &index{
		volume: v, limit: limit, seed: maphash.MakeSeed(), tail: audit.NewTail(v),
		numbers: map[string]spot{}, positions: map[uint64]int32{}, events: map[uint64][]spot{},
		policies: map[string]spot{}, subjects: map[string]bool{}, tools: map[string]bool{},
	}
}

// logState tells the page whether the log grew.
type logState struct {
	Records int64  `json:"records"`
	Loaded  bool   `json:"loaded"`
	Error   string `json:"error,omitempty"`
}

func (x *index) state() logState {
	x.reading.Lock()
	defer x.reading.Unlock()
	s := logState{Records: x.records.Load(), Loaded: x.loaded}
	if x.err != nil {
		s.Error = x.err.Error()
	}
	return s
}

// follow takes in what was added to the log, unless that is under way, and closes the channel when
// it is done. Only requests drive it, so a console that nobody watches does no work.
func (x *index) follow() <-chan struct{} {
	x.reading.Lock()
	defer x.reading.Unlock()
	if x.done == nil {
		x.done = make(chan struct{})
		go x.read()
	}
	return x.done
}

func (x *index) read() {
	x.mu.Lock()
	err := x.tail.Next(x.add)
	x.settle()
	x.mu.Unlock()

	x.reading.Lock()
	defer x.reading.Unlock()
	close(x.done)
	x.done, x.loaded, x.err = nil, true, err
}

func (x *index) add(file string, offset int64, line []byte) {
	x.records.Add(1)
	s := sketchOf(line)
	var at time.Time
	if at.UnmarshalText(s.time) != nil {
		return // verification reports it
	}
	switch {
	case string(s.kind) == "refusals":
		count, _ := strconv.ParseInt(string(s.count), 10, 64)
		x.tallies = append(x.tallies, tally{at.UnixMicro(), count})
	case string(s.kind) == "policy":
		var r audit.Record
		if json.Unmarshal(line, &r) == nil {
			sum := sha256.Sum256([]byte(r.Text))
			x.policies[cmp.Or(r.Policy, hex.EncodeToString(sum[:]))] = x.spot(file, offset)
		}
	case len(s.call) > 0:
		x.note(x.entry(moment{at.UnixMicro(), maphash.Bytes(x.seed, s.call)}), &s, x.spot(file, offset))
	}
	// The slack spares a steady log from shifting every entry at each call.
	if room := x.limit + x.limit/8; len(x.entries) > room || len(x.tallies) > room || x.eventCount > 2*room {
		x.settle()
		x.trim()
	}
}

func (x *index) spot(file string, offset int64) spot {
	number, known := x.numbers[file]
	if !known {
		x.files = append(x.files, file)
		number = spot(len(x.files))
		x.numbers[file] = number
	}
	return number<<offsetBits | spot(offset)
}

// entry finds or adds a call. Any record can be the first seen, as a call may span two chains.
func (x *index) entry(m moment) *entry {
	i, known := x.positions[m.id]
	if !known {
		i = int32(len(x.entries))
		x.positions[m.id] = i
		x.entries = append(x.entries, entry{moment: m})
	}
	return &x.entries[i]
}

func (x *index) note(e *entry, s *sketch, at spot) {
	state, event := statusOf(string(s.status)), at
	switch string(s.kind) {
	case "decision":
		event, e.decision = e.decision, at // the last one decides; an earlier one asked
		e.subject, e.tool = x.hashName(s.subject), x.hashName(s.tool)
		switch effect := string(s.effect); {
		case state != unknown:
		case effect == "allow":
			state = started
			offer(x.tools, s.tool)
		case effect == "ask":
			state = waiting
		default:
			state = denied
		}
		offer(x.subjects, s.subject)
		if e.outcome == 0 {
			e.status = state
		}
	case "outcome":
		event, e.outcome = e.outcome, at
		ms, _ := strconv.ParseFloat(string(s.duration), 32)
		e.durationMS = float32(ms)
		if state != running || e.status <= started { // a quick job can end before its call does
			e.status = state
		}
	case "job":
		if state != unknown && (e.status == running || e.status == started) {
			e.status = state
		}
	}
	if event == 0 {
		return
	}
	if list := x.events[e.id]; len(list) < maxEvents {
		x.events[e.id] = append(list, event)
		x.eventCount++
	} else {
		e.eventsCut = true
	}
}

func (x *index) hashName(name []byte) uint32 { return uint32(maphash.Bytes(x.seed, name)) }

func offer(names map[string]bool, name []byte) {
	if len(names) < maxNames && len(name) > 0 && len(name) <= maxNameBytes && !names[string(name)] {
		names[string(name)] = true
	}
}

// settle puts new entries in order. They come chain by chain, so they overlap those before them.
func (x *index) settle() {
	if x.sorted == len(x.entries) {
		return
	}
	byMoment := func(a, b entry) int { return a.compare(b.moment) }
	from, _ := slices.BinarySearchFunc(x.entries[:x.sorted], slices.MinFunc(x.entries[x.sorted:], byMoment), byMoment)
	if moved := x.entries[from:]; !slices.IsSortedFunc(moved, byMoment) {
		slices.SortFunc(moved, byMoment)
		x.renumber(from)
	}
	x.sorted = len(x.entries)
}

func (x *index) renumber(from int) {
	for i := from; i < len(x.entries); i++ {
		x.positions[x.entries[i].id] = int32(i)
	}
}

// trim forgets the oldest calls, tallies and events.
func (x *index) trim() {
	excess := max(0, len(x.entries)-x.limit)
	for i := 0; i < len(x.entries) && (i < excess || x.eventCount > 2*x.limit); i++ {
		if e := &x.entries[i]; len(x.events[e.id]) > 0 {
			x.eventCount -= len(x.events[e.id])
			delete(x.events, e.id)
			e.eventsCut = true
		}
	}
	if excess > 0 {
		x.entries = slices.Delete(x.entries, 0, excess)
		x.sorted = len(x.entries)
		clear(x.positions)
		x.renumber(0)
	}
	if excess := len(x.tallies) - x.limit; excess > 0 {
		slices.SortFunc(x.tallies, func(a, b tally) int { return cmp.Compare(a.at, b.at) })
		x.tallies = slices.Delete(x.tallies, 0, excess)
	}
}

// between returns the entries from a time on and before a moment. The caller holds mu.
func (x *index) between(since int64, before moment) []entry {
	newest := x.entries[max(0, len(x.entries)-x.limit):]
	from, _ := slices.BinarySearchFunc(newest, moment{at: since}, entry.compare)
	to, _ := slices.BinarySearchFunc(newest, before, entry.compare)
	return newest[from:max(from, to)]
}

func sortedNames(names map[string]bool) []string { return slices.Sorted(maps.Keys(names)) }
