package capabilities

import (
	"crypto/ed25519"
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/glovebox-mcp/glovebox/internal/hostname"
)

// The same cases on every run, unless -rapid.seed asks for others.
func init() {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
}

// forge appends a link as a holder who ignores Narrow's checks would.
func forge(token string, g Grant, ttl time.Duration) string {
	parent := must(parseChain(token, nil))
	shared, tail := newCommon(time.Now().Add(ttl), g, true)
	link := must(sign(parent.next, linkType, linkClaims{Parent: parent.Links[len(parent.Links)-1].ID, common: shared}))
	return token[:strings.LastIndex(token, separator)+1] + link + tail
}

var grants = rapid.Custom(func(t *rapid.T) Grant {
	list := func(name string, choices ...string) []string {
		if rapid.Bool().Draw(t, "inherit "+name) {
			return nil
		}
		return append([]string{}, rapid.SliceOfN(rapid.SampledFrom(choices), 0, 4).Draw(t, name)...)
	}
	hosts := []string{"*", "*:22", "*.test", "*.a.test", "*.a.test:443", "a.test", "x.a.test:80", "x.a.test:22", "bada.test"}
	g := Grant{
		Tools: list(
			"tools",
			"*",
			"r*",
			"run_*",
			"run_code",
			"read_file",
		),
		Hosts:   list("hosts", hosts...),
		Secrets: list("secrets", "A", "B"),
		Askable: list("askable", append(hosts, "mount:a", "mount:a:rw", "mount:b:review")...),
		When:    rapid.SampledFrom([]string{"", "p", "q"}).Draw(t, "when"),
	}
	if rapid.Bool().Draw(t, "has mounts") {
		g.Mounts = rapid.MapOf(rapid.SampledFrom([]string{"a", "b"}), rapid.SampledFrom(modes)).Draw(t, "mounts")
	}
	for _, a := range g.amounts() {
		*a.value = rapid.SampledFrom([]int64{0, 0, 0, 1, 2}).Draw(t, a.name)
	}
	g.Limits.CPUs = rapid.SampledFrom([]float64{0, 1, 2}).Draw(t, "cpus")
	return g
})

// probe asks a grant about each thing in a small world. Under inherit, a nil field says yes to all.
func probe(g Grant, inherit bool) map[string]bool {
	answers := map[string]bool{}
	say := func(absent, yes bool, thing ...any) { answers[fmt.Sprintln(thing...)] = yes || absent && inherit }
	for _, tool := range []string{"run_code", "run_command", "read_file", "restore", "checkpoint"} {
		say(g.Tools == nil, g.AllowsTool(tool), "tool", tool)
	}
	for _, host := range []string{"a.test", "x.a.test", "y.a.test", "bada.test", "example.com"} {
		for _, port := range []int{22, 80, 443} {
			say(g.Hosts == nil, hostname.Matches(g.Hosts, host, port), "host", host, port)
			say(g.Askable == nil, hostname.Matches(g.AskableHosts(), host, port), "ask", host, port)
		}
	}
	for _, name := range []string{"a", "b"} {
		askable, _ := g.AskableMount(name)
		for rank, mode := range []Mode{"ro", "review", "rw"} {
			say(g.Mounts == nil, slices.Index(modes, g.Mounts[name]) >= rank, "mount", name, mode)
			say(g.Askable == nil, slices.Index(modes, askable) >= rank, "ask", name, mode)
		}
		say(g.Secrets == nil, slices.Contains(g.Secrets, strings.ToUpper(name)), "secret", name)
	}
	l, b := g.Limits, g.Budget
	for i, bound := range []int64{l.TimeoutSeconds, l.MemoryBytes, l.Processes, l.OpenFiles, l.DiskBytes, l.OutputBytes, int64(l.CPUs), b.Calls, b.CallsPerMinute, b.CPUSeconds, b.EgressBytes} {
		say(false, bound == 0 || bound >= 2, "amount", i, 2)
		say(false, bound == 0 || bound >= 3, "amount", i, 3)
	}
	return answers
}

func TestNoLinkAllowsWhatItsParentRefuses(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		root := grants.Draw(t, "root")
		token, allowed := mint(root), probe(root, false)
		for _, g := range rapid.SliceOfN(grants, 1, 4).Draw(t, "links") {
			parent, ttl := must(verify(token)), time.Duration(rapid.IntRange(1, 3).Draw(t, "ttl"))*40*time.Minute
			for thing, yes := range probe(g, true) {
				allowed[thing] = allowed[thing] && yes
			}
			next, err := Narrow(token, Narrowing{TTL: ttl, Grant: g, Delegable: true})
			if err != nil || rapid.Bool().Draw(t, "forge") {
				next = forge(token, g, ttl)
			}
			child := must(verify(next))
			if got := probe(child.Grant, false); !maps.Equal(got, allowed) {
				t.Fatalf("%+v under %+v gave %+v", g, parent.Grant, child.Grant)
			}
			conditions := slices.DeleteFunc(
				append(slices.Clone(parent.Conditions), g.When),
				func(s string) bool { return s == "" },
			)
			if !slices.Equal(child.Conditions, conditions) || !slices.Equal(child.Links[:len(parent.Links)], parent.Links) ||
				child.Expires.After(parent.Expires) || child.Owner == parent.Owner {
				t.Fatalf("%+v escapes %+v", child, parent)
			}
			token = next
		}
	})
}

func TestDamagedChainFails(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		token, twin := mint(grants.Draw(t, "root")), mint(typical)
		for _, g := range rapid.SliceOfN(grants, 1, 3).Draw(t, "links") {
			token, twin = forge(token, g, time.Hour), forge(twin, g, time.Hour)
		}
		if rapid.Bool().Draw(t, "final") {
			token = must(Narrow(token, Narrowing{}))
		}
		v := newVerifier()
		must(v.Verify(token))
		fails := func(damage string, parts ...string) {
			if _, err := v.Verify(strings.Join(parts, separator)); !errors.Is(err, ErrInvalid) {
				t.Fatalf("%s gave %v", damage, err)
			}
		}
		parts := strings.Split(token, separator)
		i := rapid.IntRange(0, len(parts)-1).Draw(t, "part")
		j := (i + rapid.IntRange(1, len(parts)-1).Draw(t, "distance")) % len(parts)
		fails("dropping", slices.Delete(slices.Clone(parts), i, i+1)...)
		fails("cutting", parts[:i]...)
		fails("repeating", slices.Insert(slices.Clone(parts), i, parts[i])...)
		fails("splicing", slices.Replace(slices.Clone(parts), i, i+1, strings.Split(twin, separator)[i])...)
		parts[i], parts[j] = parts[j], parts[i]
		fails("swapping", parts...)

		edited := []byte(token)
		edited[rapid.IntRange(0, 999).Draw(t, "place")*len(edited)/1000] ^= byte(rapid.IntRange(1, 127).Draw(t, "bits"))
		fails("editing", string(edited))
	})
}

func TestLinkIsBoundToItsParent(t *testing.T) {
	// A holder may give two links the same next key. Only prv then keeps their children apart.
	root := must(parseChain(mint(typical), nil))
	shared, _ := newCommon(time.Now().Add(time.Hour), Grant{}, false)
	link := must(sign(root.next, linkType, linkClaims{Parent: "another", common: shared}))
	_, err := root.readLink(link, root.next.Public().(ed25519.PublicKey))
	refused(t, err, "another parent")
}
