package main

import (
	"context"
	"io"
	"os"
	"os/exec"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/glovebox-mcp/glovebox/internal/presence"
	"github.com/glovebox-mcp/glovebox/sandbox/docker"
	"github.com/glovebox-mcp/glovebox/sandbox/native"
)

// cleaner clears up after a server that is killed. Sandboxes end by themselves, but empty cgroups, staged files
// and a container that had yet to start would stay. It is a shell that waits on a pipe, and so costs next to
// nothing; where there is none, the next server of the home does the work.
type cleaner struct {
	home  string
	once  sync.Once
	shell *exec.Cmd
	pipe  io.WriteCloser
	swept sync.WaitGroup
}

func (c *cleaner) start() {
	c.once.Do(func() {
		c.swept.Go(func() { sweep(context.Background(), c.home) })
		program, err := os.Executable()
		if err != nil {
			return
		}
		shell := exec.Command("/bin/sh", "-c", `trap '' HUP INT TERM; read -r _ || exec "$0" sweep "$1"`, program, c.home)
		if c.pipe, err = shell.StdinPipe(); err == nil && shell.Start() == nil {
			c.shell = shell
		}
	})
}

func (c *cleaner) stop() {
	c.swept.Wait()
	if c.shell != nil {
		_, _ = io.WriteString(c.pipe, "\n")
		_ = c.shell.Wait()
	}
}

func sweep(ctx context.Context, home string) {
	dead := presence.Dead(home)
	if len(dead) == 0 {
		return
	}
	native.Sweep()
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for _, server := range dead {
		// Only a server that used Docker has a folder.
		if dir := presence.Dir(home, server); docker.SweepStaging(dir) {
			if daemon, err := docker.Find(ctx); err != nil || daemon.Sweep(ctx, server) != nil {
				continue
			}
		}
		presence.Forget(home, server)
	}
}

func sweepCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "sweep HOME",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		Run: func(cmd *cobra.Command, args []string) {
			// The daemon may still be at work on the dead server's last request.
			time.Sleep(700 * time.Millisecond)
			sweep(cmd.Context(), args[0])
		},
	}
}
