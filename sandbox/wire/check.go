package wire

import (
	"fmt"
	"strings"
)

// Check refuses a reply that is out of bounds, and shortens the names in it, so that the host can use it
// without checking again.
func (r *Reply) Check() error {
	const mostEntries, mostImages, longestText = 100000, 8, 4096
	valid := true
	excerpt := func(e *Excerpt) {
		valid = valid && (e == nil || 0 <= e.From && e.From <= e.To && e.To <= len(e.Bytes))
	}
	text := func(texts ...*string) {
		for _, t := range texts {
			if len(*t) > longestText {
				*t = strings.ToValidUTF8((*t)[:longestText], "")
			}
		}
	}
	names := func(lists ...[]string) {
		for _, list := range lists {
			valid = valid && len(list) <= MaxEffects
			for i := range list {
				text(&list[i])
			}
		}
	}
	effects := func(e *Effects) {
		text(&e.Incomplete)
		names(e.Created, e.Changed, e.Deleted, e.Opened, e.Programs, e.Connections)
	}
	usage := func(u *Usage) {
		valid = valid && u.CPU >= 0 && u.Memory >= 0 && len(u.Spent) <= MaxEffects
		names(u.Jobs)
		for _, spent := range u.Spent {
			valid = valid && spent.CPU >= 0
			if spent.Late != nil {
				effects(spent.Late)
			}
		}
	}
	names(r.Paths)
	text(&r.Error, &r.Limit)
	if f := r.Facts; f != nil {
		text(&f.Kernel, &f.Label)
		names(f.Decoys, f.Languages)
	}
	if j := r.Job; j != nil {
		for _, e := range []*Excerpt{&j.Stdout.Head, j.Stdout.Tail, &j.Stderr.Head, j.Stderr.Tail} {
			excerpt(e)
		}
		text(&j.Stopped, &j.Detail)
		names(j.Leftovers)
		effects(&j.Effects)
		usage(&j.Usage)
		valid = valid && len(j.Images) <= mostImages
	}
	if r.Usage != nil {
		usage(r.Usage)
	}
	if c := r.Content; c != nil {
		excerpt(&c.Text)
		text(&c.Encoding)
	}
	if l := r.Listing; l != nil {
		valid = valid && len(l.Entries) <= mostEntries
		text(&l.Capped)
		names(l.Skipped)
		for i := range l.Entries {
			excerpt(l.Entries[i].Text)
			text(&l.Entries[i].Path, &l.Entries[i].Kind)
		}
	}
	if !valid {
		return fmt.Errorf("%w: a reply out of bounds", ErrProtocol)
	}
	return nil
}
