package workspace

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/internal/store"
	"github.com/glovebox-mcp/glovebox/workspace/storage"
)

const localSubject = "local"

// history is what the audit log and the config tell of the earlier layout's owners.
type history struct {
	knownMounts
	owners map[string]*earlierOwner
	// These are by tenant, for those that have something to move.
	ownersIn map[string][]string
	namesIn  map[string]map[string]bool
	// localTenant is the self-signed token's under this config's issuer.
	localTenant string
}

// earlierOwner is a caller with one exact grant.
type earlierOwner struct {
	authority  *capabilities.Authority // nil unless one was found that gives its hash
	selfSigned bool
	names      map[string]*earlierUse
	all        earlierUse
}

// earlierUse sums up the calls that were allowed in a sandbox.
type earlierUse struct {
	last    time.Time
	labels  []string
	folders map[string]bool
}

func readHistory(
	ctx context.Context,
	c *config.Config,
	log audit.Volume,
	parts []storage.Earlier,
	checkpoints []store.EarlierOwner,
) (*history, error) {
	h := &history{
		knownMounts: newKnownMounts(c), localTenant: tenantOf(c.Tokens.Issuer, localSubject),
		owners: map[string]*earlierOwner{}, ownersIn: map[string][]string{}, namesIn: map[string]map[string]bool{},
	}
	for _, part := range parts {
		h.namesIn[part.Tenant] = map[string]bool{}
		if part.Owner != "" {
			h.owner(part.Owner, part.Tenant)
		}
	}
	for _, earlier := range checkpoints {
		h.owner(earlier.Owner, tenantOf(c.Tokens.Issuer, earlier.Subject))
	}
	// The self-signed token of an unchanged config is known even without the log.
	own := &capabilities.Authority{Issuer: c.Tokens.Issuer, Subject: localSubject, Grant: c.Offer()}
	o := h.owner(capabilities.OwnerOf(own.Issuer, own.Subject, nil, own.Grant, nil), h.localTenant)
	o.authority, o.selfSigned = own, true
	if err := eachRecord(ctx, log, "config", h.addConfig); err != nil {
		return nil, err
	}
	return h, eachRecord(ctx, log, "decision", h.addDecision)
}

// eachRecord passes over a damaged line, which will never read better. A failure to read, which wraps its cause,
// may pass, and must not make work look like nobody's.
func eachRecord(ctx context.Context, volume audit.Volume, kind string, each func(*audit.Record)) error {
	if _, err := volume.List(); err != nil {
		return fmt.Errorf("reading the audit log: %w", err)
	}
	for r, err := range audit.Read(volume, audit.Filter{Type: kind}) {
		if errors.Unwrap(err) != nil || ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		} else if err == nil {
			each(r)
		}
	}
	return nil
}

func (h *history) owner(owner, tenant string) *earlierOwner {
	if h.owners[owner] == nil {
		h.owners[owner] = &earlierOwner{names: map[string]*earlierUse{}}
	}
	if !slices.Contains(h.ownersIn[tenant], owner) {
		h.ownersIn[tenant] = append(h.ownersIn[tenant], owner)
	}
	return h.owners[owner]
}

func (h *history) addDecision(r *audit.Record) {
	if r.Caller == nil || r.Caller.Owner == "" {
		return
	}
	tenant := tenantOf(r.Caller.Issuer, r.Caller.Subject)
	names := h.namesIn[tenant]
	if names == nil && h.owners[r.Caller.Owner] == nil {
		return
	}
	o := h.owner(r.Caller.Owner, tenant)
	if o.authority == nil {
		o.authority = recordedAuthority(r.Caller)
	}
	o.selfSigned = o.selfSigned || looksSelfSigned(r, o.authority)
	if r.Sandbox == nil || r.Sandbox.Workspace != "" || r.Effect != "allow" || names == nil {
		return
	}
	name := r.Sandbox.Name
	if names[name] = true; o.names[name] == nil {
		o.names[name] = &earlierUse{}
	}
	for _, use := range []*earlierUse{&o.all, o.names[name]} {
		use.last, use.labels = r.Time, union(use.labels, r.Sandbox.Labels)
		if use.folders == nil {
			use.folders = map[string]bool{}
		}
		h.addFolders(use.folders, r)
	}
	// A restore brings its checkpoint's labels only after its decision.
	if r.Tool == "restore" {
		o.names[name].labels = o.all.labels
	}
}

func looksSelfSigned(r *audit.Record, a *capabilities.Authority) bool {
	return a != nil && a.Subject == localSubject && len(r.Caller.Links) == 1 &&
		(r.Transport == "stdio" || r.Transport == "cli") &&
		slices.Equal(a.Grant.Tools, []string{"*"}) &&
		len(a.Conditions) == 0 &&
		a.Grant.Limits == capabilities.Limits{} &&
		a.Grant.Budget == capabilities.Budget{}
}

// recordedAuthority is nil unless what the record says gives its owner.
func recordedAuthority(c *audit.Caller) *capabilities.Authority {
	a := &capabilities.Authority{Issuer: c.Issuer, Subject: c.Subject, Holders: c.Holders, Owner: c.Owner}
	if json.Unmarshal(c.Grant, &a.Grant) != nil {
		return nil
	}
	joined := a.Grant.When
	a.Grant.When = ""
	for _, conditions := range splitConditions(joined) {
		if capabilities.OwnerOf(a.Issuer, a.Subject, a.Holders, a.Grant, conditions) == a.Owner {
			a.Conditions = conditions
			return a
		}
	}
	return nil
}

// splitConditions lists the ways to read "(a) && (b)", as a condition may itself hold what joins them.
func splitConditions(joined string) [][]string {
	const joint, mostWays = ") && (", 1 << 12
	if len(joined) < len("()") {
		return [][]string{nil}
	}
	pieces := strings.Split(joined[1:len(joined)-1], joint)
	ways := [][]string{pieces[:1]}
	for _, piece := range pieces[1:] {
		if len(ways) >= mostWays {
			return [][]string{pieces, {strings.Join(pieces, joint)}}
		}
		var longer [][]string
		for _, way := range ways {
			last := len(way) - 1
			longer = append(longer, append(slices.Clone(way), piece), append(slices.Clone(way[:last]), way[last]+joint+piece))
		}
		ways = longer
	}
	return ways
}
