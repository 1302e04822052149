package sandbox

import (
	"context"
	"slices"
	"sync"
	"time"
)

// Pool keeps clean sandboxes ready for the few specs that were used last.
type Pool struct {
	backend  Backend
	size     int
	required []string
	spares   string // where the folders of sandboxes on disk are made
	ctx      context.Context
	stop     context.CancelFunc
	workers  sync.WaitGroup

	mu      sync.Mutex
	shelves []*shelf // the most recently used first
	filling bool
}

type shelf struct {
	key   string
	spec  Spec
	ready []*Box
	// failed stops refills until the spec is asked for again, so that a broken back end is not hammered.
	failed bool
}

const (
	mostShelves = 4
	// refillDelay lets the call that emptied a slot finish before the refill competes with it.
	refillDelay = 10 * time.Millisecond
)

// NewPool keeps up to size sandboxes for each spec.
func NewPool(backend Backend, size int, required []string, spares string) *Pool {
	ctx, stop := context.WithCancel(context.Background())
	return &Pool{backend: backend, size: size, required: required, spares: spares, ctx: ctx, stop: stop}
}

// Take gives a clean sandbox, from the pool if there is one. With restock, more are made ready.
func (p *Pool) Take(ctx context.Context, spec Spec, restock bool) (*Box, error) {
	box := p.takeReady(spec.Key())
	if box == nil {
		var err error
		if box, err = p.start(ctx, spec); err != nil {
			return nil, err
		}
	}
	if restock {
		p.Stock(spec)
	}
	return box, nil
}

func (p *Pool) start(ctx context.Context, spec Spec) (*Box, error) {
	if spec.OnDisk {
		if err := spec.makeFolder(p.spares); err != nil {
			return nil, &Unavailable{"the sandbox's folder on the host can't be made: " + err.Error()}
		}
	}
	return Start(ctx, p.backend, spec, p.required)
}

func (p *Pool) takeReady(key string) *Box {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.shelves {
		for s.key == key && len(s.ready) > 0 {
			box := s.ready[0]
			s.ready = s.ready[1:]
			if !box.session.IsClosed() {
				return box
			}
		}
	}
	return nil
}

// Stock has sandboxes of this spec made ready in the background.
func (p *Pool) Stock(spec Spec) {
	key := spec.Key()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.size == 0 || p.ctx.Err() != nil {
		return
	}
	wanted := &shelf{key: key, spec: spec}
	if i := slices.IndexFunc(p.shelves, func(s *shelf) bool { return s.key == key }); i >= 0 {
		wanted = p.shelves[i]
		p.shelves = slices.Delete(p.shelves, i, i+1)
	}
	wanted.failed = false
	if p.shelves = slices.Insert(p.shelves, 0, wanted); len(p.shelves) > mostShelves {
		p.discard(p.shelves[mostShelves].ready...)
		p.shelves = p.shelves[:mostShelves]
	}
	if !p.filling {
		p.filling = true
		p.workers.Go(p.fill)
	}
}

// Drop destroys the ready sandboxes that mount this source, which is about to go.
func (p *Pool) Drop(source string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.shelves = slices.DeleteFunc(p.shelves, func(s *shelf) bool {
		mounted := slices.ContainsFunc(s.spec.Mounts, func(m Mount) bool { return m.Source == source })
		if mounted {
			p.discard(s.ready...)
		}
		return mounted
	})
}

func (p *Pool) discard(boxes ...*Box) {
	for _, box := range boxes {
		p.workers.Go(func() { box.Close("it left the pool") })
	}
}

func (p *Pool) fill() {
	time.Sleep(refillDelay)
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.ctx.Err() == nil {
		i := slices.IndexFunc(p.shelves, func(s *shelf) bool { return !s.failed && len(s.ready) < p.size })
		if i < 0 {
			break
		}
		s := p.shelves[i]
		p.mu.Unlock()
		box, err := p.start(p.ctx, s.spec)
		p.mu.Lock()
		switch {
		case err != nil:
			s.failed = true
		case slices.Contains(p.shelves, s):
			s.ready = append(s.ready, box)
		default:
			p.discard(box)
		}
	}
	p.filling = false
}

// Ready counts the sandboxes that wait.
func (p *Pool) Ready() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	count := 0
	for _, s := range p.shelves {
		count += len(s.ready)
	}
	return count
}

// Close destroys every waiting sandbox.
func (p *Pool) Close() {
	p.stop()
	p.mu.Lock()
	for _, s := range p.shelves {
		p.discard(s.ready...)
	}
	p.shelves = nil
	p.mu.Unlock()
	p.workers.Wait()
}
