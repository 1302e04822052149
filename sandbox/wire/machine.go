package wire

// Places in a microVM's initramfs, and the descriptors that the VMM's jail inherits and passes on.
const (
	MachineFile    = "/machine.json"
	MachineModules = "/modules" // loaded in the order of their names

	JailStreamFD, JailInitramfsFD, JailDataDiskFD = 4, 5, 6
	VMMStreamFD, VMMInitramfsFD, VMMDataDiskFD    = 3, 4, 5
)

// MachineOutOfMemory is what a microVM's init writes on the console when the memory limit has taken the guest.
const MachineOutOfMemory = "it ran out of memory"

// Machine is what the guest builds when it is the init of a microVM.
type Machine struct {
	Memory, Processes int64
	InMemory          int64 // the size of each file system in memory
	OnDisk            bool  // it has a second disk, with an empty ext4 file system
	CPUs              float64
	User              int
	Mounts            []Bind            // each an empty folder that the host then fills
	Files             map[string]string // shown over the root disk's own
}

// MachineMountPoints are the folders that a root disk must have.
var MachineMountPoints = []string{Workspace, "/tmp", "/var/tmp", "/dev", "/proc", "/sys/fs/cgroup", Decoys, Inbox}

// Jail is a VMM's command line, and all that it may see of the host's files.
type Jail struct {
	Root Root
	Argv []string
	// DataDiskSize is that of the file at JailDataDiskFD, or 0 if there is none.
	DataDiskSize int64
}
