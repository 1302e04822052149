package capabilities

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"time"
)

// A Link is one signed part of a token.
type Link struct {
	ID      string    `json:"id"`              // the hash of its signed content, in hex
	Budget  Budget    `json:"budget,omitzero"` // its own, shared with all links below
	Expires time.Time `json:"expires"`         // never later than its parent's
}

// An Authority is what a whole token amounts to.
type Authority struct {
	Issuer     string    `json:"issuer"`
	Subject    string    `json:"subject"`
	Holders    []string  `json:"holders,omitempty"`    // one for each link after the root; may be ""
	Links      []Link    `json:"links"`                // the root first
	Grant      Grant     `json:"grant"`                // the intersection of all links; When is ""
	Conditions []string  `json:"conditions,omitempty"` // the When of each link that has one; all must hold
	IssuedAt   time.Time `json:"issued_at"`            // of the root, which no holder can change
	Expires    time.Time `json:"expires"`
	Delegable  bool      `json:"delegable"`
	Owner      string    `json:"owner"` // see OwnerOf
	// KeyID names the key that signed the root. It is "" for an authority that is not from a capability token.
	KeyID string `json:"-"`
}

// LinkIDs lists the links' ids, the root first.
func (a *Authority) LinkIDs() []string {
	ids := make([]string, len(a.Links))
	for i, link := range a.Links {
		ids[i] = link.ID
	}
	return ids
}

// OwnerOf returns the 32 hex digits that name a caller with one exact grant. Approvals belong to it.
// Times and link IDs play no part, so a renewed token keeps its owner. Each narrowing adds a holder,
// named or not, so a narrowed token never has its parent's.
func OwnerOf(issuer, subject string, holders []string, g Grant, conditions []string) string {
	var mounts []string
	for _, name := range slices.Sorted(maps.Keys(g.Mounts)) {
		mounts = append(mounts, name, string(g.Mounts[name]))
	}
	h := sha256.New()
	// Lengths rather than quoting, which varies with Go's Unicode tables: owners are stored.
	write := func(list ...string) {
		fmt.Fprintf(h, "%d;", len(list))
		for _, s := range list {
			fmt.Fprintf(h, "%d:%s", len(s), s)
		}
	}
	write("glovebox owner 1", issuer, subject, g.When)
	write(holders...)
	write(mounts...)
	for _, set := range [][]string{g.Tools, g.Hosts, g.Secrets, g.Askable, conditions} {
		write(sortedSet(slices.Clone(set))...)
	}
	for _, a := range g.amounts() {
		fmt.Fprintf(h, "%d;", *a.value)
	}
	fmt.Fprintf(h, "%g", g.Limits.CPUs)
	return hex.EncodeToString(h.Sum(nil)[:16])
}

// extend takes in a link whose signature and place in the chain have been checked.
func (a *Authority) extend(id string, c *common) {
	expires := fromSeconds(c.Expires)
	if len(a.Links) == 0 {
		a.Grant, a.Expires = *c.Grant, expires
		a.Grant.When = ""
	} else {
		a.Grant = a.Grant.narrowedBy(*c.Grant)
	}
	if expires.Before(a.Expires) {
		a.Expires = expires
	}
	if c.Grant.When != "" {
		a.Conditions = append(a.Conditions, c.Grant.When)
	}
	a.Delegable = c.Next != ""
	a.Links = append(a.Links, Link{ID: id, Budget: c.Grant.Budget, Expires: a.Expires})
}

func (a *Authority) checkExpiry(now time.Time) error {
	if !now.Before(a.Expires) {
		return fmt.Errorf("%w at %s; get a new one", ErrExpired, a.Expires.Format(time.RFC3339))
	}
	return nil
}
