// Package model runs random sequences of everyday steps against the real binary, beside a model of what each
// workspace holds. Two things must stay true:
//
//   - All that a reply acknowledged is there afterwards, in the caller's workspace or in one that sandbox_info lists
//     and restore can bring in.
//   - Tokens of different grants share nothing, unless the greater one asks.
//
// GLOVEBOX_TEST_SEEDS picks other seeds: one, as 17, or a range, as 100-150. A seed fixes the choices but not
// the instant at which a kill lands, so a failure also prints its steps.
package model

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

func TestAcknowledgedWorkIsNeverLostOrShared(t *testing.T) {
	testkit.On(t, []testkit.Target{testkit.Native, testkit.Docker}, func(t *testing.T, on testkit.Target) {
		first, last, steps := 1, 4, 80
		if on == testkit.Docker {
			last, steps = 1, 25
		}
		if asked := os.Getenv("GLOVEBOX_TEST_SEEDS"); asked != "" {
			first, last = seedRange(t, asked)
		}
		for seed := first; seed <= last; seed++ {
			t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
				t.Parallel()
				w := newWorld(t, on, seed)
				for range steps {
					w.step()
				}
				w.recoverEverything()
			})
		}
	})
}

func seedRange(t *testing.T, text string) (first, last int) {
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	first, firstErr := strconv.Atoi(from)
	last, lastErr := strconv.Atoi(to)
	if firstErr != nil || lastErr != nil || last < first {
		t.Fatalf("GLOVEBOX_TEST_SEEDS is %q; give a seed, as 17, or a range, as 100-150", text)
	}
	return first, last
}

// world is one host, its servers, and the model of what they keep.
type world struct {
	t      *testing.T
	host   *testkit.Host
	random *rand.Rand
	story  []string

	mounts      mounts
	hosts       int // how many --allow-host flags the next server gets
	servers     []*server
	workspaces  []*workspace
	checkpoints []*checkpoint
}

func newWorld(t *testing.T, on testkit.Target, seed int) *world {
	w := &world{
		t:      t,
		host:   testkit.NewHost(t, on),
		random: rand.New(rand.NewPCG(uint64(seed), 0)),
		mounts: mounts{"a": folders[0]},
	}
	t.Cleanup(func() {
		if t.Failed() || testing.Verbose() {
			t.Logf("GLOVEBOX_TEST_SEEDS=%d took these steps:\n%s", seed, strings.Join(w.story, "\n"))
		}
	})
	for _, folder := range folders {
		w.host.Write(folder+"/"+baseFile, folder)
	}
	w.servers = []*server{w.start(pick(w, callers))}
	return w
}

func (w *world) note(format string, arguments ...any) {
	w.story = append(w.story, fmt.Sprintf("%3d ", len(w.story))+fmt.Sprintf(format, arguments...))
}

// unique is a word that no other step has.
func (w *world) unique() string { return fmt.Sprint("n", len(w.story)) }

func (w *world) oneIn(n int) bool { return w.random.IntN(n) == 0 }

func pick[T any](w *world, from []T) T { return from[w.random.IntN(len(from))] }

func (w *world) step() {
	s := pick(w, w.servers)
	switch n := w.random.IntN(100); {
	case n < 60:
		w.perform(s, w.anyAction(s))
		// Left unchecked, a step may be the last thing that a server does.
		if !w.oneIn(3) {
			w.check(s)
		}
	case n < 65:
		w.tryOthersWork(s)
	case n < 73:
		w.changeConfig()
		w.restart(s, s.caller)
	case n < 81:
		w.restart(s, pick(w, callers))
	case n < 84:
		w.restart(s, s.caller)
	case n < 87:
		w.kill(s)
		*s = *w.start(s.caller)
	case n < 95:
		w.killDuring(s)
	case len(w.servers) == 1:
		w.note("a second server")
		w.servers = append(w.servers, w.start(pick(w, []caller{s.caller, s.caller, pick(w, callers)})))
	default:
		w.stop(w.servers[1])
		w.servers = w.servers[:1]
	}
}

// recoverEverything copies each workspace into an empty one, for each caller that should be able to.
func (w *world) recoverEverything() {
	for _, s := range w.servers {
		w.stop(s)
	}
	w.servers = nil
	// The lesser token has only the mount a, so it takes the folders in turn.
	for _, round := range []struct {
		caller
		mounts
	}{
		{selfSigned, mounts{"a": folders[0], "b": folders[1]}}, {greater, mounts{"b": folders[0], "c": folders[1]}},
		{lesser, mounts{"a": folders[0]}}, {lesser, mounts{"a": folders[1]}},
	} {
		sources := w.copyable(round.caller, nil)
		if len(sources) == 0 {
			continue
		}
		w.mounts = round.mounts
		s := w.startIn(round.caller, "recovery")
		for _, source := range sources {
			if source != s.workspace {
				w.perform(s, w.copyIn(s, source))
				w.check(s)
				w.perform(s, w.reset(s))
			}
		}
		w.stop(s)
	}
	for _, folder := range folders {
		if entries, _ := os.ReadDir(w.host.Path(folder)); len(entries) != 1 || w.host.Read(folder+"/"+baseFile) != folder {
			w.t.Errorf("the user's folder %s was changed, though nothing was applied", folder)
		}
	}
}
