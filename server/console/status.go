package console

import "slices"

// A status is a call's latest state, as a position in statusNames.
type status uint8

// The first three are the console's own: a record that it can't place, a call that waits for
// approval, and one that was allowed and has no outcome yet. The rest are the results' statuses.
const (
	unknown status = iota
	waiting
	started
	succeeded
	running
	failed
	timedOut
	limited
	killed
	unavailable
	denied
	invalid
)

var statusNames = []string{
	"unknown",
	"waiting",
	"started",
	"ok",
	"running",
	"failed",
	"timeout",
	"limit",
	"killed",
	"unavailable",
	"denied",
	"invalid",
}

func statusOf(name string) status { return status(max(0, slices.Index(statusNames, name))) }

func (s status) String() string { return statusNames[s] }
func (s status) failure() bool  { return s >= failed && s <= unavailable }
func (s status) refusal() bool  { return s >= denied }

// matches takes a status's name, "refused", "errors", or "" for any.
func (s status) matches(name string) bool {
	return name == "" || name == s.String() || name == "refused" && s.refusal() || name == "errors" && s.failure()
}
