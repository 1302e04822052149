package native

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

const cgroupRoot = "/sys/fs/cgroup"

// cgroups are the server's own, beneath which it makes one for each sandbox. They are written directly, since
// cgroup libraries attach a process after it has started, which takes a global lock for 10 ms or more.
type cgroups struct {
	unified bool
	parents map[string]string // by controller; "" on v2
}

// cgroup is one sandbox's. A nil one stands for none.
type cgroup struct {
	*cgroups
	name string
}

func ownCgroups() *cgroups {
	membership, _ := os.ReadFile("/proc/self/cgroup")
	var system unix.Statfs_t
	c := &cgroups{
		parents: map[string]string{},
		unified: unix.Statfs(cgroupRoot, &system) == nil && system.Type == unix.CGROUP2_SUPER_MAGIC,
	}
	for line := range strings.Lines(string(membership)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		for controller := range strings.SplitSeq(fields[1], ",") {
			// Most hosts mount cpuacct with cpu, and then it needs no folder of its own.
			if c.unified && controller == "" || controller == "memory" || controller == "pids" || controller == "cpu" ||
				fields[1] == "cpuacct" {
				c.parents[controller] = strings.TrimSuffix(filepath.Join(cgroupRoot, controller, fields[2]), "/glovebox-server")
			}
		}
	}
	return c
}

func findCgroups() *cgroups {
	c := ownCgroups()
	for _, parent := range c.parents {
		if unix.Access(parent, unix.W_OK) != nil {
			return nil
		}
	}
	if c.unified && c.delegate() == nil ||
		!c.unified && c.parents["memory"] != "" && c.parents["pids"] != "" && c.parents["cpu"] != "" {
		return c
	}
	return nil
}

// delegate hands the controllers down on v2, which only a cgroup with no processes of its own may do. The
// server steps into a leaf for that, and only if the cgroup is its alone.
func (c *cgroups) delegate() error {
	parent := c.parents[""]
	const controllers = "+memory +pids +cpu"
	if put(parent, "cgroup.subtree_control", controllers) == nil {
		return nil
	}
	members, err := os.ReadFile(filepath.Join(parent, "cgroup.procs"))
	if err != nil || strings.TrimSpace(string(members)) != strconv.Itoa(os.Getpid()) {
		return errors.New("the cgroup is shared")
	}
	leaf := filepath.Join(parent, "glovebox-server")
	return errors.Join(
		os.MkdirAll(leaf, 0o755),
		put(leaf, "cgroup.procs", "0"),
		put(parent, "cgroup.subtree_control", controllers),
	)
}

func put(dir, name string, value any) error {
	file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = fmt.Fprint(file, value)
	return errors.Join(err, file.Close())
}

func (c *cgroups) create(id string, limits sandbox.Limits) (*cgroup, error) {
	if c == nil {
		return nil, nil
	}
	g := &cgroup{c, fmt.Sprintf("glovebox-%d-%s", os.Getpid(), id)}
	var err error
	for controller := range c.parents {
		err = errors.Join(err, os.Mkdir(g.dir(controller), 0o755))
	}
	const period = 100000
	quota, tasks := int64(limits.CPUs*period), limits.Processes+wire.OwnTasks
	var swap error
	if c.unified {
		dir := g.dir("")
		err = errors.Join(
			err,
			put(dir, "memory.max", limits.Memory),
			put(dir, "pids.max", tasks),
			put(dir, "cpu.max", fmt.Sprint(quota, " ", period)),
		)
		swap = put(dir, "memory.swap.max", 0)
	} else {
		err = errors.Join(
			err,
			put(g.dir("memory"), "memory.limit_in_bytes", limits.Memory),
			put(g.dir("pids"), "pids.max", tasks),
		)
		// A quota above the parent's is refused, and the parent's then holds.
		if cpu := put(g.dir("cpu"), "cpu.cfs_quota_us", quota); !errors.Is(cpu, unix.EINVAL) {
			err = errors.Join(err, cpu)
		}
		swap = put(g.dir("memory"), "memory.memsw.limit_in_bytes", limits.Memory)
	}
	if !errors.Is(swap, os.ErrNotExist) {
		err = errors.Join(err, swap)
	}
	if err != nil {
		g.remove()
	}
	return g, err
}

func (g *cgroup) dir(controller string) string { return filepath.Join(g.parents[controller], g.name) }

// binds show the sandbox its own limits and counters, as a container runtime does.
func (g *cgroup) binds() []wire.Bind {
	if g == nil {
		return nil
	}
	var binds []wire.Bind
	for controller := range g.parents {
		binds = append(binds, wire.Bind{Source: g.dir(controller), Target: filepath.Join(cgroupRoot, controller)})
	}
	return binds
}

// start starts a program that is in the cgroup from its first instruction.
func (g *cgroup) start(program *exec.Cmd) error {
	if g == nil {
		return program.Start()
	}
	if g.unified {
		dir, err := os.Open(g.dir(""))
		if err != nil {
			return err
		}
		defer dir.Close()
		program.SysProcAttr.UseCgroupFD, program.SysProcAttr.CgroupFD = true, int(dir.Fd())
		return program.Start()
	}
	// On v1 a thread can enter by itself without the global lock, and its child is born there.
	return onSpareThread(func() error {
		var err error
		for controller := range g.parents {
			err = errors.Join(err, put(g.dir(controller), "tasks", 0))
		}
		if err != nil {
			return err
		}
		return program.Start()
	})
}

// onSpareThread runs work on a thread that ends with it. The main thread won't do, as the server's memory is
// counted wherever that one is.
func onSpareThread(work func() error) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != os.Getpid() {
			result <- work()
			return
		}
		defer runtime.UnlockOSThread()
		result <- onSpareThread(work)
	}()
	return <-result
}

func (g *cgroup) killedForMemory() bool {
	if g == nil {
		return false
	}
	path := filepath.Join(g.dir("memory"), "memory.oom_control")
	if g.unified {
		path = filepath.Join(g.dir(""), "memory.events")
	}
	counts, _ := os.ReadFile(path)
	return strings.Contains(string(counts), "oom_kill ") && !strings.Contains(string(counts), "oom_kill 0\n")
}

func (g *cgroup) remove() {
	if g != nil {
		for controller := range g.parents {
			removeWhenEmpty(g.dir(controller))
		}
	}
}

func removeWhenEmpty(dir string) {
	for tries := 0; tries < 200 && errors.Is(unix.Rmdir(dir), unix.EBUSY); tries++ {
		time.Sleep(5 * time.Millisecond)
	}
}

// Sweep removes the empty cgroups of servers that are dead.
func Sweep() {
	for _, parent := range ownCgroups().parents {
		dirs, _ := filepath.Glob(filepath.Join(parent, "glovebox-*-*"))
		for _, dir := range dirs {
			pid, _ := strconv.Atoi(strings.Split(filepath.Base(dir), "-")[1])
			if status, err := os.ReadFile(
				fmt.Sprintf("/proc/%d/status", pid),
			); pid > 0 &&
				(err != nil || strings.Contains(string(status), "(zombie)")) {
				removeWhenEmpty(dir)
			}
		}
	}
}

// swapIsUncounted reports whether a sandbox could pass its memory limit by swapping.
func (c *cgroups) swapIsUncounted() bool {
	swaps, _ := os.ReadFile("/proc/swaps")
	counters, _ := filepath.Glob(filepath.Join(c.parents["memory"]+c.parents[""], "memory.*sw*.*"))
	return strings.Count(string(swaps), "\n") > 1 && len(counters) == 0
}
