package workspace

import (
	"maps"
	"slices"

	"github.com/glovebox-mcp/glovebox/capabilities"
)

// mostTokens bounds the tokens that a workspace watches for revocation. The oldest is forgotten first.
const mostTokens = 256

// tokens are those that have been used in a workspace. Its lock guards them.
type tokens struct {
	byID  map[string]*capabilities.Authority
	spent map[string]string // which budget, for those that have run out of one
	added int               // how many it has ever had
}

func tokenID(a *capabilities.Authority) string { return a.Links[len(a.Links)-1].ID }

func hasBudget(a *capabilities.Authority) bool {
	return slices.ContainsFunc(a.Links, func(l capabilities.Link) bool { return l.Budget != capabilities.Budget{} })
}

func (t *tokens) add(a *capabilities.Authority) {
	if t.byID == nil {
		t.byID, t.spent = map[string]*capabilities.Authority{}, map[string]string{}
	}
	if t.byID[tokenID(a)] == nil {
		if len(t.byID) >= mostTokens {
			t.remove(slices.MinFunc(t.all(), func(a, b *capabilities.Authority) int { return a.IssuedAt.Compare(b.IssuedAt) }))
		}
		t.added++
	}
	t.byID[tokenID(a)] = a
}

// watch adds a token of which only a part is known, and which must not take the place of the whole.
func (t *tokens) watch(a *capabilities.Authority) {
	if t.byID[tokenID(a)] == nil {
		t.add(a)
	}
}

func (t *tokens) remove(a *capabilities.Authority) {
	delete(t.byID, tokenID(a))
	delete(t.spent, tokenID(a))
}

func (t *tokens) markSpent(a *capabilities.Authority, budget string) {
	if t.byID[tokenID(a)] != nil {
		t.spent[tokenID(a)] = budget
	}
}

// all lists them, the longest-lasting first.
func (t *tokens) all() []*capabilities.Authority {
	return slices.SortedFunc(maps.Values(t.byID), func(a, b *capabilities.Authority) int { return b.Expires.Compare(a.Expires) })
}

// latest is the longest-lasting one that is known whole and has budget left, or nil.
func (t *tokens) latest() *capabilities.Authority {
	for _, a := range t.all() {
		if t.spent[tokenID(a)] == "" && a.Owner != "" {
			return a
		}
	}
	return nil
}
