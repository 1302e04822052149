package wire

// ExitReplaced is how the guest's attach role exits when another server has taken the sandbox over.
const ExitReplaced = 75

// PodFiles is what the guest's install role lays out in a pod's volume, with paths relative to Dir.
type PodFiles struct {
	Dir       string
	Guest     string
	GuestMode uint32
	Files     map[string]string
	Sealed    string // an empty file, in a folder that nobody may enter
}
