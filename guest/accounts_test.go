//go:build linux

package guest

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

func TestEachJobIsChargedItsOwnTimeOnce(t *testing.T) {
	var a accounts
	busy, brief := &job{id: "busy", tag: 1}, &job{id: "brief", tag: 2}
	a.open(busy)
	a.open(brief)
	for i, step := range []struct {
		total     time.Duration
		processes []process
		ending    *job
		want      string
	}{
		{900, []process{{pid: 5, tag: 1, cpu: 900}, {pid: 6, tag: 2}}, nil, "map[busy:900ns false]"},
		{1530, []process{{pid: 5, tag: 1, cpu: 1500}}, brief, "map[brief:30ns true busy:600ns false]"},
		{1530, []process{{pid: 5, tag: 1, cpu: 1500}}, nil, "map[]"},
		{1600, []process{{pid: 7, tag: 1, cpu: 10}}, busy, "map[busy:70ns false]"},
		{1700, nil, nil, "map[busy:100ns true]"},
	} {
		a.settle(step.total, step.processes, time.Now().Add(time.Second), step.ending)
		got := map[string]string{}
		for _, spent := range a.report() {
			got[spent.Job] = fmt.Sprint(spent.CPU, spent.Over)
		}
		if fmt.Sprint(got) != step.want {
			t.Errorf("step %d: got %v, want %s", i, got, step.want)
		}
	}
}

func TestChangedPathsFitOneReply(t *testing.T) {
	c := changes{paths: map[string]bool{}}
	c.add("/tmp/home/caf\xe9/file")
	for i := range wire.MaxEffects {
		c.add(fmt.Sprint("/workspace/build/out/", i))
	}
	c.add("/workspace/build/out/later/file")
	if got := slices.Sorted(maps.Keys(c.paths)); !slices.Equal(got, []string{"/tmp/home", "/workspace/build/out"}) {
		t.Errorf("got %q", got)
	}
}
