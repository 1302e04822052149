package wire

import "time"

// Fixed places and bounds inside every sandbox.
const (
	Workspace    = "/workspace"
	Home         = "/tmp/home"
	Support      = "/tmp/.glovebox"
	Inbox        = "/.glovebox/in" // where copied mounts are unpacked, out of user code's reach
	Decoys       = "/var/backups"
	Staged       = ".glovebox-restore" // the folder in which a restore's files wait until they are all there
	ProxyAddress = "127.0.0.1:17469"
	// OwnTasks is how many threads the guest and its launcher may use on top of the process limit.
	OwnTasks = 32
	// MaxJobLog is how much of a job's output can be paged.
	MaxJobLog = 8 << 20
	// Margin is how much text comes on each side of a cut, so that the host can mask what the cut splits.
	Margin = 8 << 10
	// MaxEffects bounds each list of effects.
	MaxEffects = 200
)

// Op names a request.
type Op string

// Requests that the guest serves itself.
const (
	OpSetup  Op = "setup"
	OpStart  Op = "start"
	OpWait   Op = "wait"
	OpStop   Op = "stop"
	OpFreeze Op = "freeze"
	OpThaw   Op = "thaw"
	OpKill   Op = "kill"
	OpUsage  Op = "usage"
	OpPipe   Op = "pipe" // after the reply, the stream is the program's stdin and stdout
	OpLoad   Op = "load" // unpacks a copied mount into the inbox
	// OpFilled says that the host has put a workspace's files in place, which is no job's doing.
	OpFilled Op = "filled"
	// OpChanges asks at or below which paths files may have changed since it was last sent.
	OpChanges Op = "changes"
	// OpUnlinked asks how many bytes of disk are held by files that are open or mapped, and have no name.
	OpUnlinked Op = "unlinked"
)

// Requests that the fenced launcher serves.
const (
	OpSpawn  Op = "spawn"
	OpRead   Op = "read"
	OpWrite  Op = "write"
	OpEdit   Op = "edit"
	OpList   Op = "list"
	OpSearch Op = "search"
	OpPack   Op = "pack"
	OpUnpack Op = "unpack"
	// OpStage unpacks into Staged, OpCommit moves that into place, and OpDiscard removes it.
	OpStage   Op = "stage"
	OpCommit  Op = "commit"
	OpDiscard Op = "discard"
)

// Request is one operation. Upload says that data frames follow it.
type Request struct {
	Op     Op
	Upload bool   `json:",omitempty"`
	Setup  *Setup `json:",omitempty"`
	Run    *Run   `json:",omitempty"`
	File   *File  `json:",omitempty"`
}

// Reply answers a Request. Error is a failure of the operation, worded for the agent.
type Reply struct {
	Error   string   `json:",omitempty"`
	Limit   string   `json:",omitempty"`
	Facts   *Facts   `json:",omitempty"`
	Job     *Job     `json:",omitempty"`
	Usage   *Usage   `json:",omitempty"`
	Content *Content `json:",omitempty"`
	Listing *Listing `json:",omitempty"`
	Count   int64    `json:",omitempty"` // bytes written, replacements made, or a process id
	Created bool     `json:",omitempty"`
	Paths   []string `json:",omitempty"`
	Hidden  bool     `json:",omitempty"` // a process holds files whose size can't be told
}

// Event opens a stream from the guest: a proxy connection, word that OpChanges has news, or else a tripwire.
type Event struct {
	Job string `json:",omitempty"` // whose process it came from, if that is known
	// Interpreter is set when that process is one, and so passes from job to job with its connections.
	Interpreter string `json:",omitempty"`
	Changed     bool   `json:",omitempty"`
	Proxy       bool   `json:",omitempty"`
	Tripwire    string `json:",omitempty"`
	Detail      string `json:",omitempty"`
}

// Setup is the first request of a sandbox's life.
type Setup struct {
	Env          []string
	Files        map[string][]byte // written under Support
	CA           []byte
	Interpreters map[string][]string
	Warm         string // the interpreter to start ahead of its first call
	Mounts       []string
	Stored       []string // the folders that are in Glovebox's home on the host
	Sensitive    []string // folders whose opens are recorded
	NoSetuid     bool     // a mount reaches the host's disk
	Limits       Limits
	Guardian     Guardian
	Runtime      Runtime
}

// Limits are those that the guest applies or names.
type Limits struct {
	Memory, Processes, OpenFiles int64
	Leftovers                    time.Duration // how long children may outlive their call
}

// Guardian says what to record and what to kill for.
type Guardian struct {
	Trace     string // off, programs or full
	Decoys    bool
	Tripwires []string // more decoys to plant
	KillOnSSH bool
}

// Runtime is what a back end leaves to the guest.
type Runtime struct {
	Root           *Root `json:",omitempty"`
	WatchMemory    bool  // no cgroup holds memory
	WatchProcesses bool  // nothing else holds the process count
	RlimitProcs    bool  // the user id is this sandbox's alone, so RLIMIT_NPROC counts only it
	LastThread     int   // set by the guest for its launcher: the ids up to this are its own threads'
	PinCPUs        int
	User           int // the user to become, when the guest starts as root
}

// Root is a file system for the guest to build and enter.
type Root struct {
	Binds []Bind
	Links map[string]string
	Files map[string]string
	Disk  int64 // the size of each file system in memory
}

// Bind shows Source, or the detached mount in descriptor FD, at Target. The lists are relative to Target.
type Bind struct {
	Source, Target                            string
	FD                                        int      `json:",omitempty"`
	Writable                                  bool     `json:",omitempty"`
	HiddenFiles, HiddenDirs, ReadOnly, Pinned []string `json:",omitempty"`
}

// Facts tell which mechanisms the guest found.
type Facts struct {
	Landlock  int
	Trace     bool
	Decoys    []string
	Languages []string
	Kernel    string
	Label     string // the AppArmor or SELinux context in force
}

// Run starts, waits for or stops a job.
type Run struct {
	Job         string
	Interpreter string   `json:",omitempty"`
	Code        string   `json:",omitempty"`
	Argv        []string `json:",omitempty"`
	Shell       string   `json:",omitempty"`
	Dir         string   `json:",omitempty"`
	Stdin       []byte   `json:",omitempty"`
	Timeout     time.Duration
	Wait        time.Duration
	Output      int    // how many bytes of output to answer with
	Offset      *int64 `json:",omitempty"` // page from here, and not head and tail
	Detach      bool   `json:",omitempty"` // the caller stops waiting after this request
	Reason      string `json:",omitempty"`
	Detail      string `json:",omitempty"`
	Tag         uint64 `json:",omitempty"`
}

// Why a job was stopped.
const (
	StopTimeout  = "timeout"
	StopCancel   = "cancelled"
	StopAsked    = "stopped"
	StopLimit    = "limit"
	StopGuardian = "guardian"
	StopRevoked  = "revoked"
	StopBudget   = "budget"
	StopUnsafe   = "stopped to protect the host"
	StopLapsed   = "lapsed"
)

// Job is the state of a run.
type Job struct {
	Running        bool `json:",omitempty"`
	ExitCode       int
	Stopped        string `json:",omitempty"`
	Detail         string `json:",omitempty"` // the limit's name, or what tripped the guardian
	Duration       time.Duration
	Stdout, Stderr Output
	Next, Total    int64    // where the next page starts, and all bytes written
	LostVariables  bool     `json:",omitempty"`
	Leftovers      []string `json:",omitempty"`
	Images         [][]byte `json:",omitempty"`
	Effects        Effects
	Usage          Usage
}

// Output is a stream's head and, if bytes were omitted, its tail.
type Output struct {
	Head    Excerpt
	Omitted int64    `json:",omitempty"`
	Tail    *Excerpt `json:",omitempty"`
}

// Excerpt is Bytes[From:To], with the rest as context.
type Excerpt struct {
	Bytes    []byte `json:",omitempty"`
	From, To int    `json:",omitempty"`
}

// Effects is what the guest saw a job do.
type Effects struct {
	Created, Changed, Deleted, Opened, Programs, Connections []string `json:",omitempty"`
	Incomplete                                               string   `json:",omitempty"`
}

// Usage is the sandbox's CPU time so far and its present memory.
type Usage struct {
	CPU       time.Duration
	Memory    int64
	Processes int      `json:",omitempty"`
	Jobs      []string `json:",omitempty"`
	Spent     []Spent  `json:",omitempty"`
}

// Spent is what one job's processes have done since the last Usage. Each is sent once.
type Spent struct {
	Job string
	CPU time.Duration `json:",omitempty"`
	// Late is the doing of processes that outlasted the job.
	Late *Effects `json:",omitempty"`
	Over bool     `json:",omitempty"` // its last process has gone
}

// The PAX records of an outline, which is an archive with no content.
const (
	OutlineSize   = "GLOVEBOX.size"
	OutlineUsed   = "GLOVEBOX.used"   // the bytes that the file takes on disk
	OutlineUnread = "GLOVEBOX.unread" // the file or folder can't be read
)

// File holds the arguments of a file operation.
type File struct {
	Path          string
	Paths         []string `json:",omitempty"`
	Except        []string `json:",omitempty"`
	Data          []byte   `json:",omitempty"`
	Old, New      string   `json:",omitempty"`
	Glob, Pattern string   `json:",omitempty"`
	Offset, Lines int      `json:",omitempty"`
	Depth         int      `json:",omitempty"`
	Max           int64    `json:",omitempty"`
	Append, All   bool     `json:",omitempty"`
	IgnoreCase    bool     `json:",omitempty"`
	Follow        bool     `json:",omitempty"` // pack what a named link points to
	Outline       bool     `json:",omitempty"` // pack no content, and each size under OutlineSize
	Clear         bool     `json:",omitempty"` // commit in place of all that Path holds
	HoldsMask     bool     `json:",omitempty"` // the new text has a sanitizer's mask in it
}

// Content is a page of a text file, an image, or just the facts of another kind of file.
type Content struct {
	Text       Excerpt
	Image      []byte `json:",omitempty"`
	Binary     bool   `json:",omitempty"`
	Encoding   string `json:",omitempty"`
	Size       int64
	Lines      int
	More       bool `json:",omitempty"`
	LineWasCut bool `json:",omitempty"`
}

// Listing holds the entries of a folder or the matches of a search.
type Listing struct {
	Entries []Entry
	Skipped []string `json:",omitempty"`
	Capped  string   `json:",omitempty"`
}

// Entry is a file, or a matching line in one.
type Entry struct {
	Path string
	Kind string   `json:",omitempty"`
	Size int64    `json:",omitempty"`
	Line int      `json:",omitempty"`
	Text *Excerpt `json:",omitempty"`
}
