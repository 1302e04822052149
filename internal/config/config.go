// Package config reads and checks config.yaml. Its struct tags are also the JSON Schema and the reference.
package config

import (
	"time"

	"github.com/glovebox-mcp/glovebox/internal/units"
)

// Config is the whole file. An absent or empty list allows nothing, but for network.askable.
type Config struct {
	Version   int                 `yaml:"version" doc:"The file's format."`
	Sandbox   Sandbox             `yaml:"sandbox"`
	Mounts    map[string]Mount    `yaml:"mounts" doc:"Folders that appear at /workspace/NAME."`
	Output    string              `yaml:"output" doc:"Where export_files writes."`
	Network   Network             `yaml:"network"`
	Secrets   map[string]Secret   `yaml:"secrets" doc:"Credentials that code can use but not read."`
	Policy    string              `yaml:"policy" doc:"A preset's name or a file."`
	Tools     []Tool              `yaml:"tools" doc:"Your own tools."`
	Languages map[string]Language `yaml:"languages" doc:"More languages for run_code."`
	Servers   map[string]Server   `yaml:"servers" doc:"Other MCP servers to run in sandboxes."`
	Guardian  Guardian            `yaml:"guardian"`
	Sanitizer Sanitizer           `yaml:"sanitizer"`
	Audit     Audit               `yaml:"audit"`
	Storage   Storage             `yaml:"storage"`
	Tokens    Tokens              `yaml:"tokens"`
	Admission Admission           `yaml:"admission"`
	HTTP      HTTP                `yaml:"http"`
	OIDC      OIDC                `yaml:"oidc"`
	Telemetry Telemetry           `yaml:"telemetry"`

	// Home holds keys, state and the audit log. File is "" when there is none, and Text is its content.
	Home string `yaml:"-"`
	File string `yaml:"-"`
	Text string `yaml:"-"`
	// Changes are the flags that were applied on top.
	Changes string `yaml:"-"`
}

// Sandbox chooses and shapes the back end.
type Sandbox struct {
	Backend     string            `yaml:"backend" enum:"auto,native,docker,kubernetes,microvm" doc:"Where sandboxes run."`
	Image       string            `yaml:"image" doc:"The container image."`
	Runtime     string            `yaml:"runtime" doc:"A Docker runtime such as runsc, or a Kubernetes RuntimeClass."`
	Pool        int               `yaml:"pool" doc:"Clean sandboxes kept ready."`
	Require     []string          `yaml:"require" doc:"Protections without which nothing runs."`
	Limits      Limits            `yaml:"limits"`
	IdleTimeout units.Duration    `yaml:"idle_timeout" doc:"Over HTTP, an unused sandbox ends after this."`
	MaxLifetime units.Duration    `yaml:"max_lifetime" doc:"Over HTTP, a sandbox ends at this age. On stdio it is 7 days."`
	PerCaller   int               `yaml:"per_caller" doc:"Live sandboxes for one issuer and subject."`
	Max         int               `yaml:"max" doc:"Live sandboxes in all."`
	Toolchains  []string          `yaml:"toolchains" doc:"For native: installs of pyenv, nvm, conda, Go and the like, shown read-only."`
	Env         map[string]string `yaml:"env" doc:"Variables for every program. Not for secrets."`
	AppArmor    string            `yaml:"apparmor" doc:"For docker and kubernetes: a loaded AppArmor profile."`
	SELinux     string            `yaml:"selinux" doc:"For docker and kubernetes: an SELinux type."`
	Kubernetes  Kubernetes        `yaml:"kubernetes"`
	MicroVM     MicroVM           `yaml:"microvm"`
}

// Limits bound one sandbox.
type Limits struct {
	Timeout    units.Duration `yaml:"timeout" doc:"For a call that names none."`
	MaxTimeout units.Duration `yaml:"max_timeout" doc:"The most that a call may name, and that a child may outlive its call."`
	Memory     units.Size     `yaml:"memory" doc:"For programs, /dev/shm, and the files of a sandbox that keeps nothing."`
	CPUs       float64        `yaml:"cpus" doc:"CPU time a second."`
	Processes  int64          `yaml:"processes" doc:"Processes and threads."`
	OpenFiles  int64          `yaml:"open_files" doc:"For each process."`
	Disk       units.Size     `yaml:"disk" doc:"For /workspace, the home and /tmp together. It can't bound a mount."`
	Output     units.Size     `yaml:"output" doc:"Text in one result."`
}

// Kubernetes configures that back end.
type Kubernetes struct {
	Namespace  string `yaml:"namespace" doc:"Where sandbox pods go."`
	GuestImage string `yaml:"guest_image" doc:"The server's own image, which gives pods the guest."`
	Address    string `yaml:"address" doc:"This server's IP address as pods would see it, for the network check. POD_IP by default."`
}

// MicroVM configures that back end.
type MicroVM struct {
	Dir     string `yaml:"dir" doc:"What image build --microvm made. The microvm folder in the home by default."`
	Emulate bool   `yaml:"emulate" doc:"Run without KVM, which is slow."`
}

// Mount is a folder on offer.
type Mount struct {
	Path    string   `yaml:"path" doc:"The folder on the host."`
	Claim   string   `yaml:"claim" doc:"On Kubernetes, a volume claim in place of a path."`
	Mode    string   `yaml:"mode" enum:"ro,rw,review" doc:"The most that a token can get. ro by default."`
	Hide    []string `yaml:"hide" doc:"More globs to hide."`
	Show    []string `yaml:"show" doc:"Globs to show although they are hidden by default."`
	Private []string `yaml:"private" doc:"Folders that each workspace has its own of."`
	Labels  []string `yaml:"labels" doc:"For policies. Opens are recorded under the label sensitive."`
	Askable bool     `yaml:"askable" doc:"Not in the self-signed token, but request_access can ask for it."`
}

// Network says where sandboxes may connect.
type Network struct {
	Allow          []string            `yaml:"allow" doc:"Hosts, on ports 80 and 443 where none is named."`
	AnyHTTPS       bool                `yaml:"any_https" doc:"Allow any public host on port 443."`
	Block          []string            `yaml:"block" doc:"Hosts that are never reached, on any port."`
	AllowPrivate   []string            `yaml:"allow_private" doc:"Allowed hosts that may resolve to private addresses."`
	Askable        []string            `yaml:"askable" doc:"Hosts that a person may approve on request."`
	Addresses      map[string][]string `yaml:"addresses" doc:"Fixed addresses for names, as in a hosts file."`
	UpstreamProxy  string              `yaml:"upstream_proxy" doc:"The URL of your company's HTTP proxy."`
	ExtraCAs       []string            `yaml:"extra_cas" doc:"PEM files of more authorities to trust."`
	MaxConnections int                 `yaml:"max_connections" doc:"Open at once, for each sandbox."`
}

// Secret is a credential that the proxy fills in.
type Secret struct {
	FromEnv  string   `yaml:"from_env" doc:"The server's variable that holds it."`
	FromFile string   `yaml:"from_file" doc:"The file that holds it."`
	Hosts    []string `yaml:"hosts" doc:"The only hosts that it is sent to."`
	Headers  []string `yaml:"headers" doc:"The headers that it may be put in. Authorization by default."`
}

// Tool is an operator's own tool.
type Tool struct {
	Name        string               `yaml:"name" doc:"Lower-case letters, digits and underscores."`
	Description string               `yaml:"description" doc:"What the agent is told."`
	Parameters  map[string]Parameter `yaml:"parameters" doc:"Its arguments, which rules can see."`
	Command     []string             `yaml:"command" doc:"The program and its arguments. {{NAME}} stands for a parameter."`
	ReadOnly    bool                 `yaml:"read_only" doc:"Tell clients that it changes nothing."`
}

// Parameter is one argument of a Tool.
type Parameter struct {
	Type        string   `yaml:"type" enum:"string,integer,number,boolean,array,path" doc:"A path is made canonical. An array fills several arguments."`
	Description string   `yaml:"description" doc:"What the agent is told."`
	Required    bool     `yaml:"required" doc:"Whether a call must give it."`
	Enum        []string `yaml:"enum" doc:"The only values of a string."`
}

// Language runs code that is first written to a file.
type Language struct {
	File    string   `yaml:"file" doc:"The file's name, such as main.go."`
	Command []string `yaml:"command" doc:"The program and its arguments. {{file}} stands for the file."`
}

// Server is another MCP server, spoken to over stdio.
type Server struct {
	Command []string          `yaml:"command" doc:"The program and its arguments, inside the sandbox."`
	Image   string            `yaml:"image" doc:"Its image, if not sandbox.image."`
	Mounts  []string          `yaml:"mounts" doc:"The mounts that it may have, as NAME or NAME:MODE."`
	Hosts   []string          `yaml:"hosts" doc:"The hosts that it may reach."`
	Secrets []string          `yaml:"secrets" doc:"The secrets that it may use."`
	Env     map[string]string `yaml:"env" doc:"Its variables. Not for secrets."`
}

// Guardian says what is recorded inside sandboxes, and what kills a run.
type Guardian struct {
	Trace        string   `yaml:"trace" enum:"off,programs,full" doc:"programs records programs and connections; full also every file opened."`
	Decoys       bool     `yaml:"decoys" doc:"Kill a run that opens a planted decoy."`
	Tripwires    []string `yaml:"tripwires" doc:"More decoys to plant, under /tmp or /var/backups."`
	KillOnSSH    bool     `yaml:"kill_on_ssh" doc:"Kill a run that tries SSH."`
	SuspendAfter int      `yaml:"suspend_after" doc:"Suspend a subject after this many violations. 0 is never."`
}

// Sanitizer adds to what is masked.
type Sanitizer struct {
	Patterns map[string]string `yaml:"patterns" doc:"Regular expressions to mask, by name."`
}

// Audit shapes the log.
type Audit struct {
	Arguments    string         `yaml:"arguments" enum:"full,hash" doc:"Record arguments, sanitized, or only their hash."`
	Retain       units.Duration `yaml:"retain" doc:"Prune older files. 0 keeps all."`
	SegmentSize  units.Size     `yaml:"segment_size" doc:"Start a new file at this size."`
	SubjectQuota units.Size     `yaml:"subject_quota" doc:"Audit bytes a day for one subject on one server."`
	KeepOutput   units.Duration `yaml:"keep_output" doc:"How long results are kept beside the log. 0 keeps none."`
}

// Storage bounds what callers keep on the host.
type Storage struct {
	Quota         units.Size     `yaml:"quota" doc:"For one issuer and subject: workspaces, checkpoints, output and exports."`
	Keep          units.Period   `yaml:"keep" doc:"How long a workspace's files last after its last use, with its unit. With 0 they are in memory, and end with the sandbox."`
	CheckpointTTL units.Duration `yaml:"checkpoint_ttl" doc:"How long a checkpoint lasts."`
	DatabaseEnv   string         `yaml:"database_from_env" doc:"The variable that holds a PostgreSQL URL. The audit log then goes there too."`
}

// Tokens says whose tokens are accepted.
type Tokens struct {
	Issuer   string   `yaml:"issuer" doc:"The iss of tokens minted and accepted."`
	Audience string   `yaml:"audience" doc:"The aud of tokens minted and accepted."`
	Trust    []string `yaml:"trust" doc:"JWKS files of more keys to accept."`
}

// Admission bounds the calls under way.
type Admission struct {
	PerCaller int `yaml:"per_caller" doc:"Calls at once for one issuer and subject."`
	Max       int `yaml:"max" doc:"Calls at once in all."`
	Queue     int `yaml:"queue" doc:"Calls that may wait, for each caller. Eight times as many may in all."`
}

// HTTP configures serve --http.
type HTTP struct {
	URL       string         `yaml:"url" doc:"The address that clients use, when it is not the listener's."`
	Hosts     []string       `yaml:"hosts" doc:"More Host headers to accept."`
	Origins   []string       `yaml:"origins" doc:"Browser origins to accept."`
	MaxBody   units.Size     `yaml:"max_body" doc:"For one message."`
	MaxUpload units.Size     `yaml:"max_upload" doc:"For one file, up or down."`
	Drain     units.Duration `yaml:"drain" doc:"How long calls may finish after SIGTERM."`
}

// OIDC accepts an identity provider's tokens.
type OIDC struct {
	Issuer       string         `yaml:"issuer" doc:"The provider's issuer URL."`
	JWKS         string         `yaml:"jwks" doc:"The URL of its keys, if discovery does not give it."`
	Audience     string         `yaml:"audience" doc:"The aud that its tokens must have."`
	Subject      string         `yaml:"subject" doc:"CEL over claims that gives the subject."`
	Holder       string         `yaml:"holder" doc:"CEL over claims that gives the holder."`
	Grant        string         `yaml:"grant" doc:"CEL over claims that gives the grant."`
	BudgetPeriod units.Duration `yaml:"budget_period" doc:"How often a subject's budget starts anew."`
}

// Telemetry turns on metrics and traces.
type Telemetry struct {
	Metrics string `yaml:"metrics" doc:"The address of a listener for Prometheus."`
	Traces  string `yaml:"traces" doc:"The URL of an OTLP/HTTP collector."`
}

// Default is the config of a first run.
func Default() *Config {
	const day = units.Duration(24 * time.Hour)
	return &Config{
		Version: 1, Output: "~/glovebox-output", Policy: "default",
		Sandbox: Sandbox{
			Backend: "auto", Image: "glovebox-sandbox", Pool: 2, PerCaller: 16, Max: 512,
			IdleTimeout: units.Duration(30 * time.Minute), MaxLifetime: day,
			Limits: Limits{Timeout: units.Duration(5 * time.Minute), MaxTimeout: units.Duration(time.Hour),
				Memory: 2 << 30, CPUs: 2, Processes: 512, OpenFiles: 4096, Disk: 10 << 30, Output: 16 << 10},
			Kubernetes: Kubernetes{Namespace: "glovebox-sandboxes"},
		},
		Network:   Network{Askable: []string{"*"}, MaxConnections: 64},
		Guardian:  Guardian{Trace: "programs", Decoys: true},
		Audit:     Audit{Arguments: "full", SegmentSize: 64 << 20, SubjectQuota: 1 << 30, KeepOutput: 7 * day},
		Storage:   Storage{Quota: 20 << 30, Keep: units.Period(7 * day), CheckpointTTL: 7 * day},
		Tokens:    Tokens{Issuer: "glovebox", Audience: "glovebox"},
		Admission: Admission{PerCaller: 8, Max: 128, Queue: 128},
		HTTP:      HTTP{MaxBody: 12 << 20, MaxUpload: 1 << 30, Drain: units.Duration(25 * time.Second)},
		OIDC:      OIDC{Subject: "claims.sub", BudgetPeriod: day},
	}
}
