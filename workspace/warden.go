// Package workspace keeps each owner's sandboxes, from the first call that needs one to its end.
//
// A Cell is one owner's sandbox of one name. It outlasts the rooms, the live sandboxes that serve it: one that
// keeps variables and files, and one for each fresh call. A Visit is one call's stay. Code never outlives its
// authority: the supervisor freezes a cell whose token expired or whose budget is spent, and kills what a
// revoked token started.
package workspace

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/internal/store"
	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/egress"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
	"github.com/glovebox-mcp/glovebox/workspace/view"
)

// Options are a warden's parts.
type Options struct {
	Config *config.Config
	Store  *store.Store
	Proxy  *egress.Proxy
	Log    zerolog.Logger
	Server string // this process's id
	// Backend is called until it first succeeds, and not before a sandbox is needed.
	Backend func(context.Context) (sandbox.Backend, error)
	// Remote is set when callers come and go, so that idle sandboxes must end.
	Remote bool
}

// Witness is the gate's side of a call. It hears of what the call's code does, also after the call's reply.
type Witness interface {
	egress.Judge
	Tripwire(kind, detail string)
	JobEnded(id string, job *wire.Job, err error)
	// Lifecycle records that the sandbox was frozen, killed or ended.
	Lifecycle(what string)
}

// Refusal is an error that the caller's own grant or quota is the cause of.
type Refusal struct{ Reason string }

func (r *Refusal) Error() string { return r.Reason }

// Warden holds all cells.
type Warden struct {
	Options
	ctx     context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup
	changed chan struct{}
	storage storage
	address atomic.Pointer[string] // where other replicas reach this one; nil when there are none

	opening sync.Mutex
	backend sandbox.Backend
	pool    *sandbox.Pool

	surveying sync.Mutex
	surveys   map[string]*view.Survey

	mu        sync.Mutex
	cells     map[string]*Cell
	rooms     map[string]int // live sandboxes, by tenant
	live      int
	ready     *sandbox.Pool
	described string // the back end's name, once it is chosen
	epitaph   map[string]epitaph
	leases    map[string]*lease
}

// epitaph is what the next call to an ended cell is told.
type epitaph struct {
	notice string
	labels []string
}

// New starts the supervisor.
func New(options Options) *Warden {
	w := &Warden{Options: options, changed: make(chan struct{}, 1), surveys: map[string]*view.Survey{},
		cells: map[string]*Cell{}, rooms: map[string]int{}, epitaph: map[string]epitaph{}, leases: map[string]*lease{}}
	w.ctx, w.stop = context.WithCancel(context.Background())
	w.workers.Go(w.supervise)
	return w
}

func (w *Warden) open(ctx context.Context) (sandbox.Backend, *sandbox.Pool, error) {
	w.opening.Lock()
	defer w.opening.Unlock()
	if w.backend == nil {
		backend, err := w.Backend(ctx)
		if err != nil {
			return nil, nil, &sandbox.Unavailable{Reason: err.Error()}
		}
		w.backend, w.pool = backend, sandbox.NewPool(backend, w.Config.Sandbox.Pool, w.Config.Sandbox.Require)
		w.mu.Lock()
		w.ready, w.described = w.pool, backend.Describe().Name
		w.mu.Unlock()
	}
	return w.backend, w.pool, nil
}

// Describe says what the back end is, choosing it if that has not happened yet.
func (w *Warden) Describe(ctx context.Context) (sandbox.Description, error) {
	backend, _, err := w.open(ctx)
	if err != nil {
		return sandbox.Description{}, err
	}
	return backend.Describe(), nil
}

// Prove starts and destroys one sandbox, to show that the back end works and has what is required.
func (w *Warden) Prove(ctx context.Context) error {
	_, pool, err := w.open(ctx)
	if err != nil {
		return err
	}
	box, err := pool.Take(ctx, w.baseSpec(NewScope(w.Config, capabilities.Grant{}, nil)), false)
	if err == nil {
		box.Close("it was a trial")
	}
	return err
}

// Prepare fills the pool for a scope in the background, unless its sandboxes are one owner's alone.
func (w *Warden) Prepare(scope *Scope) {
	w.workers.Go(func() {
		backend, pool, err := w.open(w.ctx)
		if err != nil {
			w.Log.Warn().Err(err).Msg("no sandbox can be started yet")
			return
		}
		for _, p := range backend.Describe().Shortfalls {
			if p.Level == sandbox.Weaker {
				w.Log.Info().Str("protection", p.Name).Msg("weaker here: " + p.How)
			}
		}
		if !scope.personal() {
			if plan, err := w.plan(nil, scope, backend.Describe()); err == nil {
				pool.Stock(plan.spec)
			}
		}
	})
}

// Tenant names an issuer and subject, which caps and quotas count against.
func Tenant(a *capabilities.Authority) string {
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(a.Issuer+"\x00"+a.Subject)))
}

// Labels are those of a cell as it would be with this scope. A cell keeps every label that it ever had.
func (w *Warden) Labels(owner, name string, scope *Scope) []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	key := owner + "/" + name
	labels := union(w.epitaph[key].labels, scope.labels(), w.leases[key].labels())
	if cell := w.cells[key]; cell != nil {
		return union(cell.labels, labels)
	}
	return labels
}

// Counts gives the number of sandboxes in use and waiting in the pool.
func (w *Warden) Counts() (live, pooled int) {
	w.mu.Lock()
	live, pool := w.live, w.ready
	w.mu.Unlock()
	if pool != nil {
		pooled = pool.Ready()
	}
	return live, pooled
}

// reserve takes a place under the caps.
func (w *Warden) reserve(tenant string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if most := w.Config.Sandbox.PerCaller; w.rooms[tenant] >= most {
		return &Refusal{fmt.Sprintf("you have %d sandboxes, which is the most; use one of them, or end one with reset_sandbox", most)}
	}
	if w.live >= w.Config.Sandbox.Max {
		return &sandbox.Unavailable{Reason: "this server is at its limit of sandboxes; try again in a minute"}
	}
	w.rooms[tenant]++
	w.live++
	return nil
}

func (w *Warden) unreserve(tenant string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.live--
	if w.rooms[tenant]--; w.rooms[tenant] == 0 {
		delete(w.rooms, tenant)
	}
}

func (w *Warden) allCells() []*Cell {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Values(w.cells))
}

// Close ends every sandbox.
func (w *Warden) Close() {
	w.handOver()
	w.stop()
	var closing sync.WaitGroup
	for _, cell := range w.allCells() {
		closing.Go(func() { cell.close("the server stopped") })
	}
	w.opening.Lock()
	if w.pool != nil {
		closing.Go(w.pool.Close)
	}
	w.opening.Unlock()
	closing.Wait()
	w.workers.Wait()
	if w.pool != nil {
		w.pool.Close()
	}
	for _, survey := range w.surveys {
		survey.Close()
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	_, _ = w.Store.Publish(ctx, w.Server, nil)
}
