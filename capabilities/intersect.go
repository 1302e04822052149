package capabilities

import (
	"fmt"
	"slices"

	"github.com/glovebox-mcp/glovebox/internal/hostname"
)

// narrowedBy returns what both g and a later link's grant allow. Both are canonical.
func (g Grant) narrowedBy(link Grant) Grant {
	if link.Tools != nil {
		g.Tools = sortedSet(append(keep(g.Tools, link.AllowsTool), keep(link.Tools, g.AllowsTool)...))
	}
	if link.Mounts != nil {
		both := map[string]Mode{}
		for name, mode := range link.Mounts {
			if held, ok := g.Mounts[name]; ok {
				both[name] = held.Least(mode)
			}
		}
		g.Mounts = both
	}
	if link.Hosts != nil {
		g.Hosts = hostname.Intersect(g.Hosts, link.Hosts)
	}
	if link.Secrets != nil {
		g.Secrets = keep(g.Secrets, func(name string) bool { return slices.Contains(link.Secrets, name) })
	}
	if link.Askable != nil {
		both := hostname.Intersect(g.AskableHosts(), link.AskableHosts())
		for _, entry := range link.Askable {
			if name, mode, ok := cutMount(entry); ok {
				if held, ok := g.AskableMount(name); ok {
					both = append(both, joinMount(name, held.Least(mode)))
				}
			}
		}
		g.Askable = sortedSet(both)
	}
	asked := link.amounts()
	for i, held := range g.amounts() {
		*held.value = lower(*held.value, *asked[i].value)
	}
	g.Limits.CPUs = lower(g.Limits.CPUs, link.Limits.CPUs)
	return g
}

// Covers reports whether g grants all that other does. Limits and budgets play no part.
func (g Grant) Covers(other Grant) bool {
	other.Limits, other.Budget = Limits{}, Budget{}
	return g.covers(other) == nil
}

// covers names the first thing that link asks for and g lacks. When a token is narrowed,
// it tells the holder at once what the intersection would drop in silence.
func (g Grant) covers(link Grant) error {
	lacks := func(kind string, what any) error {
		return fmt.Errorf(
			"the token does not grant %s %v, so it can't pass that on; ask for less, or mint a new token",
			kind,
			what,
		)
	}
	for _, tool := range link.Tools {
		if !g.AllowsTool(tool) {
			return lacks("the tool", tool)
		}
	}
	for name, mode := range link.Mounts {
		if g.Mounts[name].Least(mode) != mode {
			return lacks("the mount", name+":"+string(mode))
		}
	}
	for _, host := range link.Hosts {
		if !hostname.Covers(g.Hosts, host) {
			return lacks("the host", host)
		}
	}
	for _, secret := range link.Secrets {
		if !slices.Contains(g.Secrets, secret) {
			return lacks("the secret", secret)
		}
	}
	for _, entry := range link.Askable {
		if !g.mayAsk(entry) {
			return lacks("asking for", entry)
		}
	}
	asked := link.amounts()
	for i, held := range g.amounts() {
		if want := *asked[i].value; lower(*held.value, want) < want {
			return lacks(held.name+" above", *held.value)
		}
	}
	if lower(g.Limits.CPUs, link.Limits.CPUs) < link.Limits.CPUs {
		return lacks("limits.cpus above", g.Limits.CPUs)
	}
	return nil
}

func (g Grant) mayAsk(entry string) bool {
	if name, mode, ok := cutMount(entry); ok {
		held, _ := g.AskableMount(name)
		return held.Least(mode) == mode
	}
	return hostname.Covers(g.AskableHosts(), entry)
}

// lower returns the tighter of two bounds, where zero is none.
func lower[T int64 | float64](a, b T) T {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
}

func keep(list []string, wanted func(string) bool) []string {
	return slices.DeleteFunc(slices.Clone(list), func(s string) bool { return !wanted(s) })
}
