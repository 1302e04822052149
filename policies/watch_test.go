package policies

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestWatch(t *testing.T) {
	file, clock := filepath.Join(t.TempDir(), "policy.yaml"), time.Now()
	write := func(text string, modified time.Time) {
		t.Helper()
		if err := errors.Join(os.WriteFile(file, []byte(text), 0o600), os.Chtimes(file, modified, modified)); err != nil {
			t.Fatal(err)
		}
	}
	write("default: allow", clock)
	var live *Live
	var reports string
	var refusal error
	live, err := Watch(file, catalog, func(p *Policy, err error) error {
		if live.Current() == p {
			t.Error("the policy is in force before it is accepted")
		}
		if err != nil {
			reports += "broken "
		} else {
			reports += "loaded "
		}
		return refusal
	})
	if err != nil {
		t.Fatal(err)
	}
	live.now, live.checked = func() time.Time { return clock }, clock
	step := func(name string, wait time.Duration, want Effect, wantReports string) {
		t.Helper()
		reports = ""
		for range 2 {
			clock = clock.Add(wait)
			if got := live.Current().Decide(call("restore")).Effect; got != want {
				t.Errorf("%s: got %s, want %s", name, got, want)
			}
		}
		if reports != wantReports {
			t.Errorf("%s: reports %q, want %q", name, reports, wantReports)
		}
	}
	first := clock
	step("unchanged", watchInterval, Allow, "")
	write("default: ask  ", first)
	step("too soon", time.Millisecond, Allow, "")
	step("same size and timestamp", watchInterval, Ask, "loaded ")
	step("settled", time.Minute, Ask, "")
	write("default: [", clock)
	step("broken", time.Minute, Ask, "broken ")
	write("", clock)
	step("emptied", time.Minute, Ask, "broken ")
	if err := os.Remove(file); err != nil {
		t.Fatal(err)
	}
	step("removed", time.Minute, Ask, "broken ")
	write("default: deny", clock)
	refusal = errors.New("cannot record it")
	step("not accepted", time.Minute, Ask, "loaded loaded ")
	refusal = nil
	step("accepted", time.Minute, Deny, "loaded ")

	if live, err := Watch("strict", catalog, nil); err != nil || live.Current().Name() != "strict" {
		t.Error("a preset:", err)
	}
}
