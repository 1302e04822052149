//go:build linux

package guest

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"
)

// reaper collects every child and orphan, as PID 1 must, and tells those who wait for one.
type reaper struct {
	mu       sync.Mutex
	waiting  map[int]chan unix.WaitStatus
	early    map[int]unix.WaitStatus // exits seen while a start had yet to learn its process id
	starting int
	born     chan struct{}
}

func newReaper() *reaper {
	return &reaper{waiting: map[int]chan unix.WaitStatus{}, early: map[int]unix.WaitStatus{}, born: make(chan struct{}, 1)}
}

func (r *reaper) run() {
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WALL, nil)
		if errors.Is(err, unix.ECHILD) {
			<-r.born
		}
		if err == nil {
			r.exited(pid, status)
		}
	}
}

func (r *reaper) exited(pid int, status unix.WaitStatus) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if exited, ok := r.waiting[pid]; ok {
		delete(r.waiting, pid)
		exited <- status
		close(exited)
	} else if r.starting > 0 {
		r.early[pid] = status
	}
}

// adopt calls start, and gives a channel that yields the new child's status once and is then closed.
func (r *reaper) adopt(start func() (int, error)) (int, <-chan unix.WaitStatus, error) {
	r.mu.Lock()
	r.starting++
	r.mu.Unlock()
	pid, err := start()
	exited := make(chan unix.WaitStatus, 1)
	r.mu.Lock()
	defer r.mu.Unlock()
	if status, ok := r.early[pid]; ok {
		exited <- status
		close(exited)
	} else if err == nil {
		r.waiting[pid] = exited
	}
	r.starting--
	if r.starting == 0 {
		clear(r.early)
	}
	select {
	case r.born <- struct{}{}:
	default:
	}
	return pid, exited, err
}

func exitCode(status unix.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}
