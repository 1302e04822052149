package workspace

import (
	"strings"
	"testing"
	"time"
)

func TestNext(t *testing.T) {
	const hour = time.Hour
	for name, c := range map[string]struct {
		situation
		want action
		why  string
	}{
		"a job runs under a good token":      {situation{state: running, jobs: 1, unused: 9 * hour}, wait, ""},
		"a token is revoked":                 {situation{state: running, calls: 1, withdrawn: "revoked"}, killAll, "revoked"},
		"it is revoked while frozen":         {situation{state: frozen, withdrawn: "revoked"}, killAll, "revoked"},
		"a revocation comes before old age":  {situation{state: running, age: 25 * hour, withdrawn: "revoked"}, killAll, "revoked"},
		"it is closing":                      {situation{state: closed, withdrawn: "revoked"}, wait, ""},
		"it is too old, even with a job":     {situation{state: running, jobs: 1, age: 25 * hour}, stopSandboxes, "greatest age"},
		"it is too old, and frozen":          {situation{state: frozen, age: 25 * hour}, stopSandboxes, "greatest age"},
		"a remote caller has gone":           {situation{state: running, unused: 2 * hour, idleTimeout: hour}, closeWorkspace, "idle for 1h"},
		"its job has not":                    {situation{state: running, jobs: 1, unused: 2 * hour, idleTimeout: hour}, wait, ""},
		"a local caller has paused":          {situation{state: running, unused: 20 * hour}, wait, ""},
		"it has had no sandbox for a while":  {situation{state: idle, unused: hour}, closeWorkspace, ""},
		"but a chat may come back to it":     {situation{state: idle, unused: hour, keepOpen: true}, wait, ""},
		"but a call has just opened it":      {situation{state: idle, unused: hour, calls: 1}, wait, ""},
		"the store is briefly silent":        {situation{state: running, blind: time.Second}, wait, ""},
		"the store stays silent":             {situation{state: running, calls: 1, blind: time.Minute}, freeze, "does not answer"},
		"one token's budget is spent":        {situation{state: running, jobs: 2, overspent: true}, killOverspent, ""},
		"jobs end before the freeze":         {situation{state: running, overspent: true, unusable: "spent"}, killOverspent, ""},
		"every token has expired":            {situation{state: running, jobs: 1, unusable: "its token expired"}, freeze, "expired"},
		"and it is frozen already":           {situation{state: frozen, unusable: "its token expired"}, wait, ""},
		"an approved mount has lapsed":       {situation{state: running, jobs: 1, lapsedMount: true}, killLapsed, "mount expired"},
		"calls that wait don't put that off": {situation{state: running, calls: 1, lapsedMount: true}, killLapsed, "mount expired"},
		"a lapse comes before expiry":        {situation{state: running, lapsedMount: true, unusable: "its token expired"}, killLapsed, "mount expired"},
	} {
		c.lifetime = 24 * hour
		if got, why := next(c.situation); got != c.want || !strings.Contains(why, c.why) || (why == "") != (c.why == "") {
			t.Errorf("%s: got action %d (%q), want %d (%q)", name, got, why, c.want, c.why)
		}
	}
}

func TestWhyRestart(t *testing.T) {
	have := shape{mounts: "app:review ", limits: "1", onDisk: true}
	for want, why := range map[shape]string{
		have:                        "",
		{"app:ro ", "1", true}:      "mounts",
		{"app:review ", "2", true}:  "limits",
		{"app:review ", "1", false}: "stored",
	} {
		if got := whyRestart(have, want); !strings.Contains(got, why) || (got == "") != (why == "") {
			t.Errorf("for %v: got %q, want %q", want, got, why)
		}
	}
	if why := whyRestart(shape{}, shape{onDisk: true}); why != "" {
		t.Errorf("what was never to be stored would move to disk: %s", why)
	}
}

func TestOverrun(t *testing.T) {
	const mb, ample = 1 << 20, 1 << 40
	for name, c := range map[string]struct {
		base, now usage
		bounds
		limit  string
		excess int64
	}{
		"within every bound":              {usage{}, usage{9 * mb, 9 * mb}, bounds{10 * mb, mb, mb}, "", 0},
		"past the limit":                  {usage{mb, mb}, usage{15 * mb, 15 * mb}, bounds{10 * mb, ample, ample}, LimitDisk, 5 * mb},
		"a review copy is not in it":      {usage{}, usage{mb, 90 * mb}, bounds{10 * mb, ample, ample}, "", 0},
		"the limit was lowered":           {usage{50 * mb, 50 * mb}, usage{50*mb + 4096, 50*mb + 4096}, bounds{10 * mb, ample, ample}, "", 0},
		"and then it grew":                {usage{50 * mb, 50 * mb}, usage{52 * mb, 52 * mb}, bounds{10 * mb, ample, ample}, LimitDisk, 2 * mb},
		"past the quota":                  {usage{}, usage{mb, 8 * mb}, bounds{10 * mb, -3 * mb, ample}, LimitQuota, 3 * mb},
		"another workspace passed it":     {usage{mb, mb}, usage{mb, mb}, bounds{10 * mb, -99 * mb, ample}, "", 0},
		"only its own growth is too much": {usage{mb, mb}, usage{2 * mb, 2 * mb}, bounds{10 * mb, -99 * mb, ample}, LimitQuota, mb},
		"it filled the host's disk":       {usage{}, usage{8 * mb, 8 * mb}, bounds{10 * mb, ample, -2 * mb}, LimitHostDisk, 2 * mb},
		"someone else did":                {usage{8 * mb, 8 * mb}, usage{7 * mb, 7 * mb}, bounds{10 * mb, ample, -2 * mb}, "", 0},
		"the larger excess is named":      {usage{}, usage{90 * mb, 90 * mb}, bounds{10 * mb, ample, -2 * mb}, LimitDisk, 80 * mb},
	} {
		if limit, excess := overrun(c.base, c.now, c.bounds); limit != c.limit || excess != c.excess {
			t.Errorf("%s: got %q by %d, want %q by %d", name, limit, excess, c.limit, c.excess)
		}
	}
}
