package workspace

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/internal/presence"
	"github.com/glovebox-mcp/glovebox/internal/store"
	"github.com/glovebox-mcp/glovebox/workspace/storage"
)

const (
	defaultName = "default"
	// unknownName is given to work whose sandbox name the log no longer tells.
	unknownName = "recovered"
	// leastMigratedKeep gives the user time to come back for what had no expiry before.
	leastMigratedKeep = 7 * 24 * time.Hour
)

// Migrate makes workspaces of the review copies and private folders in the earlier layout, and re-keys the checkpoints
// of that time. It reads the audit log only if there is something to move. What an earlier server is using, and what
// a crash or an error leaves, is moved by a later run.
func Migrate(ctx context.Context, in Inventory, log audit.Volume) error {
	parts, owners, err := findEarlier(ctx, in)
	if len(parts)+len(owners) == 0 {
		return err
	}
	lock := flock.New(filepath.Join(in.Config.Home, "migrate.lock"))
	if _, err := lock.TryLockContext(ctx, 20*time.Millisecond); err != nil {
		return err
	}
	defer lock.Close()
	parts, owners, findErr := findEarlier(ctx, in)
	found := len(parts)
	parts, err = unused(ctx, in, parts)
	if len(parts) < found {
		findErr = errors.Join(
			findErr,
			errors.New("a server of an earlier release is using it; stop that server, or close its client"),
		)
	}
	if err != nil || len(parts)+len(owners) == 0 {
		return errors.Join(findErr, err)
	}
	past, err := readHistory(ctx, in.Config, log, parts, owners)
	if err != nil {
		return err
	}
	for _, earlier := range owners {
		err = errors.Join(err, in.Store.RekeyCheckpoints(ctx, earlier.Owner, past.heirOf(earlier)))
	}
	groups := past.group(parts)
	for _, key := range slices.Sorted(maps.Keys(groups)) {
		g := groups[key]
		g.record.Expires = time.Now().Add(max(in.Config.Storage.Keep.D(), leastMigratedKeep))
		err = errors.Join(err, in.home().Adopt(ctx, key, g.record, g.parts))
	}
	return errors.Join(findErr, err)
}

func findEarlier(ctx context.Context, in Inventory) ([]storage.Earlier, []store.EarlierOwner, error) {
	parts, err := in.home().Earlier()
	owners, storeErr := in.Store.EarlierOwners(ctx)
	return parts, owners, errors.Join(err, storeErr)
}

// unused leaves out the copies that are open, and the private folders of an owner whose sandbox is running.
func unused(ctx context.Context, in Inventory, parts []storage.Earlier) ([]storage.Earlier, error) {
	live, err := in.Store.LiveSandboxes(ctx)
	return slices.DeleteFunc(parts, func(part storage.Earlier) bool {
		running := func(l store.Live) bool { return l.Owner == part.Owner && presence.Alive(in.Config.Home, l.Server) }
		return part.InUse() || slices.ContainsFunc(live, running)
	}), err
}

// heirOf names who gets an earlier owner's checkpoints. Where the log does not tell, a token of that very grant still
// finds them.
func (h *history) heirOf(earlier store.EarlierOwner) string {
	switch o := h.owners[earlier.Owner]; {
	case o.selfSigned, o.authority == nil && earlier.Subject == localSubject:
		return earlierSelfSigned
	case o.authority != nil:
		return Caller{Authority: o.authority}.Owner()
	}
	return earlier.Owner
}

// A group is the parts of one earlier owner, sandbox name and slot, which become one workspace.
type group struct {
	record storage.Record
	parts  []storage.Earlier
}

func (h *history) group(parts []storage.Earlier) map[string]*group {
	groups := map[string]*group{}
	for _, part := range parts {
		owner, name, source := part.Owner, defaultName, part.Source()
		if owner == "" {
			owner, name = h.whoseCopy(part, source)
		}
		key := fmt.Sprint(owner, "/", name, "/", part.Slot)
		if owner == "" {
			key = fmt.Sprint(part.Tenant, "/", part.Digest, "/", part.Slot)
		}
		if groups[key] == nil {
			groups[key] = &group{record: h.record(part, owner, name)}
		}
		r := &groups[key].record
		if part.Owner != "" {
			part.As, source = h.privateName(part.Digest)
			// Every sandbox of the owner's could write there.
			r.Labels = union(r.Labels, h.owners[owner].all.labels)
		}
		if source != "" {
			r.Folders[source] = r.Folders[source] || part.Owner == ""
			r.Labels = union(r.Labels, h.labelsOf(source))
		}
		groups[key].parts = append(groups[key].parts, part)
	}
	return groups
}

// whoseCopy finds the owner and the sandbox name that give a copy's digest.
func (h *history) whoseCopy(part storage.Earlier, source string) (owner, name string) {
	paths := h.spellings(source)
	// Most are found by their owner's own names, which spares trying all of the tenant's.
	for _, anyName := range []bool{false, true} {
		for _, owner := range h.ownersIn[part.Tenant] {
			names := slices.Collect(maps.Keys(h.owners[owner].names))
			if anyName {
				names = slices.Collect(maps.Keys(h.namesIn[part.Tenant]))
			}
			for _, name := range append(names, defaultName) {
				if slices.ContainsFunc(
					paths,
					func(path string) bool { return storage.Digest(owner+"/"+name, path) == part.Digest },
				) {
					return owner, name
				}
			}
		}
	}
	return "", unknownName
}

func (h *history) record(part storage.Earlier, owner, name string) storage.Record {
	r := storage.Record{Tenant: part.Tenant, Name: name, Folders: map[string]bool{}, LastUsed: part.Changed}
	o := h.owners[owner]
	if o == nil {
		o = &earlierOwner{}
	}
	used, seen := o.names[name]
	if !seen && part.Owner != "" && len(o.names) > 0 {
		used, seen = &o.all, true
	}
	if seen {
		// The first slot is the one that an earlier server would have resumed.
		r.Labels, r.LastUsed = used.labels, used.last.Add(-time.Duration(part.Slot))
		maps.Copy(r.Folders, used.folders)
	} else {
		// Its data may have come from any mount.
		r.Labels = h.labelsOf("")
	}
	switch {
	case o.selfSigned:
		Caller{Authority: o.authority, SelfSigned: true}.sign(&r)
		r.Owner = earlierSelfSigned
	case o.authority != nil:
		Caller{Authority: o.authority}.sign(&r)
	case part.Tenant == selfSignedTenant || part.Tenant == h.localTenant:
		r.Tenant, r.SelfSigned, r.Subject = selfSignedTenant, true, localSubject
	default:
		// Only a token of that very grant has this owner.
		r.Owner = owner
	}
	return r
}
