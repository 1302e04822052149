package store

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/capabilities"
)

type budget = capabilities.Budget

// chain makes links named "0", "1" and so on.
func chain(budgets ...budget) (links []capabilities.Link) {
	for i, b := range budgets {
		links = append(links, capabilities.Link{ID: fmt.Sprint(i), Budget: b})
	}
	return links
}

func exhausted(t *testing.T, err error, want Exhausted) {
	t.Helper()
	if got, ok := errors.AsType[*Exhausted](err); !ok || *got != want {
		t.Fatalf("got %#v, want %+v", err, want)
	}
}

func TestMain(m *testing.M) {
	if home := os.Getenv("STORE_TEST_SPENDER_HOME"); home != "" {
		spender(home, os.Getenv("STORE_TEST_SPENDER_DSN"))
		return
	}
	m.Run()
}

// spender is a process of its own. It makes 100 calls at once when its input ends.
func spender(home, dsn string) {
	s := must(Open(ctx, home, dsn))
	defer s.Close()
	fmt.Println(0)
	must(io.ReadAll(os.Stdin))
	fmt.Println(race(100, func(int) bool {
		err := s.SpendCall(ctx, chain(budget{Calls: 1000}, budget{Calls: 50}))
		if _, refused := errors.AsType[*Exhausted](err); err != nil && !refused {
			panic(err)
		}
		return err == nil
	}))
}

func TestBudgetIsExactAcrossProcesses(t *testing.T) {
	onBoth(t, func(t *testing.T, d *database) {
		var inputs []io.Closer
		var outputs []*bufio.Reader
		for range 2 {
			cmd := exec.CommandContext(t.Context(), must(os.Executable()))
			cmd.Env = append(os.Environ(), "STORE_TEST_SPENDER_HOME="+d.home, "STORE_TEST_SPENDER_DSN="+d.dsn)
			cmd.Stderr = os.Stderr
			inputs, outputs = append(inputs, must(cmd.StdinPipe())), append(outputs, bufio.NewReader(must(cmd.StdoutPipe())))
			check(t, cmd.Start())
			t.Cleanup(func() { _ = cmd.Wait() })
		}
		sum := func() int {
			var a, b int
			must(fmt.Fscanln(outputs[0], &a))
			must(fmt.Fscanln(outputs[1], &b))
			return a + b
		}
		sum() // both are ready
		check(t, errors.Join(inputs[0].Close(), inputs[1].Close()))
		equal(t, sum(), 50)
		equal(t, must(d.open().Usage(ctx, "0")).Calls, 50)
	})
}

func TestChildrenShareTheirParentsBudget(t *testing.T) {
	onBoth(t, func(t *testing.T, d *database) {
		s, left, right := d.open(), chain(budget{Calls: 3}, budget{Calls: 2}), chain(budget{Calls: 3}, budget{})
		left[1].Expires, right[1].ID = d.now().Add(time.Minute), "right"
		check(t, errors.Join(s.SpendCall(ctx, left), s.SpendCall(ctx, left)))
		exhausted(t, s.SpendCall(ctx, left), Exhausted{"calls", 2, 0})
		check(t, errors.Join(s.Sweep(ctx), s.Close()))

		s = d.open()
		check(t, s.SpendCall(ctx, right))
		exhausted(t, s.SpendCall(ctx, right), Exhausted{"calls", 3, 0})
		equal(t, must(s.Usage(ctx, "right")), Usage{})
		equal(t, rowsIn(s, "budgets"), 2)
		d.advance(time.Minute + grace)
		check(t, s.Sweep(ctx))
		equal(t, rowsIn(s, "budgets"), 1)

		check(t, s.Close()) // links without a budget need no database
		check(t, errors.Join(s.SpendCall(ctx, chain(budget{})), s.Charge(ctx, chain(budget{}), time.Second, 1)))
	})
}

func TestRateIsASlidingMinute(t *testing.T) {
	onBoth(t, func(t *testing.T, d *database) {
		s, links := d.open(), chain(budget{CallsPerMinute: 3}, budget{Calls: 5})
		check(t, s.SpendCall(ctx, links))
		d.advance(50 * time.Second)
		equal(t, race(10, func(int) bool { return s.SpendCall(ctx, links) == nil }), 2)
		check(t, s.Sweep(ctx))
		exhausted(t, s.SpendCall(ctx, links), Exhausted{"calls_per_minute", 3, 10 * time.Second})
		d.advance(10 * time.Second)
		check(t, s.SpendCall(ctx, links))
		err := s.SpendCall(ctx, links)
		equal(t, err.Error(), "the token's budget is used up (calls_per_minute: 3); retry in 50 s")
		d.advance(50 * time.Second)
		check(t, s.SpendCall(ctx, links))
		check(t, s.SpendCall(ctx, links[:1]))
		// Both are used up now, and waiting would not help.
		exhausted(t, s.SpendCall(ctx, links), Exhausted{"calls", 5, 0})
	})
}

func TestCharge(t *testing.T) {
	onBoth(t, func(t *testing.T, d *database) {
		s, links := d.open(), chain(budget{CPUSeconds: 2}, budget{EgressBytes: 100})
		cancelled, cancel := context.WithCancel(ctx)
		cancel()
		check(t, s.Charge(cancelled, links, 1500*time.Millisecond, 99))
		check(t, s.Charge(ctx, links, -time.Hour, -1000))
		exhausted(t, s.Charge(ctx, links, 0, 1), Exhausted{"egress_bytes", 100, 0})
		exhausted(t, s.SpendCall(ctx, links), Exhausted{"egress_bytes", 100, 0})
		equal(t, must(s.Usage(ctx, "0")), Usage{0, 1500 * time.Millisecond, 100})
		check(t, s.SpendCall(ctx, links[:1]))
		for range 140 { // enough to overflow
			exhausted(t, s.Charge(ctx, links[:1], math.MaxInt64, math.MaxInt64), Exhausted{"cpu_seconds", 2, 0})
		}
		exhausted(t, s.SpendCall(ctx, links[:1]), Exhausted{"cpu_seconds", 2, 0})
	})
}

func BenchmarkStore(b *testing.B) {
	for _, kind := range []string{"sqlite", "postgres"} {
		b.Run(kind, func(b *testing.B) {
			d := newDatabase(b, kind)
			s, links, ids := d.open(), chain(budget{Calls: 1 << 50}), []string{"a", "b", "c"}
			s.now = time.Now
			run := func(name string, op func() error) {
				b.Run(name, func(b *testing.B) {
					for b.Loop() {
						if err := op(); err != nil {
							b.Fatal(err)
						}
					}
				})
			}
			run("open", func() error { return must(Open(ctx, d.home, d.dsn)).Close() })
			run("standing", func() error { return s.Standing(ctx, issuedTo("ann", d.now(), ids)) })
			run("spend", func() error { return s.SpendCall(ctx, links) })
		})
	}
}
