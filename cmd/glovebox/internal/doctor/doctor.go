// Package doctor runs a fixed probe on a back end, and reports what it found and what to fix.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// Finding is how one back end did.
type Finding struct {
	Backend     string               `json:"backend"`
	Works       bool                 `json:"works"`
	Problem     string               `json:"problem,omitempty"`
	StartMS     int64                `json:"start_ms,omitempty"`
	Languages   []string             `json:"languages,omitempty"`
	Protections []sandbox.Protection `json:"protections,omitempty"`
}

// probe prints "ok" only if it can write in its workspace, and each guard that it tries holds.
const probe = `fail() { echo "$1"; exit; }
echo x >probe || fail "the workspace can't be written"
{ echo : >probe && chmod +x probe && ./probe; } 2>/dev/null || fail "programs in the workspace can't be run; put GLOVEBOX_HOME on a disk that is not mounted noexec"
uid=$(id -u) || fail "the image lacks id, which the probe needs"
[ "$uid" != 0 ] || fail "code runs as root"
! (echo x >/usr/probe) 2>/dev/null || fail "system folders can be written"
! (: </proc/1/mem) 2>/dev/null || fail "code can read the guest's memory"
! (true </proc/1/fd/0) 2>/dev/null || fail "code can reach the guest's stream"
echo ok`

// Examine starts a sandbox and runs the probe in it. Its folder, if it needs one, is made in spares.
func Examine(
	ctx context.Context,
	name string,
	c *config.Config,
	spares string,
	open func(context.Context) (sandbox.Backend, error),
) Finding {
	finding := Finding{Backend: name}
	if err := finding.examine(ctx, c, spares, open); err != nil {
		finding.Problem = err.Error()
	}
	return finding
}

func (f *Finding) examine(
	ctx context.Context,
	c *config.Config,
	spares string,
	open func(context.Context) (sandbox.Backend, error),
) error {
	backend, err := open(ctx)
	if err != nil {
		return err
	}
	l := c.Sandbox.Limits
	spec := sandbox.Spec{
		Cold:     true,
		OnDisk:   c.Storage.Keep > 0,
		Guardian: wire.Guardian{Trace: c.Guardian.Trace, Decoys: c.Guardian.Decoys},
		Limits: sandbox.Limits{
			Memory:    int64(l.Memory),
			Disk:      int64(l.Disk),
			Processes: l.Processes,
			OpenFiles: l.OpenFiles,
			CPUs:      l.CPUs,
		},
	}
	began := time.Now()
	pool := sandbox.NewPool(backend, 0, c.Sandbox.Require, spares)
	defer pool.Close()
	box, err := pool.Take(ctx, spec, false)
	if err != nil {
		return err
	}
	defer box.Close("the probe is done")
	f.StartMS, f.Languages, f.Protections = time.Since(began).Milliseconds(), box.Languages, box.Protections
	reply, err := box.Do(
		ctx,
		wire.Request{
			Op: wire.OpStart,
			Run: &wire.Run{
				Job:     "probe",
				Shell:   probe,
				Dir:     wire.Workspace,
				Timeout: time.Minute,
				Wait:    time.Minute,
				Output:  1 << 10,
			},
		},
		nil,
		nil,
	)
	if err != nil || reply.Job == nil {
		return errors.Join(errors.New("the probe did not run"), err)
	}
	output := strings.TrimSpace(string(reply.Job.Stdout.Head.Bytes))
	f.Works = output == "ok"
	if !f.Works {
		return fmt.Errorf("the probe failed: %q", cmp.Or(output, string(reply.Job.Stderr.Head.Bytes)))
	}
	return nil
}

// AnyWorks reports whether sandboxes can be had at all.
func AnyWorks(findings []Finding) bool {
	return slices.ContainsFunc(findings, func(f Finding) bool { return f.Works })
}

// Print writes the table of protections, then each shortfall with its fix.
func Print(w io.Writer, c *config.Config, findings []Finding) error {
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	fmt.Fprintf(table, "home\t%s\nconfig\t%s\n", c.Home, cmp.Or(c.File, "none, which is fine; `glovebox init` writes one"))
	heading, rows, notes := "\nprotection", slices.Clone(sandbox.ProtectionNames), ""
	for _, f := range findings {
		if !f.Works {
			fmt.Fprintf(table, "%s\tunavailable: %s\n", f.Backend, f.Problem)
			notes += appArmorFix(f.Problem)
			continue
		}
		fmt.Fprintf(table, "%s\tworks: started in %d ms, with [%s]\n", f.Backend, f.StartMS, strings.Join(f.Languages, ", "))
		heading += "\t" + f.Backend
		for i, p := range f.Protections {
			rows[i] += "\t" + string(p.Level)
			if p.Level != sandbox.Enforced {
				notes += fmt.Sprintf("%s, %s: %s\n", f.Backend, p.Name, p.How)
			}
		}
	}
	if AnyWorks(findings) {
		fmt.Fprintf(table, "%s\n%s\n", heading, strings.Join(rows, "\n"))
	}
	_, err := fmt.Fprint(table, "\n", notes)
	return errors.Join(err, table.Flush())
}

func appArmorFix(problem string) string {
	program, err := os.Executable()
	if err != nil || !strings.Contains(problem, "AppArmor limits user namespaces") {
		return ""
	}
	return fmt.Sprintf(
		"To let Glovebox alone make user namespaces, save this as /etc/apparmor.d/glovebox and run `sudo systemctl reload apparmor`:\n\n"+
			"  abi <abi/4.0>,\n  profile glovebox %q flags=(unconfined) {\n    userns,\n  }\n\n",
		program,
	)
}
