package store

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// An Access is a host or mount that a person approved for an owner.
type Access struct {
	Kind    string    `json:"kind"` // host or mount
	Value   string    `json:"value"`
	Expires time.Time `json:"expires"`
}

// GrantAccess records an access, or gives one that the owner has a new expiry.
func (s *Store) GrantAccess(ctx context.Context, owner string, a Access) error {
	if a.Kind != "host" && a.Kind != "mount" {
		return fmt.Errorf("unknown kind of access %q; use host or mount", a.Kind)
	}
	return s.setMark(ctx, mark{markKey: markKey{markAccess, owner}, value: a.Kind + ":" + a.Value, at: a.Expires.UnixMicro()})
}

// Accesses lists what the owner has now, sorted. It is as fresh as Standing.
func (s *Store) Accesses(ctx context.Context, owner string) (list []Access, err error) {
	err = s.readMarks(ctx, func(m *marks) error {
		held := m.access[owner]
		if len(held) == 0 {
			return nil
		}
		for _, entry := range slices.Sorted(maps.Keys(held)) {
			if expires := instant(held[entry]); expires.After(s.now()) {
				kind, value, _ := strings.Cut(entry, ":")
				list = append(list, Access{kind, value, expires})
			}
		}
		return nil
	})
	return list, err
}
