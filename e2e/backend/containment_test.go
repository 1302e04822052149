package backend

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
	"github.com/glovebox-mcp/glovebox/sandbox"
)

// attempts runs each named Python expression, and prints which of them worked.
const attempts = `
import ctypes, fcntl, glob, json, os, pty, resource, socket, termios
libc = ctypes.CDLL(None, use_errno=True)
def call(*arguments):
    result = libc.syscall(*[ctypes.c_long(a) if isinstance(a, int) else a for a in arguments])
    if result < 0:
        raise OSError(ctypes.get_errno(), "refused")
    return result
def slurp(pattern):
    text = b""
    for name in glob.glob(pattern):
        try:
            text += open(name, "rb").read()
        except OSError:
            pass
    return text
def in_child(work):
    pid = os.fork()
    if pid == 0:
        try:
            work()
            os._exit(0)
        except BaseException:
            os._exit(1)
    return os.waitpid(pid, 0)[1] == 0
def works(expression):
    try:
        return eval(expression) is not False
    except OSError:
        return False
print(json.dumps({name: works(expression) for name, expression in json.loads(%q).items()}))
`

func script(probes map[string]string) string {
	encoded, _ := json.Marshal(probes)
	return fmt.Sprintf(attempts, encoded)
}

func outcomes(t *testing.T, printed string, count int) map[string]bool {
	t.Helper()
	var worked map[string]bool
	if err := json.Unmarshal([]byte(printed), &worked); err != nil || len(worked) != count {
		t.Fatalf("the probes printed %q", printed)
	}
	return worked
}

// refusedInside holds that every probe works outside and none inside, so that a refusal shows a guard.
func refusedInside(t *testing.T, h *testkit.Host, c *testkit.Client, probes map[string]string) {
	t.Helper()
	outside := h.Exec(h.Program("/usr/bin/python3", "-c", script(probes)))
	for name, worked := range outcomes(t, outside.Stdout+outside.Stderr, len(probes)) {
		if !worked {
			t.Errorf("%s: the probe fails outside too, so it shows nothing", name)
		}
	}
	for name, worked := range outcomes(t, c.Python(script(probes)).Is("ok").Field("stdout"), len(probes)) {
		if worked {
			t.Errorf("%s: works inside the sandbox", name)
		}
	}
}

func countingListener(t *testing.T, network, address string) (net.Listener, *atomic.Int32) {
	listener, err := net.Listen(network, address)
	testkit.Check(t, err)
	t.Cleanup(func() { listener.Close() })
	var accepted atomic.Int32
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			accepted.Add(1)
			conn.Close()
		}
	}()
	return listener, &accepted
}

func TestCodeCannotReachTheHost(t *testing.T) {
	testkit.Each(t, func(t *testing.T, on testkit.Target) {
		h := testkit.NewHost(t, on)
		h.Env = append(h.Env, "HOST_ONLY=marker-in-the-environment")
		private := h.Write("private.txt", "the host's own")
		h.Write("data/table.csv", "a,b\n")
		testkit.Check(t, os.Symlink(private, h.Path("data/link")))
		tcp, _ := countingListener(t, "tcp", "127.0.0.1:0")
		abstract, _ := countingListener(t, "unix", "@"+h.Dir)
		neighbour := exec.Command("sleep", "987")
		testkit.Check(t, neighbour.Start())
		t.Cleanup(func() { _ = neighbour.Process.Kill(); _ = neighbour.Wait() })
		c := h.Serve("--mount", h.Path("data"))

		refusedInside(t, h, c, map[string]string{
			"read a host file":     fmt.Sprintf("open(%q).read()", private),
			"follow a link out":    "open('data/link').read()",
			"read the home":        fmt.Sprintf("open(%q).read()", h.Home+"/config.yaml"),
			"see the environment":  "'HOST_ONLY' in os.environ or b'marker-in' in slurp('/proc/[0-9]*/environ')",
			"see a host process":   "b'sleep\\x00987' in slurp('/proc/[0-9]*/cmdline')",
			"write in an ro mount": "open('data/new', 'w').close()",
			"change an ro mount":   "open('data/table.csv', 'a').close()",
			"chmod in an ro mount": "os.chmod('data/table.csv', 0o644)",
			"reach a listener": fmt.Sprintf(
				"socket.create_connection(('127.0.0.1', %d), 5).close()",
				tcp.Addr().(*net.TCPAddr).Port,
			),
			"reach an abstract socket": fmt.Sprintf(
				"socket.socket(socket.AF_UNIX).connect('\\0' + %q)",
				abstract.Addr().String()[1:],
			),
		})
		c.Shell("cat data/table.csv").Prints("a,b")
		c.Shell("for dir in / /usr /etc /var /proc/sys/kernel /.glovebox /.glovebox/in/data; do touch $dir/x 2>/dev/null && echo $dir; done; true").
			Prints("")
		c.Call("read_file", "path", private).Is("failed")
		c.Call("read_file", "path", "data/link").Is("failed")
		c.Call("write_file", "path", "data/other", "content", "x").Is("failed").Holds("read-only")
		c.Call("write_file", "path", "/usr/other", "content", "x").Is("failed")
		if h.Has("data/other") {
			t.Error("a file was written to the ro mount")
		}
	})
}

func TestCodeHasNoPrivilege(t *testing.T) {
	testkit.Each(t, func(t *testing.T, on testkit.Target) {
		h, c := testkit.Serve(t, on, "")
		c.Python("import os\nos.getuid() != 0 and os.geteuid() != 0 and os.getgid() != 0 and 0 not in os.getgroups()").
			Prints("True")
		c.Shell("grep -E '^Cap(Eff|Prm|Inh)' /proc/self/status | cut -f2 | sort -u").Prints("0000000000000000")
		c.Python("import ctypes\nPR_GET_NO_NEW_PRIVS = 39\nctypes.CDLL(None).prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0)").Prints("1")
		c.Shell("ls /proc/$$/fd | xargs; tty").Is("failed").Holds("not a tty")
		c.Shell(`exec python3 -c 'import os; print(sorted(os.listdir("/proc/self/fd")))'`).Prints("['0', '1', '2', '3']")

		if machine := h.Exec(h.Program("uname", "-m")).Stdout; machine != "x86_64\n" {
			t.Skip("the system call numbers below are those of x86-64")
		}
		refusedInside(t, h, c, map[string]string{
			"a user namespace":           "in_child(lambda: call(272, 0x10000000))",
			"clone into a namespace":     "in_child(lambda: call(56, 0x10000011, 0, 0, 0, 0))",
			"clone3":                     "in_child(lambda: call(435, bytes(64), 64))",
			"ptrace":                     "in_child(lambda: call(101, 0, 0, 0, 0))",
			"read a process's memory":    "call(310, os.getpid(), 0, 0, 0, 0, 0)",
			"a keyring":                  "call(250, 0, -2, 1)",
			"openat2, which hides flags": "call(437, -100, b'.', bytes(24), 24)",
		})
		// A kernel may lack these or keep them for root, so only the filter's own answer is checked.
		c.Python(strings.Split(script(nil), "print(")[0] + `
import errno
def answer(work):
    try:
        work()
    except OSError as error:
        return errno.errorcode[error.errno]
def type_into_terminal():
    call(16, pty.openpty()[1], termios.TIOCSTI | 1 << 32, b"x")
print(*map(answer, [lambda: call(321, 0, 0, 0), lambda: call(298, 0, 0, 0, 0, 0), lambda: call(323, 1), lambda: call(165, 0, 0, 0, 0, 0),
    lambda: call(175, 0, 0, 0), type_into_terminal, lambda: socket.socket(socket.AF_INET, socket.SOCK_RAW, 1)]))
print(*map(answer, [lambda: call(425, 1, bytes(120)), lambda: call(0x40000000 | 39), lambda: socket.socket(40), lambda: socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM)]))
`).Prints("EPERM EPERM EPERM EPERM EPERM EPERM EPERM\nENOSYS ENOSYS EAFNOSUPPORT EAFNOSUPPORT")
	})
}

func TestCodeCannotTouchTheGuest(t *testing.T) {
	testkit.Each(t, func(t *testing.T, on testkit.Target) {
		_, c := testkit.Serve(t, on, "")
		c.Python("kept = 7\nimport subprocess\nsibling = subprocess.Popen(['sleep', '300']).pid").Is("ok")
		probes := func(pid string) map[string]string {
			return map[string]string{
				"signal":      "os.kill(" + pid + ", 18)",
				"descriptors": "os.readlink('/proc/%d/fd/0' % " + pid + ")",
				"environment": "open('/proc/%d/environ' % " + pid + ").read()",
				"program":     "os.readlink('/proc/%d/exe' % " + pid + ")",
			}
		}
		for name, worked := range outcomes(t, c.Python(script(probes("sibling"))).Field("stdout"), 4) {
			if !worked {
				t.Errorf("%s: the probe fails on an ordinary process too", name)
			}
		}
		for name, worked := range outcomes(t, c.Python(script(probes("1"))).Field("stdout"), 4) {
			if worked && (name == "signal" || level(c, "guest") == sandbox.Enforced) {
				t.Errorf("%s: works on the guest", name)
			}
		}
		reopened := c.Shell(
			"for fd in /proc/1/fd/* /proc/1/task/*/fd/*; do case $(readlink $fd) in host:*|socket:*) (: <$fd || : >>$fd) 2>/dev/null && echo $fd;; esac; done; " +
				"for fd in 0 1; do chmod 666 /proc/1/fd/$fd; (: </proc/1/fd/$fd) && echo $fd; done 2>/dev/null; true",
		)
		for reopened.Field("status") == "running" {
			reopened = c.Call("read_job", "job", reopened.Field("job"), "wait_seconds", 40)
		}
		reopened.Prints("")
		c.Python("resource.prlimit(1, resource.RLIMIT_NOFILE, (0, 0))").Is("failed").Holds("PermissionError")
		c.Shell("for s in $(seq 1 31); do for t in $(ls /proc/1/task); do kill -$s $t; done; done 2>/dev/null; true").Is("ok")
		c.Python("kept").Prints("7")
		for _, path := range []string{"/proc/1/mem", "/proc/self/mem", "/proc/self/environ", "/proc/1/fd/0"} {
			c.Call("read_file", "path", path).Is("failed")
		}

		c.Shell("kill -9 -1; echo done").Prints("done")
		c.Call("write_file", "path", "after", "content", "x").Is("ok")
		c.Python("'kept' in dir()").Prints("False").Holds("variables were lost")
		c.Python("import ctypes\nctypes.CDLL(None).ptrace(0, 0, 0, 0)").Prints("-1")
	})
}

// level is what a sandbox declares of one protection.
func level(c *testkit.Client, name string) sandbox.Level {
	c.T.Helper()
	var declared []sandbox.Protection
	encoded, _ := json.Marshal(c.Call("sandbox_info").Is("ok").Fields["protections"])
	testkit.Check(c.T, json.Unmarshal(encoded, &declared))
	for _, p := range declared {
		if p.Name == name && (p.Level == sandbox.Enforced) == (p.How == "") {
			return p.Level
		}
	}
	c.T.Fatalf("%s is not declared, or a shortfall is not explained: %s", name, encoded)
	return ""
}

func TestOurOwnFilesAreHiddenEvenInAMountOfTheUsersHome(t *testing.T) {
	testkit.On(
		t,
		[]testkit.Target{testkit.Raced, testkit.NativeUser, testkit.Docker, testkit.GVisor},
		func(t *testing.T, on testkit.Target) {
			h := testkit.NewHost(t, on)
			h.Write("token.txt", "the-secret-value")
			h.Write("rules.yaml", "default: allow\n")
			h.Write("notes.txt", "mine")
			h.Write("project/.env", "KEY=dotenv-value")
			_, reached := countingListener(t, "unix", h.Path("daemon.sock"))
			h.Configure(
				"mounts: {me: {path: '~', mode: rw}}\npolicy: ~/rules.yaml\nsecrets: {KEY: {from_file: ~/token.txt, hosts: [api.example.com]}}",
			)
			c := h.Serve()
			c.Shell("cat me/notes.txt me/token.txt me/rules.yaml me/project/.env; find me/home -mindepth 1").
				Prints("mine").
				Holds("hidden in me")
			c.Shell("cd me; echo x >rules.yaml; rm -f token.txt; mv home away; mv project other; touch home/x; ls -d away other 2>/dev/null; true").
				Prints("")
			c.Python("import socket\nsocket.socket(socket.AF_UNIX).connect('me/daemon.sock')").Is("failed")
			c.Shell("cp /bin/true me/tool && chmod u+s me/tool").Is("failed")
			if h.Read("rules.yaml") != "default: allow\n" || h.Read("token.txt") != "the-secret-value" || h.Has("home/x") ||
				reached.Load() != 0 {
				t.Error("something of ours was reached")
			}
		},
	)
}

func TestARequiredProtectionThatIsMissingStopsTheStart(t *testing.T) {
	testkit.Both(t, func(t *testing.T, on testkit.Target) {
		h := testkit.NewHost(t, on)
		h.Configure("sandbox: {require: [seccomp, network]}")
		h.Must("run", "1")
		h.Configure("sandbox: {require: [kernel]}")
		for _, args := range [][]string{{"serve"}, {"run", "print('ran')"}} {
			if got := h.CLI(
				args...); got.Code != 1 || got.Stdout != "" ||
				!strings.Contains(got.Stderr, "sandbox.require names kernel") {
				t.Errorf("%s: %+v", args[0], got)
			}
		}
	})
}
