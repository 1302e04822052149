// Package audit writes, reads and verifies a tamper-evident log.
//
// A log is a set of chains, one for each writer. A chain is a series of files
// CHAIN-000001.jsonl, each line of which is one record:
//
//	{"v":1,"chain":"C","seq":N,"time":"T","type":"Y",...,"prev":"P","hash":"H"}
//
// N counts from 1. P is the H of the record before, or 64 zeros. H is the
// SHA-256, in hex, of the line's bytes before `,"hash":`. docs/audit.md
// specifies the rest. The invariants:
//
//   - Commit returns only once its record, and all before it, are on disk.
//   - A file only ever holds a prefix of its chain: a failed write is cut away,
//     and a chain whose file is in doubt is never written again.
//   - The second record of a chain is a signed seal, and no more than 1,000
//     records follow one another without another.
//   - A file is removed only after a signed marker for it is on disk.
//   - Verify trusts nothing but the public keys and anchors that it is given.
package audit

import (
	"encoding/json"
	"time"
)

// Caller says who made a call. Only a decision holds more than Issuer, Subject and Owner.
type Caller struct {
	Issuer  string          `json:"issuer,omitempty"`
	Subject string          `json:"subject,omitempty"`
	Owner   string          `json:"owner,omitempty"`
	Holders []string        `json:"holders,omitempty"`
	Links   []string        `json:"links,omitempty"`
	Grant   json.RawMessage `json:"grant,omitempty"`
}

// Effects lists what a run touched. Incomplete says why something may be missing.
type Effects struct {
	Created    []string `json:"created,omitempty"`
	Changed    []string `json:"changed,omitempty"`
	Deleted    []string `json:"deleted,omitempty"`
	Opened     []string `json:"opened,omitempty"`
	Programs   []string `json:"programs,omitempty"`
	Hosts      []string `json:"hosts,omitempty"`
	Refused    []string `json:"refused,omitempty"`
	Incomplete string   `json:"incomplete,omitempty"`
}

// Resources is what a run used.
type Resources struct {
	DurationMS  int64 `json:"duration_ms,omitempty"`
	CPUMS       int64 `json:"cpu_ms,omitempty"`
	MemoryBytes int64 `json:"memory_bytes,omitempty"`
	OutputBytes int64 `json:"output_bytes,omitempty"`
}

// Reported is the guest's word, kept apart from what the host observed.
type Reported struct {
	ExitCode  *int       `json:"exit_code,omitempty"`
	Limit     string     `json:"limit,omitempty"`
	Effects   *Effects   `json:"effects,omitempty"`
	Resources *Resources `json:"resources,omitempty"`
}

// Approval names an approval and who gave it.
type Approval struct {
	ID string `json:"id,omitempty"`
	By string `json:"by,omitempty"`
}

// Egress is one connection or request. Secrets holds names, never values.
type Egress struct {
	Host     string   `json:"host,omitempty"`
	Port     int      `json:"port,omitempty"`
	Address  string   `json:"address,omitempty"`
	Method   string   `json:"method,omitempty"`
	Path     string   `json:"path,omitempty"`
	Sent     int64    `json:"sent,omitempty"`
	Received int64    `json:"received,omitempty"`
	Secrets  []string `json:"secrets,omitempty"`
}

// File is a file that was applied to the host or exported.
type File struct {
	Path        string   `json:"path,omitempty"`
	Mount       string   `json:"mount,omitempty"`
	Kind        string   `json:"kind,omitempty"`
	SHA256      string   `json:"sha256,omitempty"`
	Destination string   `json:"destination,omitempty"`
	Size        int64    `json:"size,omitempty"`
	Protected   bool     `json:"protected,omitempty"`
	Flags       []string `json:"flags,omitempty"`
}

// Sandbox says where a call ran. Mounts maps names to modes.
type Sandbox struct {
	Name      string            `json:"name,omitempty"`
	Workspace string            `json:"workspace,omitempty"`
	ID        string            `json:"id,omitempty"`
	Backend   string            `json:"backend,omitempty"`
	Image     string            `json:"image,omitempty"`
	Labels    []string          `json:"labels,omitempty"`
	Mounts    map[string]string `json:"mounts,omitempty"`
}

// Record is one line of the log. The Writer sets Version, Chain, Seq, Time, Prev and Hash.
type Record struct {
	Version int       `json:"v,omitempty"`
	Chain   string    `json:"chain,omitempty"`
	Seq     uint64    `json:"seq,omitempty"`
	Time    time.Time `json:"time,omitzero"`

	// Type and Call come first, in this order: Verify finds them without decoding.
	Type string `json:"type"`
	Call string `json:"call,omitempty"`

	Transport  string          `json:"transport,omitempty"`
	Caller     *Caller         `json:"caller,omitempty"`
	Tool       string          `json:"tool,omitempty"`
	Args       json.RawMessage `json:"args,omitempty"`
	ArgsHash   string          `json:"args_hash,omitempty"`
	ArgsMasked bool            `json:"args_masked,omitempty"` // Args is absent, cut or masked

	Effect    string     `json:"effect,omitempty"` // allow, ask or deny
	Status    string     `json:"status,omitempty"`
	Rule      string     `json:"rule,omitempty"`
	Reason    string     `json:"reason,omitempty"`
	Policy    string     `json:"policy,omitempty"` // its hash
	Approvals []Approval `json:"approvals,omitempty"`
	Sandbox   *Sandbox   `json:"sandbox,omitempty"`

	DurationMS float64   `json:"duration_ms,omitempty"`
	Reported   *Reported `json:"reported,omitempty"`
	Hosts      []string  `json:"hosts,omitempty"`   // seen by the host
	Refused    []string  `json:"refused,omitempty"` // seen by the host
	OutputHash string    `json:"output_hash,omitempty"`
	Flags      []string  `json:"flags,omitempty"`
	Egress     *Egress   `json:"egress,omitempty"`
	Files      []File    `json:"files,omitempty"`
	Job        string    `json:"job,omitempty"`

	Name  string `json:"name,omitempty"`
	Text  string `json:"text,omitempty"`
	Count int64  `json:"count,omitempty"`
	Seal  string `json:"seal,omitempty"` // a seal's checkpoint

	Prev string `json:"prev,omitempty"`
	Hash string `json:"hash,omitempty"`
}

// The types that this package itself writes or interprets.
const (
	typeStart   = "start"
	typeSeal    = "seal"
	typePrune   = "prune"
	typeOutcome = "outcome"
)
