package remote

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

// stdioServer is a server whose output nothing reads yet.
type stdioServer struct {
	*exec.Cmd
	t      *testing.T
	in     io.WriteCloser
	out    *os.File
	exited chan struct{}
}

func startStdio(t *testing.T, h *testkit.Host) *stdioServer {
	s := &stdioServer{Cmd: h.Command("serve"), t: t, exited: make(chan struct{})}
	in, err := s.StdinPipe()
	testkit.Check(t, err)
	out, stdout, err := os.Pipe()
	testkit.Check(t, err)
	defer stdout.Close()
	s.in, s.out, s.Stdout = in, out, stdout
	testkit.Check(t, s.Start())
	go func() {
		defer close(s.exited)
		_ = s.Wait()
	}()
	t.Cleanup(func() {
		defer out.Close()
		in.Close()
		s.awaitExit()
	})
	return s
}

func (s *stdioServer) say(text string) {
	_, err := io.WriteString(s.in, text+"\n")
	testkit.Check(s.t, err)
}

func (s *stdioServer) awaitExit() {
	select {
	case <-s.exited:
	case <-time.After(longestWait):
		_ = s.Process.Kill()
		<-s.exited
	}
	if !s.ProcessState.Success() {
		s.t.Errorf("the server did not exit cleanly by itself: %v", s.ProcessState)
	}
}

func (s *stdioServer) initialize() lines {
	out := readLines(s.t, s.out, "")
	s.say("\ufeff" + initialize + "\r\n")
	out.next("serverInfo")
	return out
}

func rawStdio(t *testing.T, h *testkit.Host) (say func(string), out lines) {
	s := startStdio(t, h)
	return s.say, s.initialize()
}

func TestStdioSurvivesBadLines(t *testing.T) {
	t.Parallel()
	h := testkit.NewHost(t, testkit.Raced)
	h.Configure("http: {max_body: 256KiB}")
	say, out := rawStdio(t, h)
	write := func(size int) string {
		return `"method":"tools/call","params":{"name":"write_file","arguments":{"path":"a","content":"` + strings.Repeat(
			"x ",
			size/2,
		) + `"}}`
	}
	for _, c := range [][]string{
		{`{"jsonrpc":"2.0","id":1,` + write(200<<10) + `}`, `"id":1`, `"status":"ok"`},
		{`{"jsonrpc":"2.0","id":2,` + write(8<<20) + `}`, `"id":2`, "larger than 256KiB"},
		{`{` + write(300<<10) + `,"jsonrpc":"2.0","id":"last"}`, `"id":"last"`, "larger than 256KiB"},
		{`{` + write(300<<10) + `,"id":"a b","jsonrpc":"2.0"}`, `"id":"a b"`, "larger than 256KiB"},
		{"not json", "-32700"},
		{strings.Repeat("[", 1000), "nested"},
		{`{"jsonrpc":"2.0","id":"unasked","result":{"action":"accept"}}` + "\n" + ping, `"id":"ping"`},
	} {
		say(c[0])
		out.next(c[1:]...)
	}
}

func TestARequestRefusedForItsNestingKeepsItsID(t *testing.T) {
	t.Parallel()
	say, out := rawStdio(t, testkit.NewHost(t, testkit.Native))
	nested := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	for _, value := range []string{nested(100), nested(100_000), "[" + strings.Repeat("0,", 200_000) + "0]"} {
		call := `"method":"tools/call","params":{"name":"run_code","arguments":{"id":0,"code":` + value + `}}`
		say(`{"jsonrpc":"2.0","id":7,` + call + `}`)
		out.next(`"id":7`, "-32600", "nested")
		say(`{` + call + `,"id":"last","jsonrpc":"2.0"}`)
		out.next(`"id":"last"`, "-32600", "nested")
	}
}

func TestThirtyLargeWritesAtOnceOnStdio(t *testing.T) {
	testkit.Need(t, runtime.GOOS == "linux", "Linux, to read a process's peak memory")
	s := startStdio(t, testkit.NewHost(t, testkit.Native))
	out := s.initialize()
	content := strings.Repeat("some text ", 1_000_000)
	write := func(id int) {
		s.say(
			fmt.Sprintf(
				`{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"write_file","arguments":{"path":"f%d","content":"%s"}}}`,
				id,
				id%3,
				content,
			),
		)
	}
	const writes = 30
	for id := range writes {
		write(id)
	}
	for written, refused := 0, 0; written < writes; {
		line := out.next()
		// On a machine slow enough to look stalled, a write is refused.
		if strings.Contains(line, "try again") && refused < writes {
			var reply struct{ ID int }
			testkit.Check(t, json.Unmarshal([]byte(line), &reply))
			refused++
			write(reply.ID)
			continue
		}
		holds(t, line, `"status":"ok"`)
		written++
	}
	peak := testkit.Kilobytes(s.Process.Pid, "VmHWM") / 1024
	t.Logf("peak memory: %.0f MiB", peak)
	if peak > 700 {
		t.Error("the server held too many of the writes at once")
	}
}

func TestStdioCancelsBehindLargeCalls(t *testing.T) {
	t.Parallel()
	say, out := rawStdio(t, testkit.NewHost(t, testkit.Native))
	for id := 1; id <= 4; id++ {
		say(shellCall(id, "sleep 600", strings.Repeat(" ", 10<<20)))
	}
	out.next(`"id":3`, "too many requests")
	out.next(`"id":4`, "too many requests")
	for id := 1; id <= 2; id++ {
		say(cancellation(id, ""))
	}
	testkit.Eventually(t, longestWait, "a large call gets through", func() bool {
		say(shellCall(6, "echo free", strings.Repeat(" ", 10<<20)))
		return strings.Contains(out.next(`"id":6`), `"stdout":"free\n"`)
	})
}

func TestAStdioClientStopsReadingAndLeaves(t *testing.T) {
	for name, leave := range map[string]func(*stdioServer) error{
		"closes its output": func(s *stdioServer) error { return s.in.Close() },
		"closes its input":  func(s *stdioServer) error { return s.out.Close() },
		"sends SIGTERM":     func(s *stdioServer) error { return s.Process.Signal(syscall.SIGTERM) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := testkit.NewHost(t, testkit.Native)
			s := startStdio(t, h)
			s.say(initialize)
			_, err := bufio.NewReader(s.out).ReadString('\n')
			testkit.Check(t, err)
			// Both the answers and the refusals are more than a pipe holds.
			for id := range 100 {
				s.say(fmt.Sprintf(`{"jsonrpc":"2.0","id":"%d%s","method":"ping"}`, id, strings.Repeat("x", 4<<10)))
			}
			s.say(shellCall(1, "sleep 600", ""))
			testkit.Eventually(t, longestWait, "the call is under way", func() bool { return len(h.Records("decision")) > 0 })
			s.say(strings.Repeat("not json\n", 900))
			testkit.Check(t, leave(s))
			s.awaitExit()
			if len(h.Records("outcome")) != 1 {
				t.Error("the call has no outcome")
			}
			h.Must("audit", "verify")
		})
	}
}

func TestStdioCancelsBehindManyCalls(t *testing.T) {
	t.Parallel()
	h := testkit.NewHost(t, testkit.Native)
	h.Configure("admission: {per_caller: 2, queue: 512}")
	say, out := rawStdio(t, h)
	const calls, inFlight = 300, 256
	var batch []string
	for id := 1; id <= calls; id++ {
		batch = append(batch, shellCall(id, "sleep 600", ""))
	}
	for id := calls; id > 0; id-- {
		batch = append(batch, cancellation(id, ""))
	}
	say(strings.Join(batch, "\n"))
	for id := inFlight + 1; id <= calls; id++ {
		out.next(fmt.Sprintf(`"id":%d`, id), "too many requests")
	}
	// One lost cancellation would hold a place for ten minutes, or answer before this.
	testkit.Eventually(t, longestWait, "a call gets through", func() bool {
		say(shellCall(1000, "echo free", ""))
		return strings.Contains(out.next(`"id":1000`), `"stdout":"free\n"`)
	})
	testkit.Eventually(t, longestWait, "no command is left", func() bool {
		say(shellCall(1001, "cat /proc/[0-9]*/comm | grep -c sleep", ""))
		return strings.Contains(out.next(`"id":1001`), `"stdout":"0\n"`)
	})
}

func TestStdioTokens(t *testing.T) {
	t.Parallel()
	h := testkit.NewHost(t, testkit.Native)
	for _, setting := range []string{"GLOVEBOX_TOKEN=", "GLOVEBOX_TOKEN= ", "GLOVEBOX_TOKEN_FILE=" + h.Write("empty", "\n"), "GLOVEBOX_TOKEN_FILE=" + h.Path("absent")} {
		server := h.Command("serve")
		server.Env = append(server.Env, setting)
		if output := h.Exec(server); output.Code == 0 || output.Stdout != "" || !strings.Contains(output.Stderr, "token") {
			t.Errorf("%s: %+v", setting, output)
		}
	}
	h.ServeWith("nonsense", nil).Shell("true").Is("denied")

	first := h.Mint("ann")
	h.Env = append(h.Env, "GLOVEBOX_TOKEN_FILE="+h.Write("token", "\ufeff"+first+"\r\n"))
	c := h.Serve()
	c.Python("kept = 5; print(kept)").Prints("5")
	h.Write("token", h.Mint("ann", "--ttl", "2h"))
	c.Python("print(kept)").Prints("5")
	h.Must("token", "revoke", first)
	testkit.Eventually(t, longestWait, "what it started is killed", func() bool { return len(h.Records("lifecycle")) > 1 })
	c.Python("print(1)").Prints("1")
	for _, token := range []string{first, ""} {
		h.Write("token", token)
		c.Python("print(1)").Is("denied")
	}
}
