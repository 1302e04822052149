//go:build unix

package view

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
)

func files(d tree) []string {
	return slices.DeleteFunc(strings.Fields(d.String()), func(e string) bool { return strings.HasSuffix(e, "/") })
}

// scramble writes or removes a random path, turning files into folders and back.
func scramble(t *testing.T, random *rand.Rand, d tree, text string) {
	rel := []string{"a", "b", "a/a", "a/b", "b/a", "a/a/a", "c", "d"}[random.IntN(8)]
	for parent := range parents(rel) {
		if info, err := os.Lstat(d.at(parent)); err == nil && !info.IsDir() {
			d.edit(t, "-"+parent)
		}
	}
	d.edit(t, "-"+rel)
	if random.IntN(4) > 0 {
		d.edit(t, rel+"="+text)
	}
}

// Whatever both sides do, following loses none of the agent's files, a refused
// apply changes nothing, and a successful one or a reset makes the sides equal.
func TestRandomEditsOnBothSides(t *testing.T) {
	for seed := range uint64(25) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 1))
			f := open(t, newTree(t, "a/a=h", "c=h"), Rules{})
			for round := range 6 {
				mark := fmt.Sprint("agent", round)
				for range random.IntN(3) {
					scramble(t, random, f.mine, mark)
				}
				for range random.IntN(3) {
					scramble(t, random, f.theirs, fmt.Sprint("user", round))
				}
				host, written := f.theirs.String(), strings.Count(f.mine.String(), mark)
				if random.IntN(5) == 0 {
					f.crash()
					f.start(f.dir, Rules{})
				}
				f.hostEdits()
				equal(t, strings.Count(f.mine.String(), mark), fmt.Sprint(written))
				saves := strings.Count(host, fmt.Sprint("user", round))
				if err := f.snapshot().Apply(); err != nil {
					refused(t, err, "the host changed")
					equal(t, f.theirs, host)
					err = f.Reset()
					must(t, err)
				}
				equal(t, strings.Count(f.theirs.String(), fmt.Sprint("user", round)), fmt.Sprint(saves))
				f.hostEdits()
				equal(t, files(f.mine), fmt.Sprint(files(f.theirs)))
			}
		})
	}
}
