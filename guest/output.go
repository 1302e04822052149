//go:build linux

package guest

import (
	"errors"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// output keeps a job's first wire.MaxJobLog bytes in order for paging, and both ends of each stream.
type output struct {
	mu      sync.Mutex
	keep    int // bytes at each end of a stream
	log     []byte
	runs    []run
	streams [2]ends
}

// run says that log holds one stream's bytes up to end.
type run struct{ end, stream int32 }

type ends struct {
	head, tail []byte
	total      int64
}

func (o *output) write(stream int, data []byte) {
	const mostRuns = 1 << 17
	o.mu.Lock()
	defer o.mu.Unlock()
	if room := wire.MaxJobLog - len(o.log); room > 0 && len(o.runs) < mostRuns {
		o.log = append(o.log, data[:min(room, len(data))]...)
		if last := len(o.runs) - 1; last >= 0 && o.runs[last].stream == int32(stream) {
			o.runs = o.runs[:last]
		}
		o.runs = append(o.runs, run{int32(len(o.log)), int32(stream)})
	}
	e := &o.streams[stream]
	e.total += int64(len(data))
	e.head = append(e.head, data[:min(o.keep-len(e.head), len(data))]...)
	if len(e.tail) > 2*o.keep {
		e.tail = e.tail[:copy(e.tail, e.tail[len(e.tail)-o.keep:])]
	}
	e.tail = append(e.tail, data...)
}

func (o *output) size() (logged int, total int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.log), o.streams[0].total + o.streams[1].total
}

// summarize shares limit between the streams; one that doesn't fit gives its head and its tail.
func (o *output) summarize(state *wire.Job, limit int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	out, errs := &o.streams[0], &o.streams[1]
	limit = min(limit, o.keep-wire.Margin)
	share := int(min(errs.total, max(int64(limit/2), int64(limit)-out.total)))
	state.Stdout, state.Stderr = out.cut(limit-share), errs.cut(share)
	state.Next, state.Total = int64(len(o.log)), out.total+errs.total
}

func (e *ends) cut(limit int) wire.Output {
	if e.total <= int64(limit) {
		return wire.Output{Head: wire.Excerpt{Bytes: slices.Clone(e.head), To: len(e.head)}}
	}
	half := limit / 2
	tail := slices.Clone(e.tail[max(0, len(e.tail)-half-wire.Margin):])
	return wire.Output{
		Head:    wire.Excerpt{Bytes: slices.Clone(e.head[:min(len(e.head), half+wire.Margin)]), To: half},
		Omitted: e.total - int64(2*half),
		Tail:    &wire.Excerpt{Bytes: tail, From: len(tail) - half, To: len(tail)},
	}
}

// page gives the log from offset on, split into its streams.
func (o *output) page(state *wire.Job, offset int64, limit int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	from := int(min(offset, int64(len(o.log))))
	to := min(from+limit, len(o.log))
	var pages [2]wire.Excerpt
	start := 0
	for _, r := range o.runs {
		page := &pages[r.stream]
		add := func(low, high int) int {
			low, high = max(low, start), min(high, int(r.end))
			if low >= high {
				return 0
			}
			page.Bytes = append(page.Bytes, o.log[low:high]...)
			return high - low
		}
		before := add(from-wire.Margin, from)
		page.From += before
		page.To += before + add(from, to)
		add(to, to+wire.Margin)
		start = int(r.end)
	}
	state.Stdout.Head, state.Stderr.Head = pages[0], pages[1]
	state.Next, state.Total = int64(to), o.streams[0].total+o.streams[1].total
}

// outlet is the pair of pipes that a program's stdout and stderr go to.
type outlet struct {
	mu    sync.Mutex
	pipes [2]*os.File
	sink  *output // nil discards
}

var readBuffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// newOutlet returns the write ends too, which the caller must close.
func newOutlet(sink *output) (*outlet, []int, error) {
	o := &outlet{sink: sink}
	var writers []int
	for stream := range o.pipes {
		var pipe [2]int
		if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
			closeAll(writers)
			return nil, nil, err
		}
		o.pipes[stream], writers = pollable(pipe[0]), append(writers, pipe[1])
		go o.pump(stream, o.pipes[stream])
	}
	return o, writers, nil
}

func (o *outlet) pump(stream int, pipe *os.File) {
	defer pipe.Close()
	raw, err := pipe.SyscallConn()
	for open := true; open && err == nil; {
		err = raw.Read(func(fd uintptr) bool {
			size, failure := o.readOnce(stream, fd)
			open = size != 0
			return !errors.Is(failure, unix.EAGAIN)
		})
	}
}

func (o *outlet) readOnce(stream int, fd uintptr) (int, error) {
	buffer := readBuffers.Get().(*[64 << 10]byte)
	defer readBuffers.Put(buffer)
	o.mu.Lock()
	defer o.mu.Unlock()
	size, err := unix.Read(int(fd), buffer[:])
	if size > 0 && o.sink != nil {
		o.sink.write(stream, buffer[:size])
	}
	return size, err
}

// drain takes in what is in the pipes now. It is bounded, since a child may write for ever.
func (o *outlet) drain() {
	const largestPipe = 16 // in buffers
	for stream, pipe := range o.pipes {
		if raw, err := pipe.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) {
				for range largestPipe {
					if size, _ := o.readOnce(stream, fd); size <= 0 {
						return
					}
				}
			})
		}
	}
}

func (o *outlet) redirect(sink *output) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.sink = sink
}
