package kube

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

func TestAClusterThatLetsTrafficPassIsRefused(t *testing.T) {
	t.Parallel()
	h := hostFor(t, "unenforced", "open", "", "")
	kubectl(t, "open", "get", "networkpolicy", "deny-all")
	if got := h.CLI(
		"serve",
		"--http",
		"127.0.0.1:0",
	); got.Code != 1 ||
		!strings.Contains(got.Stderr, "reached this server over the network") {
		t.Errorf("%+v", got)
	}
	noPodStays(t, "open")
	h.Configure("sandbox: {kubernetes: {namespace: open, address: 127.0.0.1}}")
	if got := h.CLI("run", "1"); got.Code == 0 || !strings.Contains(got.Stderr, "as pods would see it") {
		t.Errorf("a check that could never fail was accepted: %+v", got)
	}
}

func TestAPodThatCannotStartGivesItsReason(t *testing.T) {
	t.Parallel()
	registry := httptest.NewServer(http.NotFoundHandler())
	defer registry.Close()
	missing := registry.Listener.Addr().String() + "/missing:1"
	h := hostFor(t, "stuck", "stuck-sandboxes", "image: '"+missing+"'", "mounts: {data: {claim: nowhere}}")
	site := h.ServeHTTP()
	plain := site.Client(h.Mint("a"))
	plain.Python("1").Is("unavailable").Holds("can't get the image " + missing)
	site.Client(h.Mint("b", "--mount", "data")).Python("1").Is("unavailable").Holds("no node can take its pod", "nowhere")
	noPodStays(t, "stuck-sandboxes")
}

// relay stands between a server and the API server, until it is cut.
func relay(t *testing.T) (address string, cut func(bool)) {
	listener, err := net.Listen("tcp", node+":0")
	testkit.Check(t, err)
	t.Cleanup(func() { listener.Close() })
	var mu sync.Mutex
	var open []net.Conn
	var down bool
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", node+":6443")
			mu.Lock()
			open = append(open, near)
			if err != nil || down {
				near.Close()
			}
			mu.Unlock()
			if err == nil {
				go func() { _, _ = io.Copy(near, far); near.Close() }()
				go func() { _, _ = io.Copy(far, near); far.Close() }()
			}
		}
	}()
	return listener.Addr().String(), func(now bool) {
		mu.Lock()
		defer mu.Unlock()
		for down = now; len(open) > 0; open = open[1:] {
			open[0].Close()
		}
	}
}

func TestEvictionAndALostAPIServer(t *testing.T) {
	t.Parallel()
	const namespace = "faults-sandboxes"
	h := hostFor(t, "faults", namespace, "", "")
	address, cut := relay(t)
	h.Write("kubeconfig", strings.Replace(h.Read("kubeconfig"), node+":6443", address, 1))
	c := h.Serve()
	during := func(fault func()) *testkit.Result {
		job := c.Shell("sleep 600", "background", true).Is("running").Field("job")
		fault()
		return c.Call("read_job", "job", job, "wait_seconds", 50)
	}

	c.Python("print('marker-' + 'of-output')").Prints("marker-of-output")
	pod := pods(t, namespace)[0]
	if logged := kubectl(t, namespace, "logs", pod, "--all-containers"); logged != "" {
		t.Errorf("the node's log has %q", logged)
	}
	c.Shell("ls /var/run/secrets /dev/termination-log /.glovebox/own/sealed/* 2>/dev/null; env | grep KUBERNETES; true").
		Prints("")

	// The guest takes no stream from a process that was started inside the pod, fenced or not, but does from outside.
	const attach = "/.glovebox/own/guest attach"
	c.Shell(attach + " </dev/null 2>/dev/null; echo end").Prints("end")
	kubectl(t, namespace, "exec", pod, "-c", "sandbox", "--", "sh", "-c", attach+"; true")
	c.Shell("echo same").Prints("same").Lacks("[notice]")
	successor := exec.Command("kubectl", strings.Fields("exec -i -n "+namespace+" "+pod+" -c sandbox -- "+attach)...)
	stream, err := successor.StdinPipe()
	testkit.Check(t, err)
	during(func() { testkit.Check(t, successor.Start()) }).Holds("took it over")
	// No other replica holds its lease, so the guest's word does not save the pod.
	noPodStays(t, namespace)
	stream.Close()
	_ = successor.Wait()

	c.Shell("true").Is("ok")
	pod = slices.DeleteFunc(pods(t, namespace), func(name string) bool { return name == pod })[0]
	during(func() {
		eviction := `{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "` + pod + `"}}`
		run(t, eviction, "kubectl", "create", "--raw", "/api/v1/namespaces/"+namespace+"/pods/"+pod+"/eviction", "-f", "-")
	}).Holds("evicted")

	during(func() { cut(true) }).Holds("API server", "can't be reached")
	c.Python("1").Is("unavailable").Holds("API server", "can't be reached")
	cut(false)
	noPodStays(t, namespace)
	c.Python("6 * 7").Prints("42")
}

func TestTheChartsAccountCanDoLittleElse(t *testing.T) {
	t.Parallel()
	needCluster(t)
	h := testkit.NewHost(t, testkit.Kubernetes)
	for question, want := range map[string]string{
		"create pods -n suite-sandboxes": "yes", "create pods -n suite": "no", "get secrets -n suite": "no",
		"get secrets -n suite-sandboxes": "no", "delete networkpolicies -n suite-sandboxes": "no",
	} {
		if got := h.Exec(
			h.Program(testkit.Program(t, "kubectl"), strings.Fields("auth can-i "+question)...),
		); strings.TrimSpace(
			got.Stdout,
		) != want {
			t.Errorf("%s: %+v", question, got)
		}
	}
	got := h.Exec(
		h.Program(
			testkit.Program(t, "kubectl"),
			"run",
			"lax",
			"-n",
			"suite-sandboxes",
			"--image",
			serverImage,
			"--dry-run=server",
		),
	)
	if !strings.Contains(got.Stderr, `violates PodSecurity "restricted`) {
		t.Errorf("a pod with no security context: %+v", got)
	}
}
