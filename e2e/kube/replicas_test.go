package kube

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

type replica struct {
	testkit.Site
	pod, container string
}

const release = "fleet"

func readyReplicas(t *testing.T) (replicas []*replica) {
	t.Helper()
	testkit.Eventually(t, longestWait, "two replicas are ready", func() bool {
		time.Sleep(time.Second)
		replicas = nil
		const columns = `{range .items[*]}{.metadata.name} {.status.podIP} {.status.containerStatuses[0].containerID} {.status.containerStatuses[0].ready} {.metadata.deletionTimestamp}{"\n"}{end}`
		for line := range strings.Lines(kubectl(t, release, "get", "pods", "-o", "jsonpath="+columns)) {
			if f := strings.Fields(line); len(f) == 4 && f[3] == "true" {
				replicas = append(
					replicas,
					&replica{
						testkit.Site{T: t, URL: "http://" + f[1] + ":8443", Metrics: "http://" + f[1] + ":9090/metrics"},
						f[0],
						strings.TrimPrefix(f[2], "containerd://"),
					},
				)
			}
		}
		return len(replicas) == 2
	})
	return replicas
}

func (r *replica) glovebox(args ...string) string {
	r.T.Helper()
	return kubectl(r.T, release, append([]string{"exec", r.pod, "--", "/usr/local/bin/glovebox"}, args...)...)
}

func (r *replica) file(token, method, name, content string) (int, string) {
	request, err := http.NewRequest(method, r.URL+"/files/"+name, strings.NewReader(content))
	testkit.Check(r.T, err)
	response, err := testkit.Bearer(token).RoundTrip(request)
	testkit.Check(r.T, err)
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(body)
}

func TestTheChartWithTwoReplicas(t *testing.T) {
	t.Parallel()
	needCluster(t)
	h := testkit.NewHost(t, testkit.Kubernetes)
	h.Must("keys", "generate")
	h.Must("keys", "generate", "--audit")
	kubectl(t, release, "create", "namespace", release)
	kubectl(t, release, "label", "namespace", release, "pod-security.kubernetes.io/enforce=restricted")
	kubectl(
		t,
		release,
		"create",
		"secret",
		"generic",
		"glovebox-keys",
		"--from-file",
		h.Home+"/keys/token.json",
		"--from-file",
		h.Home+"/keys/audit.json",
	)
	kubectl(
		t,
		release,
		"create",
		"secret",
		"generic",
		"glovebox-database",
		"--from-file",
		"url="+h.Write("url", os.Getenv("GLOVEBOX_TEST_POSTGRES")),
	)
	// The cluster has no kube-proxy to serve the API server's usual address.
	installChart(
		t,
		release,
		"config: {sandbox: {pool: 1}}\nenv: [{name: KUBERNETES_SERVICE_HOST, value: "+node+"}, {name: KUBERNETES_SERVICE_PORT, value: '6443'}]",
	)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(
				kubectl(t, release, "get", "pods,events"),
				kubectl(t, release, "logs", "--tail", "10", "--prefix", "-l", "app.kubernetes.io/name=glovebox"),
			)
		}
	})
	replicas := readyReplicas(t)
	a, b := replicas[0], replicas[1]

	token := h.Mint("agent")
	viaA, viaB := a.Client(token), b.Client(token)
	viaA.Python("x = 41").Is("ok")
	viaB.Python("x += 1\nx").Prints("42")
	if status, body := b.file(token, http.MethodPut, "sent.txt", "relayed"); status/100 != 2 {
		t.Fatalf("an upload through the other replica: %d %s", status, body)
	}
	viaB.Shell("cat sent.txt").Prints("relayed")
	viaA.Call("checkpoint", "name", "kept").Is("ok")
	job := viaA.Shell("until [ -e go ]; do sleep 0.2; done; echo survived", "background", true).Is("running").Field("job")
	if testkit.Metric(t, a.Metrics, "go_goroutines") == 0 {
		t.Error("there are no metrics")
	}

	oneBudget(t, h, replicas)
	oneRevocation(t, h, replicas)

	before := pods(t, release+"-sandboxes")
	run(t, "", "ctr", "--namespace", "k8s.io", "tasks", "kill", "--signal", "KILL", a.container)
	testkit.Eventually(t, longestWait, "the replica is dead", func() bool {
		response, err := http.Get(a.URL + "/healthz")
		return err != nil || response.Body.Close() != nil
	})
	viaB.Python("x").Prints("42").Lacks("lost")
	viaB.Shell("touch go; rm sent.txt").Is("ok")
	viaB.Call("read_job", "job", job, "wait_seconds", 50).Holds("survived")
	viaB.Call("restore", "name", "kept").Is("ok")
	viaB.Shell("cat sent.txt").Prints("relayed")
	testkit.Eventually(t, longestWait, "the dead replica's pooled pod is gone", func() bool {
		time.Sleep(time.Second)
		now := strings.Join(pods(t, release+"-sandboxes"), " ")
		for _, pod := range before {
			if !strings.Contains(now, pod) {
				return kubectl(
					t,
					release+"-sandboxes",
					"get",
					"pods",
					"--field-selector",
					"status.phase=Succeeded",
					"-o",
					"name",
				) == ""
			}
		}
		return false
	})

	// A replica that is told to stop hands its sandboxes over too.
	readyReplicas(t)
	viaB.Python("y = 7").Is("ok")
	kubectl(t, release, "delete", "pod", b.pod)
	viaA = a.Client(token)
	viaA.Python("y").Prints("7")
	t.Log(a.glovebox("audit", "verify"))
	if log := a.glovebox("audit", "log", "--json"); !strings.Contains(log, "x = 41") || !strings.Contains(log, "y = 7") {
		t.Errorf("the records of the lost replicas are missing from:\n%.2000s", log)
	}
}

func oneBudget(t *testing.T, h *testkit.Host, replicas []*replica) {
	const budget = 25
	token := h.Mint("spender", "--max-calls", fmt.Sprint(budget))
	var granted atomic.Int32
	var callers sync.WaitGroup
	for i := range 4 {
		c := replicas[i%2].Client(token)
		callers.Go(func() {
			for call := range 10 {
				// Each name is a sandbox of its own, which the replica that is asked holds. This tool starts none.
				result, err := c.Try(context.Background(), "reset_sandbox", "sandbox", fmt.Sprint("s", i, "-", call))
				if err == nil && result.Field("status") == "ok" {
					granted.Add(1)
				} else if err != nil || result.Field("status") != "denied" {
					t.Errorf("%+v, %v", result, err)
				}
			}
		})
	}
	callers.Wait()
	if granted.Load() != budget {
		t.Errorf("a budget of %d calls allowed %d", budget, granted.Load())
	}
}

func oneRevocation(t *testing.T, h *testkit.Host, replicas []*replica) {
	token := h.Mint("leaver")
	refused := func(r *replica) bool {
		request, _ := http.NewRequest(http.MethodPost, r.URL+"/mcp", strings.NewReader("{}"))
		response, err := testkit.Bearer(token).RoundTrip(request)
		testkit.Check(t, err)
		response.Body.Close()
		return response.StatusCode == http.StatusUnauthorized
	}
	if refused(replicas[0]) || refused(replicas[1]) {
		t.Fatal("the token is refused before its revocation")
	}
	replicas[0].glovebox("token", "revoke", "--subject", "leaver")
	// A slow machine only asks later, so this can't fail by chance.
	time.Sleep(time.Second)
	if !refused(replicas[0]) || !refused(replicas[1]) {
		t.Error("a replica accepts a token a second after its revocation")
	}
}
