package docker

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/pkg/stdcopy"

	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/internal/idmap"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// Options configure the back end.
type Options struct {
	Guest             func(ctx context.Context, arch string) ([]byte, error)
	Image, Runtime    string
	AppArmor, SELinux string
	Server            string // labels the containers, for Sweep
	Dir               string // a folder of this server's own, on the daemon's machine
}

const serverLabel = "glovebox.server"

var remapsOrLabels = regexp.MustCompile(`name=(rootless|userns|selinux)`)

type backend struct {
	*Daemon
	options      Options
	cpus         int
	sharesUsers  bool // a container's user is that user on this machine, and may use its folders
	socketsInert bool // gVisor, unless told otherwise
	short        []sandbox.Protection
	fetches      sync.Map
	apart        atomic.Bool // the daemon can't see our files

	filling sync.Mutex
	volumes map[string]string
}

// Backend runs sandboxes on this daemon.
func (d *Daemon) Backend(ctx context.Context, options Options) (sandbox.Backend, error) {
	info, err := d.api.Info(ctx)
	if err != nil {
		return nil, err
	}
	if _, known := info.Runtimes[options.Runtime]; options.Runtime != "" && !known {
		return nil, fmt.Errorf("the Docker daemon has no runtime named %s; add it to the daemon's settings", options.Runtime)
	}
	b := &backend{Daemon: d, options: options, cpus: info.NCPU, volumes: map[string]string{}}
	b.apart.Store(!d.local())
	b.sharesUsers = runtime.GOOS == "linux" && idmap.Needed() == idmap.CanGive() &&
		!strings.Contains(info.OperatingSystem, "Docker Desktop") &&
		!slices.ContainsFunc(info.SecurityOptions, remapsOrLabels.MatchString)
	b.socketsInert = b.gVisor() && !strings.Contains(strings.Join(info.Runtimes[options.Runtime].Args, " "), "host-uds")
	if err := os.MkdirAll(options.Dir, 0o700); err != nil {
		return nil, err
	}
	lacks := func(lacking bool, name string, level sandbox.Level, how string) {
		if lacking {
			b.short = append(b.short, sandbox.Protection{Name: name, Level: level, How: how})
		}
	}
	lacks(!info.MemoryLimit, "memory", sandbox.Weaker, "the daemon has no memory cgroup, so it is polled")
	if info.MemoryLimit && !info.SwapLimit {
		b.short = append(b.short, sandbox.UncountedSwap)
	}
	lacks(!info.PidsLimit || b.gVisor(), "process_count", sandbox.Weaker, "polled, so a burst can overshoot")
	lacks(!info.CPUCfsQuota, "cpu", sandbox.Absent, "the daemon has no CPU cgroup")
	lacks(
		b.gVisor(),
		"guest",
		sandbox.Weaker,
		"gVisor does not shield PID 1: code that finds a way around the filter can end its own sandbox",
	)
	lacks(!b.gVisor() && !strings.Contains(options.Runtime, "kata"), "kernel", sandbox.Absent, sandbox.SharedKernel.How)
	return b, nil
}

func (b *backend) gVisor() bool { return strings.Contains(b.options.Runtime, "runsc") }

func (b *backend) lacks(name string) bool {
	for _, p := range b.short {
		if p.Name == name {
			return true
		}
	}
	return false
}

func (b *backend) Describe() sandbox.Description {
	return sandbox.Description{Name: "docker", Shortfalls: b.short}
}

// user owns the sandbox's files. On Linux that is the server's user, so that files in mounts have one owner.
func user() (uid, gid int) {
	switch {
	case idmap.Needed():
		return idmap.Nobody, idmap.Nobody
	case runtime.GOOS == "linux":
		return os.Geteuid(), os.Getegid()
	}
	return 1000, 1000
}

func (b *backend) Start(ctx context.Context, id string, spec sandbox.Spec) (_ *sandbox.Instance, err error) {
	from, err := b.image(ctx, cmp.Or(spec.Image, b.options.Image))
	if err != nil {
		return nil, err
	}
	volume, err := b.guestVolume(ctx, from)
	if err != nil {
		return nil, err
	}
	// From here on a cancelled request could leave a container that we never hear of.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	name, stage := "glovebox-"+id, staging(filepath.Join(b.options.Dir, id))
	destroy := func() { b.remove(name); stage.remove() }
	defer func() {
		stage.detach()
		if err != nil {
			destroy()
		}
	}()
	if err := b.create(ctx, name, from, volume, stage, spec); err != nil {
		return nil, err
	}
	attached, err := b.api.ContainerAttach(
		ctx,
		name,
		container.AttachOptions{Stream: true, Stdin: true, Stdout: true, Stderr: true},
	)
	if err != nil {
		return nil, err
	}
	watching, stopWatching := context.WithCancel(context.WithoutCancel(ctx))
	exits, failures := b.api.ContainerWait(watching, name, container.WaitConditionNextExit)
	if err := b.api.ContainerStart(ctx, name, container.StartOptions{}); err != nil {
		attached.Close()
		stopWatching()
		return nil, &sandbox.Unavailable{Reason: "Docker could not start the sandbox: " + err.Error()}
	}
	words, began := &sandbox.LastWords{}, time.Now()
	reader, writer := io.Pipe()
	go func() {
		_, _ = stdcopy.StdCopy(writer, words, attached.Reader)
		writer.Close()
	}()
	instance := &sandbox.Instance{
		Stream: wire.Pipe{
			Reader:  reader,
			Writer:  attached.Conn,
			OnClose: func() error { attached.Close(); return reader.Close() },
		},
		Image:   from.ID,
		Runtime: wire.Runtime{WatchMemory: b.gVisor() || b.lacks("memory"), WatchProcesses: b.lacks("process_count")},
		Destroy: func() { stopWatching(); destroy() },
		Cause: func() (string, string) {
			const killed = 137
			select {
			case exit := <-exits:
				if b.ranOutOfMemory(name, began) {
					return "it ran out of memory", "memory"
				} else if exit.StatusCode == killed {
					return "its container was killed, as when the Docker daemon stops", ""
				}
				return words.After(fmt.Sprintf("its container ended with status %d", exit.StatusCode)), ""
			case <-failures:
			case <-time.After(3 * time.Second):
			}
			return words.After("the connection to the Docker daemon was lost"), ""
		},
	}
	if b.gVisor() {
		instance.Runtime.User, _ = user()
	}
	if b.binds(spec) {
		instance.Files = sandbox.Bound
	}
	if from.Config != nil {
		instance.Env = from.Config.Env
	}
	return instance, nil
}

// binds reports whether the sandbox's own files can be in a folder of the host's. If not, they are in memory.
func (b *backend) binds(spec sandbox.Spec) bool {
	return spec.OnDisk && b.sharesUsers && !b.apart.Load()
}

func (b *backend) create(
	ctx context.Context,
	name string,
	from image.InspectResponse,
	volume string,
	stage staging,
	spec sandbox.Spec,
) error {
	uid, gid := user()
	config := &container.Config{
		Image:           from.ID,
		Entrypoint:      []string{guestFolder + "/guest", "serve"},
		User:            fmt.Sprintf("%d:%d", uid, gid),
		Hostname:        "glovebox",
		WorkingDir:      "/",
		Env:             []string{"GOMAXPROCS=1"},
		Labels:          map[string]string{serverLabel: b.options.Server},
		OpenStdin:       true,
		StdinOnce:       true,
		AttachStdin:     true,
		AttachStdout:    true,
		AttachStderr:    true,
		NetworkDisabled: !b.gVisor(),
		Healthcheck:     &container.HealthConfig{Test: []string{"NONE"}},
	}
	host := b.hardened(spec.Limits, uid, gid)
	if b.gVisor() {
		// gVisor lets any process reopen the guest's stream through /proc, and gives that stream to the user that the
		// container starts as. So the guest starts as gVisor's root, and becomes the user before any code runs.
		config.User, host.CapAdd = "0:0", []string{"SETUID", "SETGID"}
	}
	host.Mounts = []mount.Mount{{Type: mount.TypeVolume, Source: volume, Target: guestFolder, ReadOnly: true}}
	if from.Config != nil {
		// An image's volumes would be writable disk with no limit.
		for path := range from.Config.Volumes {
			host.Tmpfs[path] = cmp.Or(host.Tmpfs[path], "ro,size=4k")
		}
	}
	var own []mount.Mount
	if b.binds(spec) {
		for _, folder := range spec.OwnFolders() {
			delete(host.Tmpfs, folder.Target)
			own = append(own, bind(folder.Source, folder.Target, true))
			if folder.Target == "/tmp" {
				delete(host.Tmpfs, "/var/tmp")
				own = append(own, bind(folder.Source, "/var/tmp", true))
			}
		}
	}
	if b.apart.Load() && len(spec.Mounts) > 0 {
		return &sandbox.Unavailable{
			Reason: "the Docker daemon at " + b.Host() + " can't see this machine's folders, so mounts can't be offered",
		}
	}
	if !b.apart.Load() {
		files, err := stage.systemFiles(uid, gid)
		if err != nil {
			return err
		}
		mounts, err := stage.mounts(spec.Mounts, b.socketsInert)
		if err != nil {
			return err
		}
		host.Mounts = slices.Concat(host.Mounts, files, own, mounts)
	}
	_, err := b.api.ContainerCreate(ctx, config, host, nil, nil, name)
	if err != nil && stage.unseen(err) && !b.apart.Swap(true) {
		return b.create(ctx, name, from, volume, stage, spec)
	}
	if err != nil {
		return &sandbox.Unavailable{Reason: "Docker could not make the sandbox: " + err.Error()}
	}
	return nil
}

func (b *backend) hardened(limits sandbox.Limits, uid, gid int) *container.HostConfig {
	sized := fmt.Sprintf("rw,exec,nosuid,nodev,size=%d,uid=%d,gid=%d", limits.InMemory(), uid, gid)
	host := &container.HostConfig{
		AutoRemove:     true,
		ReadonlyRootfs: true,
		NetworkMode:    "none",
		IpcMode:        "private",
		CapDrop:        []string{"ALL"},
		Runtime:        b.options.Runtime,
		SecurityOpt: []string{
			"no-new-privileges",
		},
		LogConfig: container.LogConfig{Type: "none"},
		ShmSize:   limits.InMemory(),
		Init:      new(false),
		Tmpfs: map[string]string{
			wire.Workspace: sized + ",mode=755", "/tmp": sized + ",mode=1777", "/var/tmp": sized + ",mode=1777",
			wire.Decoys: fmt.Sprintf("rw,size=64k,mode=755,uid=%d,gid=%d", uid, gid),
		},
		Resources: container.Resources{
			Memory:     limits.Memory,
			MemorySwap: limits.Memory,
			PidsLimit:  new(limits.Processes + wire.OwnTasks),
		},
	}
	if !b.lacks("cpu") {
		host.NanoCPUs = int64(min(limits.CPUs, float64(b.cpus)) * 1e9)
	}
	if b.gVisor() {
		// The cgroup counts gVisor's own threads, and its kernel dies when it runs out of them.
		const kernelThreads = 512
		*host.PidsLimit = 4*limits.Processes + kernelThreads
	}
	if b.options.AppArmor != "" {
		host.SecurityOpt = append(host.SecurityOpt, "apparmor="+b.options.AppArmor)
	}
	if b.options.SELinux != "" {
		host.SecurityOpt = append(host.SecurityOpt, "label=type:"+b.options.SELinux)
	}
	return host
}

// ranOutOfMemory asks the daemon's events, since a container that has removed itself can't be inspected.
func (d *Daemon) ranOutOfMemory(name string, since time.Time) bool {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	kills, ended := d.api.Events(ctx, events.ListOptions{
		Since: since.Format(time.RFC3339Nano), Until: time.Now().Add(100 * time.Millisecond).Format(time.RFC3339Nano),
		Filters: filters.NewArgs(filters.Arg("container", name), filters.Arg("event", "oom")),
	})
	select {
	case <-kills:
		return true
	case <-ended:
		return false
	}
}

func (d *Daemon) remove(name string) {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	_ = d.api.ContainerRemove(ctx, name, container.RemoveOptions{Force: true, RemoveVolumes: true})
}

// Sweep removes a dead server's containers. Those that had started remove themselves.
func (d *Daemon) Sweep(ctx context.Context, server string) error {
	left, err := d.api.ContainerList(
		ctx,
		container.ListOptions{All: true, Filters: filters.NewArgs(filters.Arg("label", serverLabel+"="+server))},
	)
	for _, c := range left {
		d.remove(c.ID)
	}
	return err
}
