// Package microvm holds what only the microvm back end promises. Run it with `make test-microvm`.
package microvm

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

func onMicroVM(t *testing.T, test func(*testing.T, testkit.Target)) {
	testkit.On(t, []testkit.Target{testkit.MicroVM}, test)
}

// machineOf finds the jail and the VMM of a server's only sandbox.
func machineOf(c *testkit.Client) (jail, vmm int) {
	c.T.Helper()
	jails := testkit.Children(c.Server.Process.Pid, "glovebox-guest\x00jail")
	if len(jails) != 1 {
		c.T.Fatalf("the server has %d jails", len(jails))
	}
	vmms := testkit.Children(jails[0], "/usr/")
	if len(vmms) != 1 {
		c.T.Fatalf("the jail has %d VMMs", len(vmms))
	}
	return jails[0], vmms[0]
}

func procFile(pid int, name string) string {
	content, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	return string(content)
}

func checkConfinement(t *testing.T, h *testkit.Host, vmm int) {
	status := procFile(vmm, "status")
	for _, line := range []string{`Uid:\t[1-9]`, `Gid:\t[1-9]`, `CapEff:\t0+$`, `CapPrm:\t0+$`, `NoNewPrivs:\t1`, `Seccomp:\t2`} {
		if !regexp.MustCompile(`(?m)^` + line).MatchString(status) {
			t.Errorf("the VMM's status lacks %s:\n%s", line, status)
		}
	}
	for _, kind := range []string{"user", "mnt", "pid", "net", "ipc"} {
		own, _ := os.Readlink("/proc/self/ns/" + kind)
		if its, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/%s", vmm, kind)); err != nil || its == own {
			t.Errorf("the VMM has no %s namespace of its own: %v", kind, err)
		}
	}
	root := fmt.Sprintf("/proc/%d/root", vmm)
	for name, shown := range map[string]bool{"/usr/bin": true, "/boot/root.squashfs": true, h.Home: false, "/etc/passwd": false, "/dev/kvm": false} {
		if _, err := os.Lstat(root + name); (err == nil) != shown {
			t.Errorf("%s in the VMM's root: %v", name, err)
		}
	}
	if mounts := procFile(
		vmm,
		"mountinfo",
	); len(
		regexp.MustCompile(` /(usr|boot/kernel|boot/root.squashfs) ro,`).FindAllString(mounts, -1),
	) != 3 {
		t.Errorf("the VMM could change what the next one boots:\n%s", mounts)
	}
}

func TestAMachineHasItsOwnKernelAndDiesWithTheServer(t *testing.T) {
	onMicroVM(t, func(t *testing.T, on testkit.Target) {
		// An ordinary user's jail is built from paths, and root's, which the other tests use, from descriptors.
		on.AsUser = os.Geteuid() == 0
		mock := httptest.NewServer(
			http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "from the mock") }),
		)
		defer mock.Close()
		h, c := testkit.Serve(t, on, fmt.Sprintf("network: {allow: [%[1]q], allow_private: [%[1]q]}", mock.Listener.Addr()))
		inside := c.Shell("cat /proc/version").Is("ok").Field("stdout")
		host, err := os.ReadFile("/proc/version")
		testkit.Check(t, err)
		if !strings.HasPrefix(inside, "Linux version") || inside == string(host) {
			t.Errorf("the sandbox's kernel is %q, and the host's %q", inside, host)
		}
		c.Shell("tail -n +3 /proc/net/dev | cut -d: -f1").Prints("lo")
		c.Shell("curl -s --noproxy '' " + mock.URL).Prints("from the mock")
		c.Shell("curl -s --noproxy '*' " + mock.URL).Is("failed")
		c.Shell("echo /dev/*").Holds("/dev/null").Lacks("vda", "vdb", "vport", "console", "ttyS")
		c.Shell("grep -c ' / squashfs ro,' /proc/mounts").Prints("1")

		jail, vmm := machineOf(c)
		checkConfinement(t, h, vmm)
		c.Shell("while :; do :; done", "background", true).Is("running")
		testkit.Check(t, c.Server.Process.Kill())
		testkit.Eventually(
			t,
			time.Minute,
			"the VMM is gone",
			func() bool { return procFile(vmm, "cmdline")+procFile(jail, "cmdline") == "" },
		)
	})
}

func TestCopiedMounts(t *testing.T) {
	onMicroVM(t, func(t *testing.T, on testkit.Target) {
		h := testkit.NewHost(t, on)
		h.Write("data/table.csv", "a,b\n")
		h.Write("data/.env", "KEY=dotenv-value\n")
		h.Write("app/dir/file", "x")
		h.Configure("sandbox: {limits: {disk: 16MiB}}\nmounts: {data: {path: ~/data}, app: {path: ~/app, mode: review}}")
		c := h.Serve()
		c.Shell("ls -A data").Prints("table.csv")
		c.Shell("chmod 600 /.glovebox/in/data/table.csv").Is("failed").Holds("Permission denied")

		// What can't be brought to the host must not stop the call that puts it right.
		c.Shell("truncate -s 1G app/sparse").Is("ok").Holds("not saved", "disk limit", "app/sparse")
		c.Shell("rm app/sparse; chmod 0 app/dir").Is("ok").Holds("neither saved nor reviewed")
		c.Shell("cd app; chmod 755 dir; rm -r dir; echo now a file >dir; ln -s dir link").Is("ok")
		c.Call("review_changes").Is("ok").Holds("deleted dir/file", "+now a file", "link").Lacks("sparse")

		// What a call wrote in a review mount outlives its machine.
		jail, vmm := machineOf(c)
		process, err := os.FindProcess(vmm)
		testkit.Check(t, err)
		testkit.Check(t, process.Kill())
		testkit.Eventually(t, time.Minute, "the server has reaped the jail", func() bool { return procFile(jail, "stat") == "" })
		c.Shell("cat app/link").Prints("now a file").Holds("its virtual machine stopped")
	})
}

func TestWhatCannotBeOfferedIsRefusedByName(t *testing.T) {
	onMicroVM(t, func(t *testing.T, on testkit.Target) {
		h := testkit.NewHost(t, on)
		h.Write("data/file", "x")
		for config, words := range map[string]string{
			"mounts: {data: {path: ~/data, mode: rw}}":                     "can't offer mode rw",
			"mounts: {data: {path: ~/data, mode: review, private: [own]}}": "private folders",
			"sandbox: {image: another}":                                    "not another",
			"sandbox: {runtime: runsc}":                                    "can't apply a runtime",
			"sandbox: {microvm: {dir: ~/nothing}}":                         "image build --microvm",
		} {
			h.Configure(config)
			if got := h.CLI("run", "print('ran')"); got.Code == 0 || got.Stdout != "" || !strings.Contains(got.Stderr, words) {
				t.Errorf("%s: %+v", config, got)
			}
		}
	})
}

func TestABuildSaysWhatIsWrongAndLeavesNothing(t *testing.T) {
	onMicroVM(t, func(t *testing.T, on testkit.Target) {
		testkit.Need(t, testkit.DockerHost() != "", "a Docker daemon of its own")
		h := testkit.NewHost(t, on)
		h.Configure("sandbox: {microvm: {dir: ~/built}}")
		kernel := h.Write("boot/vmlinuz-1", strings.Repeat(" ", 0x202)+"HdrS")
		refused := func(file, words string) {
			t.Helper()
			if got := h.CLI(
				"image",
				"build",
				"--microvm",
				"--kernel",
				file,
			); got.Code != 1 ||
				!strings.Contains(got.Stderr, words) {
				t.Errorf("want %q: %+v", words, got)
			}
		}
		refused(h.Write("notes.txt", "text"), "not an x86-64 Linux kernel")
		refused(kernel, "--modules")
		h.Write("lib/modules/1/modules.builtin", "kernel/virtio_mmio.ko\nkernel/virtio_blk.ko\nkernel/virtio_console.ko\n")
		refused(kernel, "has no squashfs")
		if h.Has("built") {
			t.Error("a failed build left files")
		}
		h.Write("lib/modules/1/modules.builtin", h.Read("lib/modules/1/modules.builtin")+"kernel/squashfs.ko\nkernel/ext4.ko\n")
		h.Must("image", "build", "--microvm", "--kernel", kernel, "--image", "glovebox-test-busybox")
		if made, _ := filepath.Glob(h.Path("built/*")); len(made) != 3 {
			t.Errorf("the build made %q", made)
		}
	})
}
