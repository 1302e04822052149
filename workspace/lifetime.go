package workspace

import (
	"fmt"
	"time"
)

// state is where a workspace is in its life on this server. The zero value is not one.
type state int

const (
	idle    state = iota + 1 // it has no sandbox
	running                  // its code may run
	frozen                   // its processes are stopped until the next call
	closed                   // the server is letting go of it
)

// action is what the supervisor does next. The zero value is not one.
type action int

const (
	wait          action = iota + 1
	killAll              // end every process, and forget the token that was withdrawn
	killOverspent        // end the jobs of tokens whose budget is spent
	killLapsed           // end the processes of sandboxes that show a mount whose approval has run out
	freeze
	stopSandboxes
	closeWorkspace
)

const (
	// blindFor is how long code may run on while the store can't say whether its tokens are still valid.
	blindFor = 5 * time.Second
	// lingerIdle is how long a workspace with no sandbox stays open, where the server has no reason to keep it.
	lingerIdle = time.Minute
)

// situation is all that the next action depends on.
type situation struct {
	state       state
	calls, jobs int           // under way
	unused      time.Duration // since the last of them
	age         time.Duration // of the main sandbox

	idleTimeout, lifetime time.Duration // 0 for no idle timeout
	// keepOpen is set when a second server must not get the workspace between this one's calls.
	keepOpen bool

	withdrawn   string        // why one of its tokens is no longer valid
	blind       time.Duration // since the tokens were last known to be valid
	overspent   bool          // a job goes on whose token's budget is spent
	unusable    string        // why no token is left that code could run under
	lapsedMount bool          // code may be running with a mount whose approval has run out
}

// next decides what happens to a workspace between calls, and says why. Code never outlives its authority.
func next(s situation) (action, string) {
	unattended := s.calls+s.jobs == 0
	switch {
	case s.state == closed:
		return wait, ""
	case s.withdrawn != "":
		return killAll, s.withdrawn
	case s.age > s.lifetime:
		return stopSandboxes, fmt.Sprintf("it reached its greatest age of %s", s.lifetime)
	case unattended && s.idleTimeout > 0 && s.unused > s.idleTimeout:
		return closeWorkspace, fmt.Sprintf("it was idle for %s", s.idleTimeout)
	case unattended && s.state == idle && !s.keepOpen && s.unused > lingerIdle:
		return closeWorkspace, ""
	case s.lapsedMount:
		return killLapsed, "its access to a mount expired"
	case s.state != running:
		return wait, ""
	case s.blind > blindFor:
		return freeze, "the state store does not answer"
	case s.overspent:
		return killOverspent, ""
	case s.unusable != "":
		return freeze, s.unusable
	}
	return wait, ""
}

// shape is what a sandbox must have for a call to use it. Hosts apply live, so they are no part of it.
type shape struct {
	mounts string
	limits string
	onDisk bool
}

// whyRestart says why a sandbox can't serve a call, or is "" if it can.
func whyRestart(have, want shape) string {
	switch {
	case have.mounts != want.mounts:
		return "its mounts changed"
	case have.limits != want.limits:
		return "this token has other limits"
	// The other way round it stays in memory: it may hold what was never to be stored.
	case have.onDisk && !want.onDisk:
		return "the policy lets nothing more of it be stored"
	}
	return ""
}
