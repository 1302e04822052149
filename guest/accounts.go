//go:build linux

package guest

import (
	"sync"
	"time"

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// accounts put CPU time and late effects to the job whose tag a process carries, for as long as one does.
type accounts struct {
	mu    sync.Mutex
	byTag map[uint64]*account
	total time.Duration         // the sandbox's CPU time that has been shared out
	seen  map[int]time.Duration // each process's, at that moment
}

type account struct {
	job   *job
	cpu   time.Duration // not yet reported
	late  effects
	sent  [3]int // how much of each late list has been reported
	ended time.Time
	gone  bool // the job has ended, and no process had its tag when they were last listed
}

func (a *accounts) open(j *job) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.byTag == nil {
		a.byTag = map[uint64]*account{}
	}
	a.byTag[j.tag] = &account{job: j}
}

func (a *accounts) find(id string) *job {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, held := range a.byTag {
		if held.job.id == id {
			return held.job
		}
	}
	return nil
}

// jobID is "" for a tag that is no job's.
func (a *accounts) jobID(tag uint64) string {
	a.mu.Lock()
	defer a.mu.Unlock()
	if held := a.byTag[tag]; held != nil {
		return held.job.id
	}
	return ""
}

func (a *accounts) noteLate(tag uint64, item string, list func(*effects) *[]string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	held := a.byTag[tag]
	if held != nil {
		held.late.add(list(&held.late), item)
	}
	return held != nil
}

// settle shares out the CPU time used since it was last called. Living processes show their own. The rest was used
// by those that have exited, and goes to the job that is ending, or else to all in equal parts.
func (a *accounts) settle(total time.Duration, processes []process, listed time.Time, ending *job) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.byTag) == 0 {
		return
	}
	left := max(0, total-a.total)
	a.total += left
	seen, living := make(map[int]time.Duration, len(processes)), map[uint64]bool{}
	for _, p := range processes {
		seen[p.pid] = p.cpu
		living[p.tag] = living[p.tag] || !p.zombie
		if held := a.byTag[p.tag]; held != nil {
			share := min(left, max(0, p.cpu-a.seen[p.pid]))
			held.cpu += share
			left -= share
		}
	}
	a.seen = seen
	for tag, held := range a.byTag {
		if ending == nil {
			held.cpu += left / time.Duration(len(a.byTag))
		} else if held.job == ending {
			held.cpu += left
		}
		// A job that ended after the processes were listed may have left some that are not among them.
		if held.job == ending {
			held.ended = time.Now()
		}
		held.gone = !living[tag] && (held.job == ending || !held.ended.IsZero() && held.ended.Before(listed))
	}
}

// report gives what has not been reported yet, and closes the accounts that are over.
func (a *accounts) report() []wire.Spent {
	a.mu.Lock()
	defer a.mu.Unlock()
	var all []wire.Spent
	for tag, held := range a.byTag {
		spent := wire.Spent{Job: held.job.id, CPU: held.cpu, Late: held.news(), Over: held.gone}
		if spent == (wire.Spent{Job: held.job.id}) {
			continue
		}
		held.cpu = 0
		if held.gone {
			delete(a.byTag, tag)
		}
		if all = append(all, spent); len(all) == wire.MaxEffects {
			break
		}
	}
	return all
}

func (held *account) news() *wire.Effects {
	e, before := &held.late, held.sent
	held.sent = [3]int{len(e.opened), len(e.programs), len(e.connections)}
	if held.sent == before {
		return nil
	}
	return &wire.Effects{
		Opened:      e.opened[before[0]:],
		Programs:    e.programs[before[1]:],
		Connections: e.connections[before[2]:],
		Incomplete:  e.incomplete,
	}
}
