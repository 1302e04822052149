package microvm

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

// finish runs a command to its end, which under emulation may take longer than a call waits.
func finish(c *testkit.Client, command string) *testkit.Result {
	c.T.Helper()
	result := c.Shell(command)
	for job := result.Field("job"); result.Field("status") == "running"; {
		result = c.Call("read_job", "job", job, "wait_seconds", 30)
	}
	return result
}

// dataDiskOf finds the file among the VMM's descriptors.
func dataDiskOf(t *testing.T, vmm int) *syscall.Stat_t {
	t.Helper()
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", vmm))
	for _, descriptor := range descriptors {
		if target, _ := os.Readlink(descriptor); filepath.Base(target) == "data.ext4 (deleted)" {
			info, err := os.Stat(descriptor)
			testkit.Check(t, err)
			return info.Sys().(*syscall.Stat_t)
		}
	}
	t.Fatal("the VMM has no data disk")
	return nil
}

func TestFilesAreOnADiskOutsideTheMemoryLimit(t *testing.T) {
	onMicroVM(t, func(t *testing.T, on testkit.Target) {
		h := testkit.NewHost(t, on)
		h.Write("data/file", "x")
		h.Configure("sandbox: {limits: {memory: 256MiB, disk: 1GiB}}\nmounts: {data: {path: ~/data}}")
		c := h.Serve()
		c.Shell("stat -c '%a %u' /workspace /tmp ~").Prints("755 1000\n1777 1000\n700 1000")
		c.Shell("grep -cE ' /(workspace|workspace/data|tmp|tmp/home|var/tmp) ext4 r[ow],nosuid,nodev' /proc/mounts").Prints("5")
		c.Shell("ls -A /workspace /tmp ~ data").Is("ok").Lacks("lost+found")
		c.Shell("mv ~ /tmp/moved || mv /var/tmp/home /var/tmp/moved || rmdir ~").Is("failed").Holds("busy")

		_, vmm := machineOf(c)
		if disk := dataDiskOf(t, vmm); disk.Size != 1<<30 || disk.Mode&0o777 != 0o600 || int(disk.Uid) != os.Geteuid() {
			t.Errorf("the data disk is %+v", disk)
		}
		if limits := procFile(vmm, "limits"); !regexp.MustCompile(`Max file size +1073741824 +1073741824 `).MatchString(limits) {
			t.Errorf("the VMM could make its disk longer:\n%s", limits)
		}
		used := func() int64 { return dataDiskOf(t, vmm).Blocks * 512 }
		if used() > 16<<20 {
			t.Errorf("a new disk takes %d bytes of the host's", used())
		}
		finish(c, "for f in big ~/big; do dd if=/dev/zero of=$f bs=1M count=400 conv=fsync status=none || exit; done").Is("ok")
		c.Shell("stat -c %s big ~/big").Prints("419430400\n419430400")
		if used() < 800<<20 {
			t.Errorf("the host holds only %d bytes of the files", used())
		}
		finish(c, "rm big ~/big").Is("ok")
		testkit.Eventually(t, time.Minute, "the host has the space back", func() bool { return used() < 16<<20 })
	})
}

func TestAFullFileSystemRefusesTheWrite(t *testing.T) {
	onMicroVM(t, func(t *testing.T, on testkit.Target) {
		on.AsUser = os.Geteuid() == 0
		_, c := testkit.Serve(t, on, "sandbox: {limits: {memory: 128MiB, disk: 96MiB}}")
		c.Shell("df --output=size -BM /dev/shm").Holds("64M")
		for _, file := range []string{"big", "~/big", "/tmp/big", "/dev/shm/big"} {
			finish(c, "dd if=/dev/zero bs=1M count=100 >"+file).Is("limit").Holds("No space left on device")
			c.Shell("rm " + file + " && echo again >" + file).Is("ok")
		}
	})
}
